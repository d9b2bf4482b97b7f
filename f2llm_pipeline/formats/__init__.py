"""One module for each file format. Its `FORMAT` is read in place, or copied into one that is."""

from importlib import import_module

from f2llm_pipeline.formats.base import ConvertedFormat, Format

# A file is in the first of these that claims it.
_MODULES = ("parquet", "arrow", "delimited", "json_array", "packed_jsonl", "jsonl")

FORMATS: dict[str, Format | ConvertedFormat] = {
    name: import_module(f"{__name__}.{name}").FORMAT for name in _MODULES
}
SUFFIXES = tuple(dict.fromkeys(suffix for each in FORMATS.values() for suffix in each.suffixes))


def suffix_of(path: str) -> str:
    """The ending that tells a file's format, or nothing if it has none that we read."""
    return max((each for each in SUFFIXES if path.lower().endswith(each)), key=len, default="")


def without_suffix(path: str) -> str:
    return path[: len(path) - len(suffix_of(path))]
