"""A config that the source already holds is read as stored."""

import pytest

from f2llm_tevatron import F2LLMError, build, summarize
from tests import data, reference, ways
from tests.hub_client import OURS

PUBLISHED = "zzqsb/f2llm-tevatron-jsonl"


@pytest.fixture
def published(f2llm, tmp_path):
    """The reformat's four files, with faults that a build would have cleaned away."""
    rows = reference.rows(f2llm, "full", neg_k=9)[:40]
    rows[1]["negative_passages"] = rows[1]["positive_passages"] * 2
    rows[2]["query"], rows[3]["negative_passages"], rows[4]["query_id"] = (
        "",
        [],
        rows[0]["query_id"],
    )
    for name in ("", "_680k", "_lenbal6633_680k"):
        data.write_jsonl(tmp_path / "published" / f"f2llm{name}_train.jsonl", rows[20:])
    data.write_jsonl(tmp_path / "published" / "f2llm_lenbalanced_680k_train.jsonl", rows)
    return tmp_path / "published", rows


def test_the_published_rows_come_exactly_and_alone(hub, client, published):
    folder, rows = published
    hub.serve_folder(PUBLISHED, folder)
    calls = [
        {"source": PUBLISHED, "name": "lenbalanced_680k", "streaming": s} for s in (True, False)
    ]
    assert client.load(OURS, *calls) == [rows, rows]
    assert list(hub.served) == ["f2llm_lenbalanced_680k_train.jsonl"]


def test_only_the_options_given_apply(published):
    folder, rows = published
    tuples = ways.built(folder, "lenbalanced", schema="sentence-transformers")
    assert [row["query"] for row in tuples] == [r["query"] for r in rows if r["negative_passages"]]
    few = ways.built(folder, "lenbalanced", size=5)
    assert (len(few), all(row in rows for row in few)) == (5, True)


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_configs_are_never_merged_unasked(f2llm, tmp_path, format):
    build(["full", "680k"], source=f2llm, out=tmp_path, format=format, size=9, neg_k=12)
    assert ways.built(tmp_path, None) == reference.rows(f2llm, "full", size=9, neg_k=12)
    assert (
        summarize(tmp_path, "680k").rows_read
        == summarize(tmp_path, include="*680k*").rows_read
        == 9
    )
    with pytest.raises(F2LLMError, match=r"several configs.*680k, full"):
        ways.built(tmp_path, "lenbalanced")
    with pytest.raises(F2LLMError, match="The source holds: 680k, full"):
        ways.built(tmp_path, "small")


def test_a_pushed_config_reads_back_and_its_recipe_rebuilds(hub, client, f2llm, tmp_path):
    build("full", source=f2llm, out=tmp_path / "a", config_name="mine", holdout=3, metadata=True)
    client.ok("push", tmp_path / "a", "me/data")
    client.ok("build", "mine", source="me/data", out=tmp_path / "b")
    client.ok("build", recipe=tmp_path / "b/manifests/mine.json", out=tmp_path / "c")
    for split in ("train", "validation"):
        assert ways.stock(tmp_path / "c", "mine", split) == ways.stock(
            tmp_path / "a", "mine", split
        )
