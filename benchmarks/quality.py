"""Whether mined negatives make a better model: nDCG@10 on the test queries of a BEIR folder.

python -m benchmarks.quality FOLDER
"""

import sys
import tempfile
from collections import defaultdict
from itertools import count
from pathlib import Path

import sentence_transformers as st
import torch
from sentence_transformers.sentence_transformer import evaluation, losses

from benchmarks.measure import row, table
from benchmarks.teachers import MODEL
from f2llm_tevatron import load_dataset, mine, retrieval_set

SEEDS = (0, 1)


class MaskingLoss(losses.MultipleNegativesRankingLoss):
    """No positive of a query counts against it, whichever row of the batch it stands in."""

    def compute_loss_from_embeddings(self, embeddings, labels):
        queries, *passages = embeddings
        scores = self.scale * st.util.cos_sim(queries, torch.cat(passages))
        in_batch, positives = labels[:, : len(passages)].T.flatten(), labels[:, len(passages) :]
        masked = (positives[:, :, None] == in_batch).any(dim=1).fill_diagonal_(False)
        return -scores.masked_fill(masked, -torch.inf).log_softmax(1).diagonal().mean()


def with_positives(rows):
    """The label numbers a row's passages, and then all positives of its query."""
    numbers, positives = defaultdict(count().__next__), defaultdict(list)
    for each in rows:
        positives[each["query"]].append(numbers[each["positive"]])
    width = max(map(len, positives.values()))
    labels = [
        [numbers[text] for text in texts] + (positives[query] * width)[:width]
        for query, *texts in map(dict.values, rows)
    ]
    return rows.add_column("label", labels)


def trained(rows, loss_class, seed, folder):
    model = st.SentenceTransformer(MODEL)
    settings = st.SentenceTransformerTrainingArguments(
        folder,
        max_steps=50,
        per_device_train_batch_size=32,
        learning_rate=5e-5,
        batch_sampler="no_duplicates",
        seed=seed,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    st.SentenceTransformerTrainer(model, settings, rows, loss=loss_class(model)).train()
    return model


if __name__ == "__main__":
    beir = Path(sys.argv[1])
    test = load_dataset(beir, split="train", include="qrels/test.tsv", neg_k=0)
    evaluator = evaluation.InformationRetrievalEvaluator(**retrieval_set(test))

    def ndcg(model):
        return f"{evaluator(model)['cosine_ndcg@10']:.3f}"

    with tempfile.TemporaryDirectory() as folder:
        mine(beir, teacher=MODEL, out=f"{folder}/mined")
        results = {"none": [ndcg(st.SentenceTransformer(MODEL))] * len(SEEDS)}
        for label, neg_k in (("in-batch negatives", 0), ("those and a mined one", 1)):
            options = {"schema": "sentence-transformers", "scores": "drop", "neg_k": neg_k}
            rows = load_dataset(f"{folder}/mined", "owl_kd", split="train", **options)
            for ending, *setup in (
                (", other positives masked", with_positives(rows), MaskingLoss),
                (", with the stock loss", rows, losses.MultipleNegativesRankingLoss),
            ):
                results[label + ending] = [ndcg(trained(*setup, seed, folder)) for seed in SEEDS]
    table("Training", *(f"Seed {seed}" for seed in SEEDS))
    for label, figures in results.items():
        row(label, *figures)
