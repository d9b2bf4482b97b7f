"""Whether mined negatives make a better model: nDCG@10 on the test queries of a BEIR folder.

python -m benchmarks.quality FOLDER
"""

import sys
import tempfile
from pathlib import Path

import sentence_transformers as st
from sentence_transformers.sentence_transformer import evaluation, losses

from benchmarks.measure import row, table
from benchmarks.teachers import MODEL
from f2llm_tevatron import load_dataset, mine, retrieval_set

SEEDS = (0, 1)


def trained(rows, seed, folder):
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
    loss = losses.MultipleNegativesRankingLoss(model)
    st.SentenceTransformerTrainer(model, settings, rows, loss=loss).train()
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
            results[label] = [ndcg(trained(rows, seed, folder)) for seed in SEEDS]
    table("Training", *(f"Seed {seed}" for seed in SEEDS))
    for label, figures in results.items():
        row(label, *figures)
