"""An opened source: its files of rows, in order, ready to be planned and read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import TEXT, Array
from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.integrity import write_json
from f2llm_pipeline.executors import Executor
from f2llm_pipeline.formats.columns import ValueType
from f2llm_pipeline.formats.tables import Table, open_tables
from f2llm_pipeline.recipe.options import TASKS, ReadOptions, Recipe
from f2llm_pipeline.recipe.presets import PRESETS
from f2llm_pipeline.rows.candidates import Candidates
from f2llm_pipeline.rows.counts import Fate
from f2llm_pipeline.rows.instructions import has_instruction, infer_tasks, strip_instructions
from f2llm_pipeline.sources import names
from f2llm_pipeline.sources.layouts import recognise
from f2llm_pipeline.sources.layouts.base import Layout
from f2llm_pipeline.storage.files import SourceFile
from f2llm_pipeline.storage.origin import Origin

_QUERIES_SEARCHED = 1000


@dataclass(frozen=True)
class RowFile:
    layout: Layout
    first_id: int  # the position of its first row in the whole source
    task: str | None  # of all its rows; otherwise each row tells its own
    is_evaluation_split: bool
    with_prompt: bool = False

    @property
    def table(self) -> Table:
        return self.layout.table

    @property
    def path(self) -> str:
        return self.table.file.path

    @cached_property
    def name(self) -> str:
        """The source that the file belongs to."""
        return self.layout.name

    @property
    def rows(self) -> int:
        return self.table.index.rows

    @property
    def fingerprint(self) -> object:
        """All that decides what `read` yields, but for the rows' ids."""
        joined = [store.key for store in self.layout.text_stores]
        return [self.table.file.fingerprint, joined, self.layout.options.instruction, self.task]

    def fate_of_all(self, recipe: Recipe) -> Fate | None:
        """Why every row is dropped, where that is known without reading one."""
        if self.is_evaluation_split:
            return Fate.EVALUATION_SPLIT
        return Fate.OTHER_TASK if self.task and self.task not in recipe.tasks else None

    def read(
        self, groups: range, wanted: Array | None = None, most_negatives: int | None = None
    ) -> Iterator[Candidates]:
        """Yield candidates with every label, and with their queries as they will be emitted."""
        layout = self.layout
        for rows, columns in self.table.read(layout.value_types(most_negatives), groups, wanted):
            batch = layout.candidates(rows, columns)
            blank = pa.repeat(pa.scalar("", TEXT), len(rows))
            labels = {
                "query_id": pa.array(rows + self.first_id).cast(TEXT),
                **({"prompt": blank} if self.with_prompt else {}),
                "source": pa.repeat(pa.scalar(self.name, TEXT), len(rows)),
                **batch.labels,
                "task_type": self._tasks(batch),
            }
            if not self.with_prompt:
                labels.pop("prompt", None)
            if layout.options.strips:
                query = strip_instructions(batch.query)
                yield replace(batch, query=query, labels=labels)
            else:
                yield replace(batch, labels=labels)

    def _tasks(self, batch: Candidates) -> pa.Array:
        if self.task:
            return pa.repeat(pa.scalar(self.task, TEXT), len(batch.rows))
        default = "clustering" if names.NO_IN_BATCH_NEGATIVES in self.path else "retrieval"
        inferred = infer_tasks(batch.query, batch.labels.get("prompt"), default)
        if (stated := batch.labels.get("task_type")) is None:
            return inferred
        return pc.if_else(pc.is_in(stated, pa.array(TASKS)), stated, inferred)


@dataclass(frozen=True)
class Source:
    origin: Origin
    files: list[RowFile]

    @property
    def layout(self) -> Layout:
        """Any one file's layout: they are all alike."""
        return self.files[0].layout

    @property
    def inputs(self) -> list[SourceFile]:
        """Every file that is read, by path."""
        text_stores = {store.key: store for file in self.files for store in file.layout.text_stores}
        tables = [file.table for file in self.files]
        tables += [table for store in text_stores.values() for table in store.tables]
        return sorted({table.file for table in tables}, key=lambda file: file.path)

    @property
    def fingerprint(self) -> object:
        return [[f.fingerprint, f.first_id, f.is_evaluation_split] for f in self.files]


def has_prompts(files: Sequence[RowFile], cache: Cache) -> bool:
    """Whether any file has a `prompt` column, or an instruction in one of its first queries."""
    if any("prompt" in file.layout.value_types(1) for file in files):
        return True
    for table, column in (file.layout.query_column for file in files):
        path = cache.path("instructions", table.file.fingerprint)
        if (found := cache.get(path)) is None:
            first = np.arange(min(_QUERIES_SEARCHED, table.index.rows))
            batches = table.read({column: ValueType.TEXT}, table.groups, first)
            write_json(path, found := any(has_instruction(each[column]) for _, each in batches))
        if found:
            return True
    return False


def open_source(origin: Origin, recipe: Recipe, cache: Cache, executor: Executor) -> Source:
    included = _included(origin.files, recipe)
    tables = [table for table in open_tables(included, cache, executor) if table.index.rows]
    if not tables:
        raise F2LLMError("The source has no rows. Check its files, and include and exclude.")
    layouts = recognise(tables, recipe.only(ReadOptions), cache)
    _refuse_overlapping_configs(layouts)

    first_ids: dict[str, int] = {}
    if not layouts[0].has_query_ids:
        # Ids count the rows of excluded files too, so that excluding one renumbers nothing.
        earlier = [file for file in origin.files if file.path <= included[-1].path]
        counts = [table.index.rows for table in open_tables(earlier, cache, executor)]
        first_ids = dict(zip((f.path for f in earlier), accumulate([0, *counts]), strict=False))

    overrides = _task_overrides(origin.files, recipe)
    paths = [layout.table.file.path for layout in layouts]
    # Whoever picks nothing but evaluation files means to have them.
    has_training_files = not all(map(names.is_evaluation_split, paths))
    files = [
        RowFile(
            layout,
            first_ids.get(path, 0),
            overrides.get(path, layout.task),
            has_training_files and names.is_evaluation_split(path),
        )
        for layout, path in zip(layouts, paths, strict=True)
    ]
    read = [file for file in files if not file.fate_of_all(recipe)]
    if recipe.traits.has_prompts and not recipe.strips and has_prompts(read, cache):
        # For every file or none: FlagEmbedding would put "None" before the queries that lack it.
        files = [replace(file, with_prompt=True) for file in files]
    return Source(origin, files)


def _included(files: Sequence[SourceFile], recipe: Recipe) -> list[SourceFile]:
    paths = [file.path for file in files]
    wanted = set().union(*(names.matching("include", glob, paths) for glob in recipe.include))
    wanted = wanted.difference(*(names.matching("exclude", glob, paths) for glob in recipe.exclude))
    return [file for file in files if file.path in wanted]


def _task_overrides(files: Sequence[SourceFile], recipe: Recipe) -> dict[str, str]:
    overrides: dict[str, str] = {}
    for pattern, _, task in (pair.rpartition("=") for pair in recipe.task_types):
        for path in names.matching("task_types", pattern, [file.path for file in files]):
            if overrides.setdefault(path, task) != task:
                raise F2LLMError(f"task_types gives {path} two types. Narrow one of the names.")
    return overrides


def _refuse_overlapping_configs(layouts: Sequence[Layout]) -> None:
    """A built folder, or the published reformat, holds several samples of the same rows."""
    built = {name for preset in PRESETS for name in (preset.name, f"{preset.jsonl_stem}_train")}
    if len(configs := sorted(built.intersection(layout.name for layout in layouts))) > 1:
        raise F2LLMError(
            f"The source holds several configs, whose rows would repeat: {', '.join(configs)}. "
            "Choose one with include."
        )
