"""The schemas, each with what must be known of it before any row is read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SchemaTraits:
    """The rest of a schema is the module of its name in `schemas/`."""

    # Its rows name queries and passages by id. Its trainer also tolerates extra columns.
    has_ids: bool = False
    # Every row has `neg_k` negatives.
    fixed_width: bool = False
    # Instructions that are apart from their queries have a column.
    has_prompts: bool = False
    holds_scores: bool = True
    needs_scores: bool = False
    # The file formats that its trainer reads, the default first.
    formats: tuple[str, ...] = ("parquet", "jsonl")
    # Its folders have a file for each source without being asked.
    divides_by_source: bool = False


SCHEMA_TRAITS = {
    "tevatron": SchemaTraits(has_ids=True),
    "tevatron-ids": SchemaTraits(has_ids=True, holds_scores=False),
    "sentence-transformers": SchemaTraits(fixed_width=True),
    "pylate": SchemaTraits(fixed_width=True, needs_scores=True),
    "flagembedding": SchemaTraits(has_prompts=True, formats=("jsonl",), divides_by_source=True),
    "labeled-pair": SchemaTraits(holds_scores=False),
    "labeled-list": SchemaTraits(holds_scores=False),
    "beir": SchemaTraits(has_ids=True, holds_scores=False, formats=("jsonl",)),
}
