"""Whole numbers of rows for each source and length bin, exact on both margins.

A matrix has a line for each source and a column for each bin. Bins are few, so both searches walk
a graph of bins, where a step from one bin to another moves rows within a source. All arithmetic is
in integers, so every platform agrees.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

import numpy as np

from f2llm_pipeline.base.arrays import Array

_COST_SCALE = 1 << 56
_BARRED = 1 << 61


def apportion(size: int, weights: Sequence[Fraction | int]) -> list[int]:
    """Quotas that sum to `size`, by largest remainder. Of equal remainders, the earlier wins."""
    scale = math.lcm(*(weight.denominator for weight in weights))
    whole = [int(weight * scale) for weight in weights]
    total = sum(whole)
    quotas = [size * weight // total for weight in whole]
    by_remainder = sorted(range(len(whole)), key=lambda n: -(size * whole[n] % total))
    for number in by_remainder[: size - sum(quotas)]:
        quotas[number] += 1
    return quotas


def fill(supply: Array, by_source: Array, by_bin: Array) -> tuple[Array, list[int]]:
    """A maximum flow. Returns the cells and, if a quota is unmet, the bins that can get no more."""
    unplaced = len(by_bin)  # a further bin, in which all rows start
    cells = np.column_stack([np.zeros_like(supply), by_source])
    limits = np.column_stack([supply, np.zeros_like(by_source)])
    while (missing := by_bin - cells[:, :unplaced].sum(axis=0)).any():
        room = (limits - cells).clip(0)
        paths, queue = {unplaced: [unplaced]}, [unplaced]
        for start in queue:
            for end in np.flatnonzero(room[cells[:, start] > 0].any(axis=0)).tolist():
                if end not in paths:
                    paths[end] = [*paths[start], end]
                    queue.append(end)
        if (goal := next((end for end in queue[1:] if missing[end]), None)) is None:
            return cells[:, :unplaced], [n for n in range(unplaced) if n not in paths]
        steps = [(a, b, np.minimum(cells[:, a], room[:, b])) for a, b in pairwise(paths[goal])]
        amount = min(missing[goal], *(movable.sum() for *_, movable in steps))
        for start, end, movable in steps:
            moved = np.diff(np.cumsum(movable).clip(max=amount), prepend=0)
            cells[:, start] -= moved
            cells[:, end] += moved
    return cells[:, :unplaced], []


def most_proportional(cells: Array, supply: Array) -> Array:
    """The cells with the same margins and the least chi-squared distance from proportional ones.

    That is the least sum of cell² / (its source's quota * its bin's). Rows are moved around cycles
    of bins while that lowers the sum, many at a time at first, and in the end one by one.
    """
    cells = cells.copy()
    weights = _COST_SCALE // np.outer(cells.sum(axis=1), cells.sum(axis=0)).clip(1)

    def costs_of(sources: list[int] | slice, step: int) -> Array:
        """For each pair of bins and each source, the cost of moving `step` rows."""
        own, weight = cells[sources].T, weights[sources].T
        adding, removing = (2 * own + step) * weight, (2 * own - step) * weight
        allowed = (own >= step)[:, None] & (own + step <= limits[sources].T)[None]
        return np.asarray(np.where(allowed, adding[None] - removing[:, None], _BARRED))

    limits = np.minimum(supply, np.minimum.outer(cells.sum(axis=1), cells.sum(axis=0)))
    for step in (1 << power for power in reversed(range(int(cells.max()).bit_length()))):
        costs = costs_of(slice(None), step)
        while cycle := _negative_cycle(costs.min(axis=2).tolist()):
            movers = [int(costs[start, end].argmin()) for start, end in cycle]
            for source, (start, end) in zip(movers, cycle, strict=True):
                cells[source, start] -= step
                cells[source, end] += step
            costs[:, :, movers] = costs_of(movers, step)
    return cells


def _negative_cycle(costs: list[list[int]]) -> list[tuple[int, int]]:
    """The steps of one, by Bellman and Ford's method."""
    bins = range(len(costs))
    steps = [(a, b, costs[a][b]) for a in bins for b in bins if costs[a][b] < _BARRED]
    distance, before, last = [0 for _ in bins], list(bins), None
    for _ in bins:
        last = None
        for start, end, cost in steps:
            if distance[start] + cost < distance[end]:
                distance[end], before[end], last = distance[start] + cost, start, end
        if last is None:
            return []
    node = last or 0
    for _ in bins:
        node = before[node]
    cycle = [(before[node], node)]
    while cycle[-1][0] != node:
        cycle.append((before[cycle[-1][0]], cycle[-1][0]))
    return cycle
