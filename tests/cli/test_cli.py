"""The command line's own behaviour."""

import json
import os
import re
import subprocess
import sys

import pytest

from f2llm_pipeline.cli.arguments import make_parser
from tests import data, ways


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


@pytest.mark.parametrize("command", ["demo", "build", "push", "inspect", "check", "cache"])
def test_each_commands_example_is_valid_usage(command):
    example = ways.process(command, "--help").stdout.split("Example:")[1].split()
    assert make_parser().parse_args(example[1:]).command == command


def test_help_gives_groups_defaults_and_choices():
    shown = " ".join(ways.process("build", "--help").stdout.split())
    for part in ("Which negatives to keep:", "--negatives {random,top}", "Default: 42."):
        assert part in shown


def test_a_flag_given_twice_adds_up_or_is_refused(f2llm, tmp_path):
    for flag in ("--seed", "--revision", "--workers", "--out"):
        outcome = ways.process("build", "full", flag, 1, flag, 2, source=f2llm, out=tmp_path)
        assert (outcome.returncode, f"{flag} takes one value" in outcome.stderr) == (2, True)
    outcome = ways.cli(
        "inspect", "full", "--json", "--include", "paq", source=f2llm, include="imdb"
    )
    assert json.loads(outcome.stdout)["rows_read"] == 300


def test_a_closed_pipe_ends_the_command_quietly(f2llm):
    reader, writer = os.pipe()
    os.close(reader)
    for command in (["inspect", "full", "--source", f2llm, "--quiet"], ["cache"]):
        outcome = subprocess.run([*ways.COMMAND, *command], stdout=writer, stderr=subprocess.PIPE)
        assert (outcome.returncode, outcome.stderr) == (1, b"")
    os.close(writer)


def test_the_cache_is_shown_and_cleared_and_nothing_else_is(owl, tmp_path):
    theirs = [
        tmp_path / name for name in ("f2llm_pipeline/plan/a.py", "f2llm_tevatron/b", "json/c")
    ]
    for path in theirs:
        data.write_jsonl(path, [1])
    rows = ways.prepared(owl, "owl_kd", size=9, cache_dir=tmp_path)
    shown = ways.cli("cache", cache_dir=tmp_path).stdout
    for kind in ("prepared datasets", "text_stores", "statistics"):
        assert re.search(rf"{kind} +[\d.]+ k?B", shown)
    assert "Freed" in ways.cli("cache", cache_dir=tmp_path, clear=True).stdout
    assert {p for p in tmp_path.rglob("*") if p.is_file() and p.stat().st_size} == set(theirs)
    assert ways.prepared(owl, "owl_kd", size=9, cache_dir=tmp_path) == rows


def test_a_build_imports_neither_pandas_nor_datasets(f2llm, tmp_path):
    code = "import sys; from f2llm_pipeline.cli import run; run(sys.argv[1:]); print(*sys.modules)"
    outcome = ways.process(
        "build", source=f2llm, out=tmp_path, command=(sys.executable, "-c", code)
    )
    assert {"pyarrow", "pandas", "datasets", "torch"}.intersection(outcome.stdout.split()) == {
        "pyarrow"
    }


def test_without_the_extra_a_teacher_says_how_to_get_it_and_nothing_imports_pytorch(tmp_path):
    code = "import sys; sys.modules['torch'] = sys.modules['sentence_transformers'] = None\n"
    command = (sys.executable, "-c", code + "from f2llm_pipeline.cli import main; main()")
    outcome = ways.process("mine", "sample", teacher="a/b", out=tmp_path / "x", command=command)
    assert (outcome.returncode, 'pip install ".[teacher]"' in outcome.stderr) == (1, True)
