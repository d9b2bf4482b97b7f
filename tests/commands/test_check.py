"""`check` on files of rows."""

import re

from f2llm_pipeline.commands import check_rows as checking
from f2llm_pipeline.commands.check import check
from f2llm_pipeline.formats import json_lines
from f2llm_tevatron import build
from tests import data, ways


def test_check_passes_our_own_output(configs, tmp_path):
    for name in ("full", "owl_kd"):
        build(name, source=configs[name][0], out=tmp_path / "rows.jsonl")
        assert ways.cli("check", tmp_path / "rows.jsonl").returncode == 0


def test_check_names_each_fault_with_counts_and_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "GROUP_BYTES", 300)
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


def test_check_from_python(tmp_path):
    row = {"query": "q", "positive_passages": [{"text": "p"}], "negative_passages": [{"text": "n"}]}
    clean = data.write_jsonl(tmp_path / "a.jsonl", [row])
    assert check(clean).problems == {}
    assert "Checked 1 row and found no problems." in ways.cli("check", clean).stdout
    found = check(data.write_jsonl(tmp_path / "b.jsonl", [row, {**row, "query": ""}])).problems
    assert {problem: each.first_lines for problem, each in found.items()} == {
        "empty or missing query": [2]
    }
