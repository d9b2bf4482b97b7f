"""`inspect`, `check FILE` and `demo`."""

import json
import re
import sys
from collections import Counter

import pytest

from f2llm_pipeline.audit import rows as checking
from f2llm_pipeline.sources import jsonl
from f2llm_tevatron import build
from tests import data, reference, ways


def inspect(name, source, **options):
    return json.loads(ways.cli("inspect", name, "--json", source=source, **options).stdout)


@pytest.mark.parametrize("filters", [{}, {"dedupe": True, "holdout": 5, "max_per_source": 70}])
@pytest.mark.parametrize("name", ways.NAMES)
def test_inspect_foretells_the_build(configs, tmp_path, name, filters):
    source, options = configs[name]
    options = {**options, **filters, "metadata": True}
    report = inspect(name, source, **options)
    summary = build(name, source=source, out=tmp_path, format="jsonl", **options)[name]
    for count in ("rows_read", "rows_kept", "validation_rows", "dropped"):
        assert report[count] == getattr(summary, count)

    rows = ways.stock(tmp_path, name)
    kept = {(entry["source"], entry["task"]): entry["kept"] for entry in report["sources"]}
    assert +Counter(kept) == Counter((row["source"], row["task_type"]) for row in rows)
    mixes = [Counter() for _ in report["bins"]]
    for row in rows:
        length = reference.token_count(row["query"])
        mixes[sum(length >= edge for edge in report["histogram"]["edges"])][row["source"]] += 1
    assert [entry["kept_sources"] for entry in report["bins"]] == mixes
    written = sum(path.stat().st_size for path in tmp_path.glob("*.jsonl"))
    assert 0.5 < report["output_bytes"]["jsonl"] / written < 2


def test_inspect_gives_the_threshold_curve(owl):
    scores = inspect("owl_kd", owl, min_negatives=2)["scores"]
    for point in scores["thresholds"]:
        splits, dropped = reference.build(
            owl, "owl_kd", nv_threshold=point["threshold"], min_negatives=2
        )
        negatives = [len(row["negative_passages"]) for row in splits["train"]]
        assert (point["rows"], point["negatives"]) == (len(negatives), sum(negatives))
    assert scores["missing_positive_score"] == dropped["missing_score"]


def test_inspect_reports_a_size_that_does_not_fit(f2llm):
    report = inspect("lenbalanced", f2llm)
    assert not report["fits"]
    assert report["largest_size"] == 3 * min(entry["eligible"] for entry in report["bins"])
    assert "does not fit" in ways.cli("inspect", "lenbalanced", source=f2llm).stdout


def test_inspect_draws_a_picture_and_shows_names_as_they_are(owl, tmp_path):
    outcome = ways.cli("inspect", "owl_kd", source=owl, plot=tmp_path / "owl.png")
    assert "nv_threshold" in outcome.stdout
    assert (tmp_path / "owl.png").read_bytes().startswith(b"\x89PNG")
    odd = data.write(tmp_path / "[bold]$x_{$.parquet", [data.f2llm_row("q")])
    assert "[bold]$x_{$" in ways.cli("inspect", "full", source=odd, plot=tmp_path / "a.png").stdout


def test_check_passes_our_own_output(configs, tmp_path):
    for name in ("full", "owl_kd"):
        build(name, source=configs[name][0], out=tmp_path / "rows.jsonl")
        assert ways.cli("check", tmp_path / "rows.jsonl").returncode == 0


def test_check_names_each_fault_with_counts_and_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "GROUP_BYTES", 300)
    monkeypatch.setattr(checking, "_FILE_BYTES_A_SHARE", 500)

    def passage(text, **changes):
        return {"docid": text, "title": "", "text": text, "score": 0.5, **changes}

    changes = [
        {},
        {"negative_passages": []},
        {"negative_passages": [passage("n", title=None)]},
        {"negative_passages": [passage(" ")]},
        {"negative_passages": [passage("p", docid="other")]},
        {"query_id": "0"},
        {"negative_passages": [passage("changed", docid="n")]},
        {"negative_passages": [passage("n", score=None)]},
        {"query": "", "negative_passages": None},
    ]
    good = {"query": "q", "positive_passages": [passage("p")], "negative_passages": [passage("n")]}
    path = data.write_jsonl(
        tmp_path / "a.jsonl", [{"query_id": n, **good, **c} for n, c in enumerate(changes)]
    )
    path.write_text(path.read_text() + "\n{broken")
    outcome = ways.cli("check", path)
    assert outcome.returncode == 1
    table = [re.split(r"\s{2,}", line.strip()) for line in outcome.stdout.splitlines()]
    assert {cells[0]: cells[1:] for cells in table if len(cells) == 3 and cells[1].isdigit()} == {
        "no negatives": ["2", "2, 9"],
        "null titles": ["1", "3"],
        "empty texts": ["1", "4"],
        "a positive among the negatives": ["1", "5"],
        "repeated query ids": ["1", "6"],
        "one docid with two texts": ["1", "7"],
        "missing scores": ["1", "8"],
        "empty or missing query": ["1", "9"],
        "not a JSON object, or over the size limit": ["1", "11"],
    }


def test_demo_builds_five_configs_whose_rows_mean_something(tmp_path):
    outcome = ways.cli("demo", out=tmp_path)
    assert "<100: 50, 100-299: 50, >=300: 50" in outcome.stdout
    assert "f2llm-tevatron build" in outcome.stdout
    for name in ways.NAMES:
        assert ways.stock(tmp_path, name) == ways.streamed("sample", name)
    answers = {
        row["query"]: row["positive_passages"][0]["text"] for row in ways.stock(tmp_path, "owl_kd")
    }
    assert any(
        "wrap" in query.lower() and code.startswith("def wrap(") for query, code in answers.items()
    )


def test_help_imports_nothing_heavy():
    outcome = ways.process(
        "build", "--help", command=(sys.executable, "-X", "importtime", "-m", "f2llm_pipeline")
    )
    assert "--neg-k" in outcome.stdout
    assert not re.search(
        r"\| +(pyarrow|numpy|datasets|transformers)$", outcome.stderr, re.MULTILINE
    )
