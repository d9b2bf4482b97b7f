"""A source that changes is noticed, and never gives a mixture of rows."""

import contextlib
import os

import pytest

from f2llm_pipeline.formats import json_lines, parquet
from f2llm_tevatron import F2LLMError, build, load_dataset, summarize
from tests import data, ways


def write_rows(path, word):
    rows = [data.f2llm_row(f"{word} {n}") for n in range(20_000)]
    if path.suffix == ".jsonl":
        return data.write_jsonl(path, rows)
    return data.write(path, rows, compression="none", row_group_size=2000)


@pytest.mark.parametrize("way", [ways.prepared, ways.streamed, ways.built])
@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_a_rewrite_with_the_same_size_and_time_is_noticed(tmp_path, name, way):
    for word in ("old", "new"):
        os.utime(write_rows(tmp_path / name, word), ns=(1, 1))
        assert way(tmp_path, size=1, dedupe=True)[0]["query"].startswith(word)


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_a_stream_never_mixes_old_and_new_rows(tmp_path, name):
    path = write_rows(tmp_path / name, "old")
    rows = iter(load_dataset(tmp_path, name="full", split="train", streaming=True))
    seen = [next(rows)]
    write_rows(path, "new")
    with pytest.raises(F2LLMError, match="changed while it was in use"):
        seen.extend(rows)
    assert {row["query"][:3] for row in seen} == {"old"}


@pytest.mark.parametrize(
    ("name", "module", "opener"),
    [("a.parquet", parquet, "_opened"), ("a.jsonl", json_lines, "opened")],
)
def test_a_source_cut_short_during_its_last_shard_fails_the_build(
    tmp_path, monkeypatch, name, module, opener
):
    path = write_rows(tmp_path / "in" / name, "old")
    summarize(path, "full", size=1)
    opened = getattr(module, opener)

    def cut_after_opening(*arguments, **settings):
        with opened(*arguments, **settings) as stream:
            os.truncate(path, path.read_bytes().find(b"\n", 3000) + 1)
            yield stream

    monkeypatch.setattr(module, opener, contextlib.contextmanager(cut_after_opening))
    with pytest.raises(F2LLMError, match="changed while it was in use"):
        build("full", source=path, out=tmp_path / "x.jsonl", size=20_000)
    assert not (tmp_path / "x.jsonl").exists()
