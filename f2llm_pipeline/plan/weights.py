"""Drawing a sample with a quota for each source, and perhaps for each length bin too."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from fractions import Fraction
from functools import cached_property

import numpy as np

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.plan.ledger import Block, Ledger
from f2llm_pipeline.plan.quotas import apportion, fill, most_proportional
from f2llm_pipeline.plan.reservoir import Reservoir
from f2llm_pipeline.plan.sampling import bin_labels, bins_of, keep_chosen, sample
from f2llm_pipeline.recipe.options import Recipe

type Weights = Sequence[Fraction | int]

_NAMES_SHOWN = 8


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _by_source(ledger: Ledger) -> Iterator[tuple[str, Block]]:
    return (each for block in ledger.blocks() for each in block.by_source())


@dataclass(frozen=True)
class MixSupply:
    """The eligible rows of each group of sources that shares a weight, in each bin."""

    recipe: Recipe
    size: int
    groups: list[str]
    rows: Array
    # For a size: the size at which there are weights, which may be less, and those weights.
    weights_at: Callable[[int], tuple[int, Weights]]

    @property
    def quotas(self) -> list[int]:
        return apportion(self.size, self.recipe.shares)

    def _fill(self, size: int, weights: Weights) -> tuple[Array, list[int]]:
        by_group, by_bin = (np.array(apportion(size, w)) for w in (weights, self.recipe.shares))
        return fill(self.rows, by_group, by_bin)

    @cached_property
    def _weights(self) -> tuple[int, Weights]:
        return self.weights_at(self.size)

    @cached_property
    def suffices(self) -> bool:
        size, weights = self._weights
        return size == self.size <= self.rows.sum() and not self._fill(size, weights)[1]

    def cells(self) -> Array:
        return most_proportional(self._fill(*self._weights)[0], self.rows)

    @cached_property
    def largest_size(self) -> int:
        """It fits, and with the same weights the next does not."""
        least, size = (
            self.size * self.suffices,
            int(self.rows.sum()) if self.suffices else self.size,
        )
        while size > least:
            size, weights = self.weights_at(min(size, int(self.rows.sum())))
            if size and not self._fill(size, weights)[1]:
                return max(size, least)
            fitting, failing = 0, size
            while failing - fitting > 1:
                middle = (fitting + failing) // 2
                fitting, failing = (
                    (fitting, middle) if self._fill(middle, weights)[1] else (middle, failing)
                )
            size = fitting
        return least

    def _obstacle(self) -> str:
        size, weights = self._weights
        if size < self.size:
            return f"{self.recipe.imitated_config} itself does not fit that size"
        if size > self.rows.sum():
            return f"all sources together have {self.rows.sum():,}"
        quotas, full = apportion(size, weights), self._fill(size, weights)[1]
        held = self.rows[:, full].sum(axis=1).tolist()
        short = [
            f"{name} ({rows:,} for a quota of {quota:,})"
            for name, rows, quota in zip(self.groups, held, quotas, strict=True)
            if rows < quota
        ]
        if not self.recipe.length_edges:
            return f"the sources in the way are {_listed(short)}"
        bins = " and ".join(bin_labels(self.recipe.length_edges)[number] for number in full)
        needed, most = sum(self.quotas[n] for n in full), sum(map(min, held, quotas, strict=True))
        return (
            f"{needed:,} rows must have {bins} tokens, and the sources' quotas allow {most:,}. "
            f"Too few such rows are in {_listed(short)}"
        )

    def shortfall(self) -> F2LLMError:
        largest = self.largest_size
        remedy = f"Give size={largest}, or change" if largest else "Change"
        return F2LLMError(
            f"Too few eligible rows for size={self.size}: {self._obstacle()}. "
            f"The largest size that fits is {largest}. {remedy} source_weights."
        )


def _groups_by_pattern(
    ledger: Ledger, eligible: Sequence[str], patterns: Sequence[str]
) -> list[int]:
    """A source's own name wins over its label, and that over a glob."""
    found: dict[str, list[int]] = {}
    for file in ledger.job.source.files:
        for source, own in zip(file.sources, file.own_sources, strict=True):
            if source not in found:
                exact = (
                    [n for n, p in enumerate(patterns) if p == name]
                    for name in (source, own, file.label)
                )
                globs = [
                    n
                    for n, p in enumerate(patterns)
                    if any(fnmatchcase(name, p) for name in (source, own, file.label or own))
                ]
                found[source] = next(filter(None, (*exact, globs)), [])
    used = {number for numbers in found.values() for number in numbers}
    for pattern in (pattern for number, pattern in enumerate(patterns) if number not in used):
        raise F2LLMError(
            f"source_weights: {pattern!r} matches no source of its own. "
            f"The sources are: {_listed(sorted(found))}."
        )
    if uncovered := [source for source in eligible if not found[source]]:
        raise F2LLMError(
            f"source_weights gives no weight to {_listed(uncovered)}. Give each one, which may be "
            "0, or add '*=0' for all the others."
        )
    for source in (source for source in eligible if len(found[source]) > 1):
        both = " and ".join(repr(patterns[number]) for number in found[source])
        raise F2LLMError(
            f"source_weights: {both} each match {source}. Give it one weight, by name."
        )
    return [found[source][0] for source in eligible]


def _imitating(model: Ledger, sources: Sequence[str]) -> Callable[[int], tuple[int, Weights]]:
    """`model` has the eligible rows of the config whose mix is wanted."""
    eligible = model.fates.copy()

    def weights_at(size: int) -> tuple[int, Weights]:
        model.fates[:] = eligible
        if not (supply := sample(model, size)).suffices:
            return (
                weights_at(supply.largest_size) if supply.largest_size else (0, [1] * len(sources))
            )
        counts = dict.fromkeys(sources, 0)
        for source, block in _by_source(model):
            counts[source] += len(block.rows)
        return size, list(counts.values())

    return weights_at


def sample_by_weight(ledger: Ledger, size: int, model: Ledger | None) -> MixSupply:
    """Keep each cell's quota of smallest keys. If a quota cannot be met, change nothing."""
    recipe, bins = ledger.job.recipe, len(ledger.job.recipe.shares)
    supply: dict[str, Array] = defaultdict(lambda: np.zeros(bins, np.int64))
    for block in ledger.blocks():
        own_bins = bins_of(block)
        for source, places in block.places_by_source():
            supply[source] += np.bincount(own_bins[places], minlength=bins)
    groups = sources = sorted(
        {*supply, *(source for source, _ in (_by_source(model) if model else ()))}
    )
    numbers, weights = list(range(len(sources))), [Fraction(int(supply[s].sum())) for s in sources]
    if pairs := [pair.rpartition("=") for pair in recipe.source_weights if "=" in pair]:
        groups, weights = [name for name, *_ in pairs], [Fraction(weight) for *_, weight in pairs]
        numbers = _groups_by_pattern(ledger, sources, groups)
    rows = np.zeros((len(groups), bins), np.int64)
    np.add.at(rows, numbers, [supply[source] for source in sources])
    weights_at = _imitating(model, sources) if model else lambda size: (size, weights)
    found = MixSupply(recipe, size, groups, rows, weights_at)
    if found.suffices:
        reservoirs = [[Reservoir(quota) for quota in line] for line in found.cells().tolist()]
        group_of = dict(zip(sources, numbers, strict=True))
        for block in ledger.blocks():
            keys, own_bins = block.keys("sample"), bins_of(block)
            for source, places in block.places_by_source():
                for number, reservoir in enumerate(reservoirs[group_of[source]]):
                    own = places[own_bins[places] == number]
                    reservoir.offer(keys[own], block.places[own])
        keep_chosen(ledger, (reservoir for line in reservoirs for reservoir in line))
    return found
