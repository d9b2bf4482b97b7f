"""`inspect` foretells a build."""

import json
import re
from collections import Counter

import pytest

import f2llm_tevatron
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


def test_results_show_as_tables_in_a_notebook_with_names_as_text(tmp_path):
    source = data.write(tmp_path / "<b>$x$.parquet", [data.f2llm_row("q")] * 1234)
    inspection = f2llm_tevatron.inspect(source, "full")
    assert "&lt;b&gt;$x$</td>" in inspection._repr_html_()
    assert "<b>" not in inspection._repr_html_()
    assert inspection.plot()._repr_png_().startswith(b"\x89PNG")
    summaries = build("full", source=source, out=tmp_path / "out.jsonl")
    for result in (inspection, summaries, summaries["full"]):
        assert re.search(r">kept</td><td[^>]*>1,234<", result._repr_html_())
