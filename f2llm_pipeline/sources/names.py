"""What a file's path says: its source's name, and whether it is an evaluation split."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.formats import without_suffix

EVALUATION_SPLITS = ("valid", "validation", "dev", "test")
NO_IN_BATCH_NEGATIVES = ".no_in_batch_neg"

_NUMBERING = re.compile(r"(-\d+-of-\d+(-[0-9a-f]+)?|_part\d+)$")
# Possessive, or a long run of digits could be divided in exponentially many ways.
_NUMBERS = r"(?:[-_]?\d++)*+"
_GENERIC = re.compile(rf"((partial-)?train|data|part|{'|'.join(EVALUATION_SPLITS)})?{_NUMBERS}")
_TABLE_ROLE = re.compile(r"^(queries|documents|scores)([-_]|$)|[-_](queries|documents|scores)$")
_EVALUATION = re.compile(rf"(.*[-_.])?({'|'.join(EVALUATION_SPLITS)}){_NUMBERS}", re.IGNORECASE)


def _stem(path: str) -> str:
    return without_suffix(PurePosixPath(path).name)


def _parts(path: str) -> list[str]:
    """From the file's own name outwards."""
    stem = _NUMBERING.sub("", _stem(path).removesuffix(NO_IN_BATCH_NEGATIVES))
    return [stem, *reversed(PurePosixPath(path).parent.parts)]


def source_name(path: str) -> str:
    """`paq_part2.parquet` → paq, `nq/train-00000-of-00002.parquet` → nq."""
    parts = _parts(path)
    return next((part for part in parts if not _GENERIC.fullmatch(part)), parts[0])


def table_name(path: str) -> str:
    """What three scored tables share: `scores_go/train-…` and `scores/go-…` → go."""
    parts = (_TABLE_ROLE.sub("", part) for part in _parts(path))
    return next((part for part in parts if not _GENERIC.fullmatch(part)), "train")


def is_evaluation_split(path: str) -> bool:
    stem, *folders = _parts(path)
    return bool(_EVALUATION.fullmatch(stem)) or any(f.lower() in EVALUATION_SPLITS for f in folders)


def matching(option: str, pattern: str, paths: Sequence[str]) -> set[str]:
    """The paths that a name or glob picks out. It is an error if there are none."""
    found = set()
    for path in paths:
        pure = PurePosixPath(path)
        labels = {path, without_suffix(path), pure.name, _stem(path), source_name(path)}
        labels |= {str(folder) for folder in pure.parents[:-1]}
        if any(_TABLE_ROLE.search(part) for part in _parts(path)):
            labels.add(table_name(path))
        if pattern in labels or any(fnmatchcase(label, pattern) for label in labels):
            found.add(path)
    if not found:
        names = sorted({_TABLE_ROLE.sub("", source_name(path)) for path in paths} - {""})
        shown = ", ".join(names[:70]) + (", …" if len(names) > 70 else "")
        raise F2LLMError(f"{option}: {pattern!r} matches nothing. The source has: {shown}.")
    return found
