"""Length bins, their quotas, and drawing the sample."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.plan.ledger import Block, Ledger
from f2llm_pipeline.plan.reservoir import Reservoir
from f2llm_pipeline.plan.statistics import TokenCounts
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.rows.counts import Fate


def bin_labels(edges: Sequence[int]) -> list[str]:
    if not edges:
        return ["any length"]
    middle = [f"{low}-{high - 1}" for low, high in pairwise(edges)]
    return [f"<{edges[0]}", *middle, f">={edges[-1]}"]


def bin_of(lengths: Array, edges: Sequence[int]) -> Array:
    return np.searchsorted(edges, lengths, side="right")


@dataclass(frozen=True)
class Supply:
    recipe: Recipe
    quotas: list[int]
    rows: list[int]

    @property
    def largest_size(self) -> int:
        shares = zip(self.rows, self.recipe.shares, strict=True)
        return min(math.floor(rows / share) for rows, share in shares if share)

    @property
    def suffices(self) -> bool:
        return all(rows >= quota for rows, quota in zip(self.rows, self.quotas, strict=True))

    def shortfall(self) -> F2LLMError:
        unit = " tokens" if self.recipe.length_edges else ""
        bins = zip(bin_labels(self.recipe.length_edges), self.rows, self.quotas, strict=True)
        supply = "; ".join(
            f"{label}{unit}: {rows:,} for a quota of {quota:,}" for label, rows, quota in bins
        )
        remedy = (
            f"Give size={self.largest_size} or less."
            if self.largest_size
            else "Change length_edges or length_weights."
        )
        return F2LLMError(
            f"Too few eligible rows for size={self.recipe.size} ({supply}). "
            f"The largest size that fits is {self.largest_size}. {remedy}"
        )


def sample(ledger: Ledger, size: int) -> Supply:
    """Keep each bin's quota of smallest keys. If a bin falls short, leave the ledger as it is."""
    recipe = ledger.job.recipe
    reservoirs = [Reservoir(math.ceil(size * share)) for share in recipe.shares]
    for block in ledger.blocks():
        keys, bins = block.keys("sample"), bins_of(block)
        for number, reservoir in enumerate(reservoirs):
            reservoir.offer(keys[bins == number], block.places[bins == number])
    supply = Supply(recipe, [r.quota for r in reservoirs], [r.offered for r in reservoirs])
    if supply.suffices:
        keep_chosen(ledger, reservoirs)
    return supply


def keep_chosen(ledger: Ledger, reservoirs: Iterable[Reservoir]) -> None:
    ledger.fates[ledger.fates == Fate.TRAIN] = Fate.NOT_SAMPLED
    for reservoir in reservoirs:
        ledger.fates[reservoir.chosen()] = Fate.TRAIN


def bins_of(block: Block) -> Array:
    recipe, tokenizer = block.job.recipe, block.job.tokenizer
    if tokenizer is None or not recipe.length_edges:
        return np.zeros(len(block.rows), np.uint8)
    return bin_of(block.statistic(TokenCounts(tokenizer, recipe.max_length)), recipe.length_edges)
