"""Outputs that cannot be written are refused, and nothing is left behind."""

import pytest

from tests import ways


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("full --out x.parquet", "not a kind of file"),
        ("full --out x.json", "not a kind of file"),
        ("full --out x.jsonl.gz", "not a kind of file"),
        ("full 680k --out x.jsonl", "Several configs need a folder"),
        ("full --out x.jsonl --holdout 3", "needs a folder"),
        ("full --out x.jsonl --format parquet", "needs a folder"),
        ("full --out x.jsonl --schema flagembedding", "files of their own"),
        ("full --out x --schema flagembedding --format parquet", "only JSONL"),
        ("full --out x --config-name ../up", "cannot name a config"),
        ("full --out x --workers 0", "Give 1 or more"),
        ("full --out x --ray-address auto", "needs --executor ray"),
        ("full --out SOURCE/more.jsonl", "within the source"),
    ],
)
def test_bad_outputs(f2llm, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    words = [word.replace("SOURCE", str(f2llm)) for word in arguments.split()]
    outcome = ways.cli("build", *words, source=f2llm)
    assert outcome.returncode == 1
    assert message in outcome.stderr
    assert ways.contents(tmp_path) == {}
