"""Inputs in the shapes that users bring, with their right results, from beside the checkout."""

import csv
from pathlib import Path

import pytest

from tests import data, ways

CASES = Path(__file__).parents[3] / "shared" / "cases"


def expectations():
    if not CASES.is_dir():
        return [pytest.param({}, marks=pytest.mark.skip("the cases are not beside this checkout"))]
    with (CASES / "EXPECTED.tsv").open() as file:
        lines = list(csv.DictReader(file, delimiter="\t"))
    return [pytest.param(line, id=f"{line['source']} {line['options']}") for line in lines]


@pytest.mark.parametrize("case", expectations())
def test_case(case, tmp_path, monkeypatch):
    monkeypatch.chdir(CASES)
    out = tmp_path / "x.jsonl"
    outcome = ways.cli("build", "full", *case["options"].split(), source=case["source"], out=out)
    if case["refusal_names"]:
        assert outcome.returncode == 1
        assert case["refusal_names"] in outcome.stderr
        return
    assert outcome.returncode == 0, outcome.stderr
    rows = data.read_jsonl(out)
    sides = [[p for r in rows for p in r[f"{s}_passages"]] for s in ("positive", "negative")]
    found = [*map(len, (rows, *sides)), "yes" if "score" in sides[0][0] else "no"]
    assert list(map(str, found)) == [
        case[key] for key in ("rows", "positives", "negatives", "scores")
    ]
    assert ways.cli("check", out).returncode == 0
