"""Quotas by source, alone and with length bins, against a plain maximum flow."""

import itertools
import math
import random
import re
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from f2llm_pipeline.plan.quotas import fill, most_proportional
from f2llm_tevatron import F2LLMError, inspect, summarize
from tests import data, reference, ways

EDGES = [5, 7]


def apportioned(size, weights):
    exact = [Fraction(size * weight, sum(weights)) for weight in weights]
    quotas = list(map(math.floor, exact))
    for n in sorted(range(len(exact)), key=lambda n: quotas[n] - exact[n])[: size - sum(quotas)]:
        quotas[n] += 1
    return quotas


def can_be_met(supply, by_source, by_bin):
    room = Counter({("in", ("source", s)): quota for s, quota in enumerate(by_source)})
    room.update({(("bin", b), "out"): quota for b, quota in enumerate(by_bin)})
    for s, b in itertools.product(range(len(by_source)), range(len(by_bin))):
        room[("source", s), ("bin", b)] = supply[s][b]

    def push(node, seen):
        for start, end in [edge for edge, left in room.items() if edge[0] == node and left]:
            if end not in seen and (seen.add(end) or end == "out" or push(end, seen)):
                room.update({(start, end): -1, (end, start): 1})
                return True
        return False

    return all(push("in", {"in"}) for _ in range(sum(by_bin)))


def write_supply(folder, supply, in_one_file):
    """Queries of 3, 5 and 7 tokens, one length for each bin."""
    files = {}
    for s, line in enumerate(supply):
        for b, count in enumerate(line):
            row = data.f2llm_row("a" + " a" * 2 * b) | {"source": f"s{s}x"}
            files.setdefault("all" if in_one_file else f"s{s}x", []).extend([row] * count)
    for name, rows in files.items():
        data.write(folder / f"{name}.parquet", rows)
    return files


def cell_of(row):
    return int(row["source"][1:-1]), row["query"].count(" ") // 2


@pytest.mark.parametrize("seed", range(40))
def test_both_margins_are_exact_and_only_the_impossible_is_refused(tmp_path, seed):
    rng = random.Random(seed)
    supply = [
        [rng.randint(1, 20), *(rng.choice((0, 2, 9, 20)) for _ in EDGES)]
        for _ in range(rng.randint(2, 5))
    ]
    files = write_supply(tmp_path, supply, in_one_file=seed % 2)
    weights = [1, *(rng.choice((0, 1, 2, 5)) for _ in supply[1:])]
    shares, size = [rng.choice((1, 2)), rng.choice((0, 1, 3)), 1], rng.randint(1, 50)
    given = {f"s{n}x": weight for n, weight in enumerate(weights)}
    if seed % 5 == 0:
        given, weights = "natural", list(map(sum, supply))
    options = {"source_weights": given, "length_edges": EDGES, "length_weights": shares}

    def fits(size):
        return can_be_met(supply, apportioned(size, weights), apportioned(size, shares))

    report = inspect(tmp_path, size=size, progress=False, **options)
    assert report.fits == fits(size)
    assert (fits(report.largest_size), fits(report.largest_size + 1)) == (True, False)
    if not report.fits:
        with pytest.raises(F2LLMError, match=rf"fits is {report.largest_size}\."):
            ways.built(tmp_path, size=size, **options)
        if not (size := report.largest_size):
            return
    rows = ways.built(tmp_path, size=size, metadata=True, **options)
    cells = Counter(map(cell_of, rows))
    table = np.array([[cells[s, b] for b in range(3)] for s in range(len(supply))])
    assert table.sum(axis=1).tolist() == apportioned(size, weights)
    assert table.sum(axis=0).tolist() == apportioned(size, shares)

    # Each cell has its rows with the smallest keys.
    everything = [
        (reference.row_key("sample", 42, f"{name}.parquet", n), cell_of(row))
        for name, own in files.items()
        for n, row in enumerate(own)
    ]
    expected = {
        str(position)
        for cell, count in cells.items()
        for _, position in sorted((k, p) for p, (k, c) in enumerate(everything) if c == cell)[
            :count
        ]
    }
    assert {row["query_id"] for row in rows} == expected


@pytest.mark.parametrize("seed", range(60))
def test_no_table_with_those_margins_is_nearer_to_proportional(seed):
    rng = np.random.default_rng(seed)
    supply = rng.integers(1, 7, (3, 3))
    some = rng.integers(0, supply + 1) | np.eye(3, dtype=int) * (supply % 2)
    by_source, by_bin = some.sum(axis=1), some.sum(axis=0)

    def distance(table):
        ideal = np.outer(by_source, by_bin) / some.sum()
        return ((table - ideal) ** 2 / ideal.clip(1e-9)).sum()

    def tables():
        for corner in itertools.product(range(7), repeat=4):
            table = np.zeros((3, 3), int)
            table[:2, :2] = np.reshape(corner, (2, 2))
            table[:2, 2] = by_source[:2] - table[:2].sum(axis=1)
            table[2] = by_bin - table.sum(axis=0)
            if ((table >= 0) & (table <= supply)).all():
                yield table

    found, possible = most_proportional(fill(supply, by_source, by_bin)[0], supply), list(tables())
    assert any((found == table).all() for table in possible)
    assert distance(found) == pytest.approx(min(map(distance, possible)))


def test_the_error_names_the_sources_and_bins_in_the_way(tmp_path):
    write_supply(tmp_path, [[50, 50, 1], [50, 50, 50]], in_one_file=False)
    weights = {"s0x": 9, "s1x": 1}
    with pytest.raises(
        F2LLMError, match=r"30 rows must have >=7 tokens.*allow 10.* in s0x \(1 for"
    ):
        summarize(tmp_path, size=90, length_edges=EDGES, source_weights=weights)
    with pytest.raises(F2LLMError, match=r"are s0x \(101 for a quota of 180\).*fits is 112\."):
        summarize(tmp_path, size=200, source_weights=weights)


@pytest.mark.parametrize("name", ["680k", "full"])
def test_the_control_arm_has_the_sources_of_its_config_and_natural_lengths(f2llm, name):
    balanced = summarize(f2llm, "lenbalanced", size=60, holdout=9)
    control = summarize(f2llm, name, size=60, holdout=9, source_weights="like:lenbalanced_680k")
    assert control.sources == balanced.sources != summarize(f2llm, name, size=60, holdout=9).sources
    assert not control.bins


@pytest.mark.parametrize(("name", "like"), [("680k", "lenbalanced"), ("lenbalanced", "680k")])
def test_the_largest_size_of_an_imitation_fits(f2llm, name, like):
    with pytest.raises(F2LLMError) as refusal:
        summarize(f2llm, name, source_weights=f"like:{like}")
    largest = int(re.search(r"fits is (\d+)", str(refusal.value))[1])
    assert summarize(f2llm, name, size=largest, source_weights=f"like:{like}").rows_kept == largest


def test_a_name_wins_over_a_label_and_that_over_a_glob(f2llm, owl):
    weights = {"a": 2, "paq": 1, "b/go": 3, "*": 0}
    found = summarize({"a": f2llm, "b": owl}, size=60, source_weights=weights).sources
    assert (found.pop("a/paq"), found.pop("b/go"), sum(found.values())) == (10, 30, 20)
    assert all(source.startswith("a/") for source in found)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"paq": 1}, r"no weight to banking77, imdb.*'\*=0'"),
        ({"nq": 1, "*": 1}, "'nq' matches no source"),
        ({"p*": 1, "*q": 1, "[!p]*": 1}, "each match paq"),
        ({"*": 0}, "all 0"),
        ({"*": -1}, "0 or more"),
        ("like:681k", "like:CONFIG"),
    ],
)
def test_weights_in_doubt_are_refused(f2llm, weights, message):
    with pytest.raises(F2LLMError, match=message):
        summarize(f2llm, size=9, source_weights=weights)
