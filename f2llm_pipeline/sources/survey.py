"""What only a pass over a file's labels can tell: its sources, its scores and its ids."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from enum import Enum
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import TEXT, Array, Columns, cut_by_weight, repeated, to_mask
from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.hashing import derive, hash64
from f2llm_pipeline.base.integrity import CHECKSUM_BYTES, write_checked, write_json
from f2llm_pipeline.executors import Executor, Task
from f2llm_pipeline.formats.tables import bytes_of, rows_of
from f2llm_pipeline.rows.candidates import has_text
from f2llm_pipeline.sources.layouts.base import Layout
from f2llm_pipeline.sources.values import in_evaluation_split

_MOST_SOURCES = 10_000
_TASK_BYTES = 64 << 20


@dataclass
class Survey:
    sources: list[str] = field(default_factory=list)
    all_scored: bool = True


class IdStyle(Enum):
    """What makes the rows' ids unique."""

    OWN = "own"
    WITH_SOURCE = "with source"  # nq:17
    WITH_POSITION = "with position"  # nq:17:4092


def row_sources(labels: Columns, name: str, rows: int) -> pa.Array:
    """A row that names no source belongs to its file's."""
    if (stated := labels.get("source")) is None:
        return repeated(name, rows)
    return pc.if_else(has_text(stated), stated, pa.scalar(name, TEXT))


def _survey_groups(layout: Layout, name: str, groups: range) -> tuple[Survey, Array]:
    sources: set[str] = set()
    all_scored, hashes = True, [np.empty((0, 2), np.uint64)]
    for labels in layout.read_labels(groups):
        rows = len(next(iter(labels.values())))
        stated = row_sources(labels, name, rows).dictionary_encode()
        sources.update(stated.dictionary.to_pylist())
        _refuse_many(sources, layout)
        training = ~in_evaluation_split(labels.get("split"), rows)
        if "unscored" in labels:
            all_scored &= not to_mask(labels["unscored"])[training].any()
        if layout.is_estimate:
            break  # its first rows have to do
        if "query_id" in labels:
            ids = hash64(labels["query_id"])
            in_source = derive(ids, hash64(stated.dictionary)[stated.indices])
            hashes.append(np.column_stack([ids, in_source])[training])
    return Survey(sorted(sources), all_scored), np.concatenate(hashes)


def _runs(layout: Layout) -> list[range]:
    return (
        [range(1)]
        if layout.is_estimate
        else cut_by_weight(np.array(layout.group_bytes), _TASK_BYTES)
    )


def _refuse_many(sources: set[str], layout: Layout) -> None:
    if len(sources) > _MOST_SOURCES:
        raise F2LLMError(
            f"{layout.path} names over {_MOST_SOURCES:,} sources. If its column means something "
            "else, add --columns source= to ignore it."
        )


class Surveys:
    """Made only for the files that have such labels, and cached."""

    def __init__(self, named: Sequence[tuple[Layout, str]], trusted: bool, cache: Cache) -> None:
        """`trusted` rows are known to be all scored or all unscored, and keep their ids."""
        self._named, self._trusted, self._cache = named, trusted, cache
        self._paths = [cache.path("surveys", layout.fingerprint, name) for layout, name in named]

    def _checks_ids(self, layout: Layout) -> bool:
        # Owl's ids name their language, and a stream of it should not wait for all of them.
        is_owl = layout.always_scored and "language" in layout.labels
        return "query_id" in layout.labels and not (self._trusted or is_owl or layout.is_estimate)

    def _is_needed(self, layout: Layout) -> bool:
        may_lack_scores = layout.has_scores and not (layout.always_scored or self._trusted)
        return "source" in layout.labels or may_lack_scores or self._checks_ids(layout)

    def run(self, executor: Executor) -> list[Survey]:
        needed = [n for n, (layout, _) in enumerate(self._named) if self._is_needed(layout)]
        missing = [n for n in needed if not self._cache.holds(self._paths[n])]
        work = [(n, groups) for n in missing for groups in _runs(self._named[n][0])]
        tasks = [self._task(*self._named[n], groups) for n, groups in work]
        parts = defaultdict(list)
        for (number, _), part in zip(work, executor.all("Surveying", tasks), strict=True):
            parts[number].append(part)
        for number in missing:
            self._save(number, parts.pop(number))
        surveys = [Survey([name]) for _, name in self._named]
        for number in needed:
            surveys[number] = Survey(**json.loads(self._load(number)[0]))
        return surveys

    @staticmethod
    def _task(layout: Layout, name: str, groups: range) -> Task[tuple[Survey, Array]]:
        size = bytes_of(layout.group_bytes, groups)
        rows = len(rows_of(layout.group_rows, groups))
        return Task(partial(_survey_groups, layout, name, groups), rows, size)

    def _save(self, number: int, parts: list[tuple[Survey, Array]]) -> None:
        surveys, hashes = zip(*parts, strict=True)
        sources = {source for survey in surveys for source in survey.sources}
        _refuse_many(sources, self._named[number][0])
        whole = Survey(sorted(sources), all(survey.all_scored for survey in surveys))
        content = json.dumps(asdict(whole)).encode() + b"\n" + np.concatenate(hashes).tobytes()
        write_checked(self._paths[number], content)

    def _load(self, number: int) -> tuple[bytes, Array]:
        head, _, hashes = self._paths[number].read_bytes().partition(b"\n")
        return head, np.frombuffer(hashes[:-CHECKSUM_BYTES], np.uint64).reshape(-1, 2)

    def id_style(self) -> IdStyle:
        """After `run`."""
        checked = [n for n, (layout, _) in enumerate(self._named) if self._checks_ids(layout)]
        if not checked:
            return IdStyle.OWN
        # Another file's positions could equal these ids.
        mixed = any("query_id" not in layout.labels for layout, _ in self._named)
        path = self._cache.path("id_styles", [self._paths[number].name for number in checked])
        if (style := self._cache.get(path)) is None:
            write_json(path, style := self._find_style(checked).value)
        return IdStyle.WITH_SOURCE if mixed and style == IdStyle.OWN.value else IdStyle(style)

    def _find_style(self, checked: list[int]) -> IdStyle:
        for column, style in enumerate((IdStyle.OWN, IdStyle.WITH_SOURCE)):
            hashes = np.concatenate([self._load(number)[1][:, column].copy() for number in checked])
            hashes.sort()
            if not (hashes[1:] == hashes[:-1]).any():
                return style
        return IdStyle.WITH_POSITION
