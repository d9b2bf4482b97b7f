"""Dataset folders: stock loading, cards, manifests and rebuilding."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from f2llm_pipeline.write import writers
from f2llm_tevatron import F2LLMError, build
from tests import data, reference, ways

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_stock_loading_reads_all_five_configs(configs, tmp_path, format):
    for name, (source, options) in configs.items():
        build(name, source=source, out=tmp_path, format=format, **options)
    for name, (source, options) in configs.items():
        expected = reference.rows(source, name, **options)
        assert ways.stock(tmp_path, name) == expected
        assert ways.stock(tmp_path, name.removesuffix("_680k"), streaming=True) == expected
    assert ways.cli("check", tmp_path).returncode == 0
    if format == "jsonl":
        stems = {f"f2llm_{name}".removesuffix("_full") for name in ways.NAMES[:4]} | {"owl_kd"}
        assert {path.name for path in tmp_path.glob("*.jsonl")} == {
            f"{s}_train.jsonl" for s in stems
        }


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_a_rebuild_replaces_only_its_config(f2llm, tmp_path, format):
    settings = {"source": f2llm, "out": tmp_path, "format": format, "size": 20}
    build("680k", config_name="2024", **settings)
    untouched = ways.contents(tmp_path)
    del untouched["README.md"]
    for seed in (1, 2):
        build("680k", seed=seed, **settings)
        assert ways.stock(tmp_path, "680k") == reference.rows(f2llm, "680k", size=20, seed=seed)
    assert untouched.items() <= ways.contents(tmp_path).items()
    assert ways.stock(tmp_path, "2024") == reference.rows(f2llm, "680k", size=20)
    manifests = [json.loads(path.read_text()) for path in tmp_path.glob("manifests/*")]
    listed = {f["path"] for m in manifests for f in m["loadables"][0]["files"]["train"]}
    assert {name for name in ways.contents(tmp_path) if name.endswith(format)} == listed


def test_output_is_the_same_for_any_worker_count_and_company(f2llm, tmp_path):
    build("680k", source=f2llm, out=tmp_path / "a", size=200, workers=1)
    build(["680k", "full"], source=f2llm, out=tmp_path / "b", size=200, workers=2)
    alone = ways.contents(tmp_path / "a")
    del alone["README.md"]
    assert alone.items() <= ways.contents(tmp_path / "b").items()


def test_shards_and_row_groups_are_bounded(f2llm, tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "SHARD_BYTES", 6000)
    monkeypatch.setattr(writers, "ROW_GROUP_BYTES", 4000)
    build("full", source=f2llm, out=tmp_path)
    shards = list(tmp_path.glob("full/*"))
    assert len(shards) > 12
    assert max(pq.read_metadata(shard).row_group(0).total_byte_size for shard in shards) < 8000
    assert ways.stock(tmp_path, "full") == reference.rows(f2llm, "full")


@pytest.mark.parametrize("out", ["folder", "rows.jsonl"])
def test_repeating_a_build_writes_nothing(f2llm, tmp_path, out):
    def times():
        return {
            name: (tmp_path / name).stat().st_mtime_ns
            for name in ways.contents(tmp_path)
            if "/." not in name
        }

    first, before = build("680k", source=f2llm, out=tmp_path / out, size=9), times()
    assert build("680k", source=f2llm, out=tmp_path / out, size=9) == first
    assert times() == before
    assert [path.name for path in tmp_path.glob("[!.]*")] == [out]


def test_what_the_user_wrote_in_the_card_survives(f2llm, tmp_path):
    build("680k", source=f2llm, out=tmp_path, size=9)
    card = (tmp_path / "README.md").read_text().replace("---\n", "---\nlicense: mit\n", 1)
    card = card.replace("## 680k\n", "## 680k\n\nMy note inside.\n") + "\n## Thanks\nTo Zoë.\n"
    (tmp_path / "README.md").write_bytes(b"\xef\xbb\xbf" + card.replace("\n", "\r\n").encode())
    for size in (11, 12):
        build(["680k", "full"], source=f2llm, out=tmp_path, size=size)
    card = (tmp_path / "README.md").read_text()
    for text in ("license: mit", "My note inside.", "## Thanks\nTo Zoë.", "## 680k"):
        assert card.count(text) == 1
    assert "| train | 12 |" in card
    assert "| train | 9 |" not in card


def test_the_card_informs_and_leaks_nothing(tmp_path):
    source = data.make_f2llm(tmp_path / "secret place", rows=30)
    (source / "paq.parquet").rename(source / "<b>|`x`-->[a](b).parquet")
    reference.load_tokenizer(reference.DEFAULTS["tokenizer"]).save_pretrained(tmp_path / "counter")
    (tmp_path / "eval.txt").write_text("a query")
    local = {"tokenizer": tmp_path / "counter", "decontaminate": [tmp_path / "eval.txt"]}
    build("lenbalanced", source=source, out=tmp_path / "out", size=30, token="hf_secret", **local)

    card = (tmp_path / "out" / "README.md").read_text()
    for fact in ("positive_passages", "| msmarco |", "| 100-299 | 10 |", "dropped, other task"):
        assert fact in card
    assert "codefuse-ai/F2LLM" in card
    assert "build --recipe manifests/lenbalanced_680k.json" in card
    assert "<b>" not in card
    assert "[a](b)" not in card
    for content in ways.contents(tmp_path / "out").values():
        assert b"secret" not in content
        assert str(tmp_path).encode() not in content

    manifest = tmp_path / "out" / "manifests" / "lenbalanced_680k.json"
    with pytest.raises(F2LLMError, match="--tokenizer"):
        build(recipe=manifest, source=source, out=tmp_path / "again")
    build(recipe=manifest, source=source, out=tmp_path / "again", **local)
    assert ways.contents(tmp_path / "again") == ways.contents(tmp_path / "out")


def test_a_recipe_rebuilds_the_same_rows_or_refuses(owl, tmp_path):
    options = {"size": 20, "seed": 5, "shuffle": True, "include": ["go"], "schema": "pylate"}
    build("owl_kd", source=owl, out=tmp_path / "a", config_name="mine", **options)
    manifest, copy = tmp_path / "a/manifests/mine.json", shutil.copytree(owl, tmp_path / "copy")
    assert ways.cli("build", recipe=manifest, source=copy, out=tmp_path / "b").returncode == 0
    assert ways.stock(tmp_path / "b", "mine") == ways.stock(tmp_path / "a", "mine")

    assert "--source" in ways.cli("build", recipe=manifest, out=tmp_path / "c").stderr
    data.make_owl(copy, seed=1)
    with pytest.raises(F2LLMError, match="not the rows that the manifest records"):
        build(recipe=manifest, source=copy, out=tmp_path / "c")
    assert ways.contents(tmp_path / "c") == {}


def test_check_finds_damage_and_a_build_mends_it(f2llm, tmp_path):
    build("full", source=f2llm, out=tmp_path, shuffle=True)
    whole = ways.contents(tmp_path)
    first, second, *_ = sorted(tmp_path.glob("full/*"))
    first.write_bytes(first.read_bytes()[::-1])
    second.unlink()
    outcome = ways.cli("check", tmp_path)
    assert outcome.returncode == 1
    assert f"{first.name} has other content" in outcome.stdout
    assert f"{second.name} is missing" in outcome.stdout
    build("full", source=f2llm, out=tmp_path, shuffle=True)
    assert ways.contents(tmp_path) == whole


def test_files_that_we_did_not_write_are_never_touched(f2llm, tmp_path):
    (tmp_path / "full").mkdir()
    theirs = {"f2llm_train.jsonl": b"theirs", "full/notes.parquet": b"theirs"}
    for name, content in theirs.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(F2LLMError, match=r"f2llm_train\.jsonl is in the way"):
        build("full", source=f2llm, out=tmp_path, format="jsonl")
    for seed in (1, 2):
        build("full", source=f2llm, out=tmp_path, seed=seed)
    assert theirs.items() <= ways.contents(tmp_path).items()

    manifest = tmp_path / "manifests" / "full.json"
    manifest.write_text(manifest.read_text().replace('"path": "full/', '"path": "../'))
    with pytest.raises(F2LLMError, match="leads out of the folder"):
        build("full", source=f2llm, out=tmp_path)


def test_formats_and_names_that_stock_loading_would_confuse_are_refused(f2llm, tmp_path):
    build("full", source=f2llm, out=tmp_path, schema="tevatron-ids")
    with pytest.raises(F2LLMError, match="holds full as parquet"):
        build("680k", source=f2llm, out=tmp_path, size=9, format="jsonl")
    with pytest.raises(F2LLMError, match="belongs to the config full"):
        build("full", source=f2llm, out=tmp_path, config_name="full_corpus")


@pytest.mark.parametrize("version", ["format-1", "format-2"])
def test_a_stored_folder_still_opens_and_rebuilds(tmp_path, version):
    folder = shutil.copytree(STORED / version, tmp_path / "stored")
    assert ways.cli("check", folder).returncode == 0
    source = data.make_owl(tmp_path / "source")
    build(recipe=folder / "manifests" / "owl_kd.json", source=source, out=tmp_path / "again")
    expected = reference.rows(source, "owl_kd", size=3, neg_k=2, exclude="python")
    assert ways.stock(folder, "owl_kd") == ways.stock(tmp_path / "again", "owl_kd") == expected


def test_a_stored_validation_split_that_the_one_seed_drew_is_rebuilt(f2llm, tmp_path):
    stored = STORED / "format-1-holdout"
    build(recipe=stored / "manifests" / "680k.json", source=f2llm, out=tmp_path)
    for split in ("train", "validation"):
        assert ways.stock(tmp_path, "680k", split) == ways.stock(stored, "680k", split)


def test_a_manifest_from_a_later_release_is_refused_and_left_alone(f2llm, tmp_path):
    build("full", source=f2llm, out=tmp_path)
    (path := tmp_path / "manifests" / "full.json").write_text('{"format_version": 99}')
    before = ways.everything(tmp_path)
    for outcome in (
        ways.cli("check", tmp_path),
        ways.cli("build", "full", source=f2llm, out=tmp_path, force=True),
        ways.cli("build", recipe=path, source=f2llm, out=tmp_path / "again"),
    ):
        assert "from a later release. Upgrade" in outcome.stderr
    assert ways.everything(tmp_path) == before


def test_small_shards_are_merged_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "SHARD_BYTES", 100_000)
    for number in range(120):
        data.write(tmp_path / "in" / f"s{number:03}x.parquet", [data.f2llm_row(f"q{number}")])
    build(source=tmp_path / "in", out=tmp_path / "out")
    assert 20 <= len(list(tmp_path.glob("out/full/*"))) <= 40
    assert ways.stock(tmp_path / "out", "full") == reference.rows(tmp_path / "in", "full")
