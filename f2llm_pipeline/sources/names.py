"""What a file's path says: its source's name, and whether it is held out."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from f2llm_pipeline.base.errors import F2LLMError, NoMatchError
from f2llm_pipeline.formats import without_suffix
from f2llm_pipeline.schemas.flagembedding import NO_IN_BATCH

EVALUATION_WORDS = frozenset(
    ("val", "valid", "validation", "dev", "test", "testing", "eval", "evaluation")
)
_TRAINING_WORDS = frozenset(("train", "training"))
_SPLITS = "|".join(sorted(EVALUATION_WORDS | _TRAINING_WORDS))

# As `datasets` splits names, and at the = of `split=test`.
_BETWEEN_WORDS = re.compile(r"[-._ =0-9]+")
_CODEC = re.compile(r"\.(snappy|zstd|gz|gzip|lz4|brotli)$", re.IGNORECASE)
_MARK = re.compile(rf"[-_.]?{NO_IN_BATCH}$")
_TYPE = re.compile(r"\.(symmetric_[a-z]+|only_1neg)$")
_SHARD = re.compile(r"(-\d++-of-\d++(-[0-9a-f]++)?|_part\d++)$")
_SPARK_PART = re.compile(r"part-\d++-[-0-9a-z._]*+")
_LAST_NUMBER = re.compile(r"([-_.](part|shard|chunk)[-_]?|[-_.])\d++$")
# Possessive, or a long run of digits could be divided in exponentially many ways.
_GENERIC = re.compile(
    rf"((partial-|split=)?({_SPLITS})|data|part|shard|chunk|qrels)?(?:[-_]?\d++)*+"
)
_TABLE_ROLE = re.compile(r"^(queries|documents|scores)([-_]|$)|[-_](queries|documents|scores)$")


def _components(path: str) -> list[str]:
    """The folders, then the file's name without its format, codec or shard number."""
    *folders, name = path.split("/")
    stem = _SHARD.sub("", _CODEC.sub("", without_suffix(name)))
    return [
        _TYPE.sub("", _MARK.sub("", part)) for part in (*folders, _SPARK_PART.sub("part", stem))
    ]


def is_marked(path: str) -> bool:
    """Whether FlagEmbedding's mark for "no in-batch negatives" is on the file or a folder."""
    return any(_MARK.search(_SHARD.sub("", part)) for part in without_suffix(path).split("/"))


def _words(component: str) -> list[str]:
    return [word for word in _BETWEEN_WORDS.split(component.lower()) if word]


def _without_split(component: str) -> str:
    return " ".join(word for word in _words(component) if word not in EVALUATION_WORDS)


def table_name(path: str) -> str:
    """What three scored tables share: `scores_go/train-…` and `scores/go-…` → go."""
    parts = (_TABLE_ROLE.sub("", part) for part in reversed(_components(path)))
    return next((part for part in parts if not _GENERIC.fullmatch(part)), "train")


class FileNames:
    """A name's meaning depends on the names beside it."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._components = {path: _components(path) for path in paths}
        self._children: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for parts in self._components.values():
            for depth, part in enumerate(parts):
                self._children[tuple(parts[:depth])].add(part)
        self._unnumbered = Counter(
            (folder, _LAST_NUMBER.sub("", name))
            for folder, children in self._children.items()
            for name in children
        )
        self.sources = {path: self._source(parts) for path, parts in self._components.items()}

    def _source(self, parts: list[str]) -> str:
        """`paq_part2.parquet` → paq, `nq/shard_3.jsonl` → nq, `nq/triplets.jsonl` → nq."""
        *folders, own = parts
        stem = _LAST_NUMBER.sub("", own)
        stem = stem if self._unnumbered[tuple(folders), stem] > 1 else own
        names = (
            [*reversed(folders)] if self._is_shared(folders, own) else [stem, *reversed(folders)]
        )
        return next((name for name in names if not _GENERIC.fullmatch(name)), stem)

    def _is_shared(self, folders: list[str], name: str) -> bool:
        """Whether every folder beside the file's own has a file of this name."""
        if not folders:
            return False
        siblings = ((*folders[:-1], each) for each in self._children[tuple(folders[:-1])])
        others = set()
        for sibling in (each for each in siblings if each in self._children):
            if name not in self._children[sibling]:
                return False
            if not EVALUATION_WORDS.intersection(_words(sibling[-1])):
                others.add(sibling)
        return len(others) > 1

    def evaluation_part(self, path: str) -> tuple[str, bool] | None:
        """The folder or name that says "held out", and whether a sibling bears that out."""
        parts, doubtful = self._components[path], None
        for depth, part in enumerate(parts):
            if EVALUATION_WORDS.intersection(_words(part)):
                siblings = map(_words, self._children[tuple(parts[:depth])] - {part})
                plain = _without_split(part).split()
                if any(_TRAINING_WORDS.intersection(each) or each == plain for each in siblings):
                    return part, True
                doubtful = doubtful or (part, False)
        return doubtful

    def own_names(self, path: str) -> set[str]:
        """The names that mean this file and no neighbour, but for its other shards."""
        pure = PurePosixPath(path)
        parts = self._components[path]
        return {
            path,
            without_suffix(path),
            pure.name,
            without_suffix(pure.name),
            parts[-1],
            "/".join(parts),
        }

    def matching(self, pattern: str) -> set[str]:
        """The paths that a name or glob picks out."""
        if pattern == "*":
            return set(self._components)
        return {
            path
            for path in self._components
            if any(label == pattern or fnmatchcase(label, pattern) for label in self._labels(path))
        }

    def _labels(self, path: str) -> set[str]:
        labels = {*self.own_names(path), self.sources[path]}
        labels |= {str(folder) for folder in PurePosixPath(path).parents[:-1]}
        if any(map(_TABLE_ROLE.search, self._components[path])):
            labels.add(table_name(path))
        if found := self.evaluation_part(path):
            labels.add(found[0])
        return labels

    def no_match(self, option: str, pattern: str, row_sources: Iterable[str] = ()) -> F2LLMError:
        own = {
            table_name(path) if any(map(_TABLE_ROLE.search, parts)) else self.sources[path]
            for path, parts in self._components.items()
        }
        known = sorted(own.union(row_sources))
        shown = ", ".join(known[:70]) + (", …" if len(known) > 70 else "")
        message = f"{option}: {pattern!r} matches nothing. The source has: {shown}."
        return NoMatchError(message, option, pattern)


def split_names(sources: Iterable[str], reserved: Iterable[str]) -> dict[str, str]:
    """A name for each source that `datasets` takes for a split, and a disk for a file."""
    taken, names = {"all", "validation", *reserved}, {}
    plain = {
        source: ".".join(re.sub(r"\W", "_", part) or "_" for part in re.split(r"[/.]", source[:60]))
        for source in sources
    }
    # A source whose name needs no change keeps it.
    for source in sorted(plain, key=lambda source: (plain[source] != source, source)):
        name = plain[source]
        while name.lower() in taken:
            name += "_"
        taken.add(name.lower())
        names[source] = name
    return dict(sorted(names.items()))
