"""The one function that turns a shard into canonical batches, for every way in."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa

from f2llm_pipeline.base.arrays import Array, between, cut_by_weight, ranges_of, text_offsets
from f2llm_pipeline.base.hashing import derive, row_keys
from f2llm_pipeline.formats.base import BATCH_BYTES, MAX_ROW_BYTES
from f2llm_pipeline.plan.shards import Shard
from f2llm_pipeline.recipe.options import TASKS, NegativeOptions, Recipe
from f2llm_pipeline.rows.candidates import Candidates
from f2llm_pipeline.rows.canonical import assemble
from f2llm_pipeline.rows.counts import Fate, RowCounts, count_fates
from f2llm_pipeline.rows.negatives import Choice, choose, judge
from f2llm_pipeline.schemas import find_schema
from f2llm_pipeline.sources.row_file import RowFile


@dataclass(frozen=True, eq=False)
class ShardSelection:
    """What one split of one config takes from a shard."""

    shard: Shard
    recipe: Recipe
    rows: Array | None  # sorted row numbers in the file; None for every usable row

    @property
    def most_rows(self) -> int:
        return len(self.shard.rows if self.rows is None else self.rows)

    def divided(self, most_bytes: int) -> Iterator[ShardSelection]:
        for part in self.shard.divided(most_bytes):
            rows = (
                None if self.rows is None else between(self.rows, part.rows.start, part.rows.stop)
            )
            if rows is None or len(rows):
                yield ShardSelection(part, self.recipe, rows)

    def shuffle_keys(self, canonical: pa.Table) -> Array:
        """One for each row of the schema's view."""
        keys = row_keys(
            "shuffle", self.recipe.seed, self.shard.file.path, canonical["row"].to_numpy()
        )
        if (lines := find_schema(self.recipe.schema).lines_per_row(canonical)) is None:
            return keys
        return derive(keys.repeat(lines), ranges_of(np.ones_like(lines), lines))


def convert(
    selections: Sequence[ShardSelection], counts: Sequence[RowCounts]
) -> Iterator[tuple[int, pa.Table]]:
    """Decode the selections' common shard once. Yield batches, each with its selection's index."""
    shard = selections[0].shard
    chosen = [selection.rows for selection in selections if selection.rows is not None]
    wanted = reduce(np.union1d, chosen).astype(np.int64) if len(chosen) == len(selections) else None
    for batch in _read(shard, wanted, [selection.recipe for selection in selections]):
        # Configs that agree on these options choose the same negatives.
        choices: dict[tuple[NegativeOptions, tuple[str, ...], int], Choice] = {}
        for index, (selection, count) in enumerate(zip(selections, counts, strict=True)):
            recipe = selection.recipe
            options = recipe.only(NegativeOptions)
            if (key := (options, recipe.tasks, recipe.seed)) not in choices:
                row_key = row_keys("sample", recipe.seed, shard.file.path, batch.rows)
                choices[key] = choose(batch, options, recipe.tasks, row_key)
            kept = _keep(selection, batch, choices[key], count)
            for run in _bounded_runs(shard.file, batch, choices[key], kept):
                yield index, assemble(batch, choices[key], run, recipe)


def _read(shard: Shard, wanted: Array | None, recipes: list[Recipe]) -> Iterator[Candidates]:
    """Without scores, `top` takes the first negatives, so later columns need not be read."""
    file, columns = shard.file, shard.file.layout.negative_columns
    in_order = not file.form.is_scored and all(r.negatives == "top" or not r.neg_k for r in recipes)
    needed = max(columns if r.neg_k == "all" else max(r.neg_k, r.min_negatives) for r in recipes)
    width = needed + 1 if in_order and not file.layout.is_estimate else columns  # one to spare
    while width < columns:
        for batch in file.read(shard.groups, wanted, width):
            fates = judge(batch, NegativeOptions(min_negatives=needed), TASKS).fates
            if (fates == Fate.TOO_FEW_NEGATIVES).any():
                # Go on from this batch with more columns.
                rest = np.arange(shard.rows.start, shard.rows.stop) if wanted is None else wanted
                wanted, width = rest[rest >= batch.rows[0]], width + 2 * (width - needed + 1)
                break
            yield batch
        else:
            return
    yield from file.read(shard.groups, wanted)


def _keep(selection: ShardSelection, batch: Candidates, choice: Choice, count: RowCounts) -> Array:
    mine = np.arange(len(batch.rows))
    if selection.rows is not None:
        mine = np.searchsorted(
            batch.rows, between(selection.rows, batch.rows[0], batch.rows[-1] + 1)
        )
    kept = mine[choice.fates[mine] == Fate.TRAIN]
    if selection.rows is not None and len(kept) < len(mine):
        problem = "the plan chose a row near here that is now unusable. Build with a new cache_dir"
        raise selection.shard.file.layout.error(batch.rows[0], problem)
    count.fates = dict(Counter(count.fates) + count_fates(choice.fates[mine]))
    count.add_kept(batch.labels["source"].take(kept), batch.labels["task_type"].take(kept))
    if selection.recipe.neg_k != "all":
        count.short_rows += int((choice.negatives[kept].sum(axis=1) < selection.recipe.neg_k).sum())
    return np.asarray(kept)


def _bounded_runs(file: RowFile, batch: Candidates, choice: Choice, kept: Array) -> list[Array]:
    """A join can make a small batch large, so cut it by the bytes that it will emit."""
    sizes = np.diff(text_offsets(batch.query))[kept]
    offsets = text_offsets(batch.passages.text)
    for indices, mask in (
        (batch.positives, choice.positives),
        (batch.negatives, choice.negatives),
    ):
        lines, columns = np.nonzero(mask[kept])
        chosen = indices[kept[lines], columns]
        sizes += np.bincount(lines, offsets[chosen + 1] - offsets[chosen], len(kept)).astype(int)
    if sizes.max(initial=0) > MAX_ROW_BYTES:
        problem = f"over the limit of {MAX_ROW_BYTES >> 20} MiB a row. Shorten or remove it"
        raise file.layout.error(batch.rows[kept[sizes.argmax()]], problem)
    return [kept[run.start : run.stop] for run in cut_by_weight(sizes, BATCH_BYTES)]
