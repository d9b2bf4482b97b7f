"""One module for each file format, behind the `Format` protocol."""

from f2llm_pipeline.formats import jsonl, parquet
from f2llm_pipeline.formats.base import Format

FORMATS: tuple[Format, ...] = (
    parquet.Parquet(),
    jsonl.JsonLines(),
)
SUFFIXES = {suffix: format for format in FORMATS for suffix in format.suffixes}


def suffix_of(path: str) -> str:
    """The ending that tells a file's format, or nothing if it has none that we read."""
    return max(
        (suffix for suffix in SUFFIXES if path.lower().endswith(suffix)), key=len, default=""
    )


def without_suffix(path: str) -> str:
    return path[: len(path) - len(suffix_of(path))]
