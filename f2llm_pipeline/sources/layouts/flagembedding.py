"""FlagEmbedding rows: `query`, `pos`, `neg`, and perhaps scores and a `prompt`."""

import pyarrow as pa

from f2llm_pipeline.base.arrays import Array, Columns, list_lengths
from f2llm_pipeline.formats.columns import ValueType, ValueTypes
from f2llm_pipeline.rows.candidates import Candidates, Passages
from f2llm_pipeline.sources.layouts.base import Layout
from f2llm_pipeline.sources.values import index_matrix, score_matrix

_SIDES = ("pos", "neg")


class FlagEmbedding(Layout):
    title = "FlagEmbedding"
    identifying_columns = _SIDES

    @property
    def is_scored(self) -> bool:
        return all(self.table.holds(f"{side}_scores") for side in _SIDES)

    def value_types(self, most_negatives: int | None) -> ValueTypes:
        value_types = {self.table.column("query"): ValueType.TEXT}
        value_types |= {self.table.column(side): ValueType.TEXTS for side in _SIDES}
        value_types |= {f"{side}_scores": ValueType.SCORES for side in _SIDES if self.is_scored}
        return value_types | ({"prompt": ValueType.TEXT} if self.table.holds("prompt") else {})

    def candidates(self, rows: Array, columns: Columns) -> Candidates:
        positives, negatives = (list_lengths(columns[side]) for side in _SIDES)
        above, below = (
            score_matrix(self.table, rows, columns[name], lengths, name) if self.is_scored else None
            for name, lengths in (("pos_scores", positives), ("neg_scores", negatives))
        )
        return Candidates(
            rows,
            columns["query"],
            Passages.of(
                pa.concat_arrays([columns[side].flatten() for side in _SIDES]), self.options
            ),
            positives=index_matrix(positives),
            negatives=index_matrix(negatives, positives.sum()),
            positive_scores=above,
            negative_scores=below,
            labels={"prompt": columns["prompt"].fill_null("")} if "prompt" in columns else {},
        )
