"""The options as typed keywords. `make generated` writes this file."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from os import PathLike
from typing import Literal, TypedDict


class _ReadOptions(TypedDict, total=False):
    include: str | Iterable[str]
    """The sources or files to read, by name or glob. Default: *."""
    exclude: str | Iterable[str]
    """The sources or files to leave out, by name or glob. Default: none."""
    columns: Mapping[str, str | Iterable[str] | None]
    """Sets the column of a role, with dots for nested fields. An empty name unsets the role.
    Default: none."""
    group: bool
    """Merges the rows of each query, keeping all positives and negatives."""
    task_types: Mapping[str, str]
    """Sets the task type of a source or file. Default: none. Choices: retrieval, clustering,
    classification."""


class Options(_ReadOptions, total=False):
    instruction: str
    """Whether texts keep the prefix 'Instruct: ... Query: '. Default: keep. Choices: keep,
    strip."""
    size: int | Literal["all"]
    """How many rows to sample. Default: all, unless the config sets it."""
    seed: int
    """The seed of every choice for the training rows. Default: 42."""
    tasks: str | Iterable[str]
    """The task types to keep. Default: classification clustering retrieval, unless the config sets
    it. Choices: retrieval, clustering, classification."""
    decontaminate: str | PathLike[str] | Iterable[str | PathLike[str]]
    """Evaluation files. Rows with their queries are dropped. Default: none."""
    dedupe: bool
    """Keeps one row for each query and positive."""
    max_per_source: int | Literal["all"]
    """The most rows to take from one source. Default: all."""
    holdout: int
    """How many rows go to a validation split. Default: 0."""
    holdout_seed: int
    """The seed of the validation split alone. Default: 42."""
    source_weights: Mapping[str, float | str | Fraction] | str
    """Each source's share of size, by label, name or glob; or natural; or like:CONFIG. Default:
    none."""
    length_edges: int | Iterable[int]
    """The token counts at which a new length bin starts. Default: none, unless the config sets
    it."""
    length_weights: float | str | Fraction | Iterable[float | str | Fraction]
    """One weight for each length bin, such as 2 or 2/3. Default: 1, unless the config sets it."""
    tokenizer: str | PathLike[str]
    """The tokenizer that counts: a name, name@revision or a folder. Default:
    answerdotai/ModernBERT-base."""
    max_length: int
    """The cap on a query's token count. Default: 512."""
    neg_k: int | Literal["all"]
    """How many negatives a row gets. Default: 7."""
    negatives: str
    """Takes negatives at random, or the hardest. Default: random, unless the config sets it.
    Choices: random, top."""
    min_negatives: int
    """Drops rows with fewer usable negatives than this. Default: 1."""
    nv_threshold: float | Literal["off"]
    """Keeps only negatives that score below this share of the positive's score. Default: off,
    unless the config sets it."""
    schema: str
    """The trainer whose columns the rows get. Default: tevatron. Choices: tevatron, tevatron-ids,
    sentence-transformers, pylate, flagembedding, labeled-pair, labeled-list, beir."""
    metadata: bool
    """Adds source and task_type to Tevatron rows."""
    scores: str
    """Whether teacher scores are written. Default: keep. Choices: keep, drop."""
    score_scale: float
    """Multiplies the scores that are written. Default: 1.0."""
    shuffle: bool
    """Puts the rows of all sources in one seeded order."""
    by_source: bool
    """Gives a split for each source instead of train."""


class ScoreOptions(_ReadOptions, total=False):
    instruction: str
    """Whether the teacher sees the prefix 'Instruct: ... Query: '. The output always keeps it.
    Default: keep. Choices: keep, strip."""
    query_prompt: str | None
    """Goes before each query. By default, the model's own does."""
    document_prompt: str | None
    """Goes before each document. By default, the model's own does."""
    max_length: int | Literal["model"]
    """How many tokens of a text the teacher reads. Default: model."""
    precision: str
    """auto is bfloat16 where the device has it. Default: auto. Choices: auto, float32."""
    devices: str | Iterable[str]
    """One process runs on each, such as cuda:0. auto is every GPU, or else the CPU. Default:
    auto."""
    trust_remote_code: bool
    """Lets the model run code of its own."""


class MineOptions(ScoreOptions, total=False):
    depth: int
    """How many negatives a row gets. Default: 32."""
    nv_threshold: float | Literal["off"]
    """Keeps only negatives that score below this share of the positive's score. Default: 0.95."""
    skip_top: int
    """Skips this many of the best non-positive documents. Default: 0."""
    max_score: float | Literal["off"]
    """Keeps only negatives that score at most this. Default: off."""
    max_positive_rank: int | Literal["off"]
    """Drops the pairs whose positive the teacher ranks lower than this. Default: off."""
