"""Several sources as one, a split for each source, and replicates that share a validation split."""

import shutil

import datasets
import pytest

from f2llm_tevatron import F2LLMError, build, check, inspect, load_dataset, retrieval_set, summarize
from tests import data, reference, ways
from tests.hub_client import F2LLM, OWL


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("full", {"metadata": True}),
        ("owl_kd", {}),
        ("lenbalanced_680k", {"size": 40, "max_per_source": 50, "dedupe": True}),
    ],
)
def test_a_mix_is_the_same_every_way_in(f2llm, owl, name, options):
    mix = {"owl": owl, "f2llm": f2llm}
    expected = reference.rows(mix, name, **options)
    for way in (ways.built, ways.prepared, ways.streamed):
        assert way(mix, name, **options) == expected
    assert inspect(mix, name, progress=False, **options).rows_kept == len(expected)


def test_scores_are_written_if_all_sources_have_them(owl):
    mix = {"a": owl, "b": owl}
    assert ways.built(mix, "owl_kd") == reference.rows(mix, "owl_kd")


def test_equal_file_names_draw_independently(f2llm):
    rows = ways.built({"a": f2llm, "b": f2llm}, size=200, source_weights={"a": 1, "b": 1})
    a, b = ({r["query_id"][2:] for r in rows if r["query_id"][0] == label} for label in "ab")
    assert len(a) == len(b) == 100
    assert len(a & b) < 40  # about 19 by chance


def test_any_worker_count_writes_the_same_files(f2llm, owl, tmp_path):
    options = {"size": 60, "source_weights": {"f": 7, "o": 3}, "length_edges": [20], "holdout": 5}
    for workers in (1, 2):
        out = tmp_path / str(workers)
        build(source={"f": f2llm, "o": owl}, out=out, workers=workers, by_source=True, **options)
    assert ways.contents(tmp_path / "1") == ways.contents(tmp_path / "2")


def test_labels_on_the_command_line_and_of_a_list(f2llm, owl, tmp_path):
    one, other = shutil.copytree(f2llm, tmp_path / "k=v"), shutil.copytree(owl, tmp_path / "owl")
    out, weights = tmp_path / "x.jsonl", ["f2=7", "owl=3"]
    sources = ("--source", f"f2={one}", "--source", other)
    assert "from f2" in ways.cli("build", *sources, out=out, size=10, source_weights=weights).stdout
    assert [row["query_id"].split(":")[0] for row in data.read_jsonl(out)] == ["f2"] * 7 + [
        "owl"
    ] * 3
    assert ways.built([one, other]) == reference.rows({"k_v": one, "owl": other}, "full")
    assert ways.built([one]) == ways.built({"any": one}) == reference.rows(one, "full")


def test_own_ids_get_the_label_and_pass_check(tmp_path):
    def rows(text):
        sides = {
            f"{s}_passages": [{"docid": s, "text": text + s}] for s in ("positive", "negative")
        }
        return datasets.Dataset.from_list([{"query_id": "1", "query": text, **sides}])

    found = ways.built({"a": rows("x"), "b": rows("y")})
    ids = [(row["query_id"], row["positive_passages"][0]["docid"]) for row in found]
    assert ids == [("a:1", "a:positive"), ("b:1", "b:positive")]
    assert not check(data.write_jsonl(tmp_path / "rows.jsonl", found)).problems


def test_reading_options_apply_where_they_name_something(f2llm, owl, tmp_path):
    own = data.write_jsonl(
        tmp_path / "own.jsonl", [{"Frage": "q", "positive": "p", "negative": "n"}]
    )
    summary = summarize(
        {"f": f2llm, "o": owl, "own": own},
        include=["paq", "f/imdb", "o", "own"],
        exclude="python",
        columns={"query": "Frage"},
        task_types={"own": "clustering"},
    )
    assert summary.task_types == {
        "f/imdb": "classification",
        "f/paq": "retrieval",
        "o/go": "retrieval",
        "own/own": "clustering",
    }
    assert (summary.columns["own/query"], summary.columns["f/query"]) == (["Frage"], ["query"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": "nq"}, "a: exclude: 'nq' matches nothing.* b: exclude"),
        ({"exclude": "b/paq"}, "b: exclude: 'paq' matches nothing"),
        ({"include": "paq"}, "leave nothing of b. Add b to include"),
        ({"exclude": "a"}, "leave nothing of a"),
        ({"columns": {"query": "x"}}, "which no file has"),
        ({"schema": "pylate"}, "a: .*needs teacher scores"),
        ({"score_scale": 2, "nv_threshold": 0.9}, "a: score_scale=2.0 needs teacher scores"),
        ({"revision": "main"}, "ID@REVISION"),
    ],
)
def test_bad_options_on_a_mix(f2llm, owl, options, message):
    with pytest.raises(F2LLMError, match=message):
        load_dataset({"a": f2llm, "b": owl}, **options)


def test_bad_mixes(f2llm):
    for mix, name, message in (
        ([f2llm, f2llm], "full", "cannot label two sources"),
        ({"a/b": f2llm, "c": f2llm}, "full", "cannot label a source"),
        ([{"query": "q"}], "full", "make them a Dataset"),
        ([], "full", "at least one"),
        ({"a": f2llm, "b": f2llm}, "owl_kd", "needs teacher scores"),
    ):
        with pytest.raises(F2LLMError, match=message):
            load_dataset(mix, name)


def test_a_stored_config_mixes_without_its_validation_rows(f2llm, owl, tmp_path):
    build("680k", source=f2llm, out=tmp_path, size=9, holdout=4)
    found = load_dataset({"a": tmp_path, "b": owl})
    own = [row["query"] for row in found["train"] if row["query_id"].startswith("a:")]
    assert own == [row["query"] for row in ways.stock(tmp_path, "680k")]
    assert len(found["validation"]) == 4


def test_a_mix_rebuilds_from_its_manifest_at_the_recorded_commit(hub, client, owl, tmp_path):
    out, again = tmp_path / "out", tmp_path / "again"
    sources = ("--source", F2LLM, "--source", f"code={OWL}", "--source", f"own={owl}")
    client.ok("build", "680k", *sources, out=out, size=30, source_weights="like:lenbal6633")
    assert "--source own=SOURCE" in (out / "README.md").read_text()
    manifest = out / "manifests" / "680k.json"
    assert str(owl) not in manifest.read_text()
    hub.put(F2LLM, "more.parquet", b"a later commit")
    assert "--source own=PATH" in client.cli("build", recipe=manifest, out=again).stderr
    client.ok("build", recipe=manifest, out=again, source=f"own={owl}")
    assert ways.stock(again, "680k") == ways.stock(out, "680k")


def test_replicates_share_the_whole_validation_split(f2llm):
    options = {"size": 30, "holdout": 12, "max_per_source": 40}
    splits = [load_dataset(f2llm, "680k", seed=seed, **options) for seed in (1, 2)]
    assert splits[0]["validation"].to_list() == splits[1]["validation"].to_list()
    assert splits[0]["train"].to_list() != splits[1]["train"].to_list()
    other = load_dataset(f2llm, "680k", seed=1, holdout_seed=5, **options)
    expected, _ = reference.build(f2llm, "680k", seed=1, holdout_seed=5, **options)
    assert {split: rows.to_list() for split, rows in other.items()} == expected
    assert expected["validation"] != splits[0]["validation"].to_list()


@pytest.mark.parametrize(("format", "shuffle"), [("parquet", False), ("jsonl", True)])
def test_by_source_gives_the_same_rows_in_a_split_each(f2llm, owl, tmp_path, format, shuffle):
    mix, options = {"f": f2llm, "o": owl}, {"holdout": 5, "shuffle": shuffle}
    splits, _ = reference.build(mix, "full", metadata=True, **options)
    expected = {}
    for split, rows in splits.items():
        for row in rows:
            name = row.pop("source").replace("/", ".").replace("own C#+", "own_C__")
            del row["task_type"]
            expected.setdefault(name if split == "train" else split, []).append(row)
    summary = build(source=mix, out=tmp_path, format=format, by_source=True, **options)["full"]
    assert summary.task_types.keys() == expected.keys() - {"validation"}
    assert [summary.task_types[f"f.{n}"] for n in ("paq", "imdb", "own_C__")] == [
        "retrieval",
        "classification",
        "classification",  # it has rows of all three types
    ]
    for loaded in (
        datasets.load_dataset(str(tmp_path), "full"),
        load_dataset(tmp_path),
        load_dataset(mix, by_source=True, **options),
        load_dataset(mix, by_source=True, streaming=not shuffle, **options),
    ):
        assert {split: list(rows) for split, rows in loaded.items()} == expected
    assert summarize(tmp_path).task_types == summary.task_types


def test_any_source_name_makes_a_split(tmp_path):
    names = ["all", "validation", "a b", "a_b", "A-B", "../x", "東京", "train"]
    rows = [data.f2llm_row(name) | {"source": name} for name in names]
    source = data.write_jsonl(tmp_path / "rows.jsonl", rows)
    build(source=source, out=tmp_path / "out", by_source=True, format="jsonl")
    found = datasets.load_dataset(str(tmp_path / "out"), "full")
    assert sorted(split["query"][0] for split in found.values()) == sorted(names)
    assert (found["a_b"]["query"][0], "validation" in found) == ("a_b", False)


def test_a_retrieval_set_counts_equal_texts_as_one():
    def row(key, query, positive, negative):
        sides = {"positive_passages": positive, "negative_passages": negative}
        passages = {
            k: [dict(zip(("docid", "title", "text"), v, strict=True))] for k, v in sides.items()
        }
        return {"query_id": key, "query": query, **passages}

    rows = [
        row("1", "q", ("a", "T", "x"), ("b", "", "y")),
        row("2", "q", ("c", "", "y"), ("a", "", "z")),
        row("3", "r", ("d", "", "T x"), ("b", "", "y")),
    ]
    assert retrieval_set(rows) == {
        "queries": {"1": "q", "3": "r"},
        "corpus": {"a": "T x", "b": "y", "a:2": "z"},
        "relevant_docs": {"1": {"a", "b"}, "3": {"a"}},
    }
    for wrong, message in (
        ([{"query": "q"}], "Tevatron rows"),
        ({"train": rows}, "one split"),
        ([], "no rows"),
    ):
        with pytest.raises(F2LLMError, match=message):
            retrieval_set(wrong)
