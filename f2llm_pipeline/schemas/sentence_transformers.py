"""sentence-transformers' tuples, which its trainer reads by the position of each column."""

import numpy as np

from f2llm_pipeline.base.arrays import Columns
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.schemas.base import Schema
from f2llm_pipeline.schemas.passages import each, fixed_width, is_scored, scores_of, titled
from f2llm_pipeline.schemas.training import (
    PASSAGE_TOKENS,
    ROWS_A_STEP,
    TEMPERATURE,
    BuiltConfig,
    one_row_a_step,
    python_command,
)

# None of its own losses takes several negatives without taking the batch's too.
_OWN_NEGATIVES = """\
class OwnNegatives(losses.MultipleNegativesRankingLoss):
    def compute_loss_from_embeddings(self, embeddings, labels):
        import torch
        scores = [st.util.pairwise_cos_sim(embeddings[0], each) for each in embeddings[1:]]
        return -(self.scale * torch.stack(scores)).log_softmax(0)[0].mean()"""


class SentenceTransformers(Schema):
    def columns(self, rows: Columns, recipe: Recipe) -> Columns:
        passages, width = fixed_width(rows, recipe), 1 + int(recipe.neg_k)
        texts = titled(passages.flatten())
        columns = {"query": rows["query"]}
        for place in range(width):
            name = f"negative_{place}" if place else "positive"
            columns[name] = texts.take(np.arange(place, len(texts), width))
        return columns | ({"scores": each(passages, scores_of)} if is_scored(rows) else {})

    def training_command(self, built: BuiltConfig) -> str:
        setup = [
            "from sentence_transformers.sentence_transformer import losses",
            "model = st.SentenceTransformer(MODEL)",
            f"model.max_seq_length = {max(built.recipe.max_length, PASSAGE_TOKENS)}",
        ]
        if built.is_scored:
            scale = built.recipe.score_scale
            temperature = scale * TEMPERATURE
            setup += [
                f"similarity = lambda a, b: {scale:g} * st.util.pairwise_cos_sim(a, b)",
                f"loss = losses.DistillKLDivLoss(model, similarity, temperature={temperature:g})",
            ]
            return python_command(built, setup)
        setup.append("loss = losses.MultipleNegativesRankingLoss(model)")
        if not built.labelled_rows:
            return python_command(built, setup)
        if built.recipe.by_source:
            apart = [name for name, task in built.summary.task_types.items() if task != "retrieval"]
            setup += [
                _OWN_NEGATIVES,
                f"apart = {apart}  # classification and clustering",
                "loss = {name: OwnNegatives(model) if name in apart else loss for name in rows}",
            ]
            return python_command(built, setup)
        steps = f"per_device_train_batch_size=1, gradient_accumulation_steps={ROWS_A_STEP}"
        setup += [
            *one_row_a_step(built, "--by-source"),
            f"args = st.SentenceTransformerTrainingArguments({steps})",
        ]
        return python_command(built, setup, "args=args")


SCHEMA = SentenceTransformers()
