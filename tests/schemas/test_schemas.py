import csv
import hashlib

import pytest

from f2llm_pipeline.storage.manifest import read_manifests
from f2llm_pipeline.write import sorting as spill
from f2llm_tevatron import F2LLMError, build
from tests import data, reference, ways


@pytest.mark.parametrize(
    ("name", "schema"),
    [
        ("680k", "sentence-transformers"),
        ("680k", "flagembedding"),
        ("owl_kd", "sentence-transformers"),
        ("owl_kd", "flagembedding"),
        ("owl_kd", "pylate"),
        ("owl_kd", "labeled-list"),
    ],
)
def test_each_schema_is_a_view_of_the_same_rows(configs, name, schema):
    source, options = configs[name]
    prompt = "" if name == "680k" else None
    expected = [
        reference.in_schema(r, schema, 5, prompt)
        for r in reference.rows(source, name, neg_k=5, **options)
    ]
    for way in (ways.built, ways.prepared, ways.streamed):
        rows = way(source, name, schema=schema, neg_k=5, **options)
        assert rows == expected
        assert list(rows[0]) == list(expected[0])


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_ids_come_with_a_corpus_that_has_each_passage_once(f2llm, tmp_path, monkeypatch, format):
    monkeypatch.setattr(spill, "_BUCKET_BYTES", 20_000)
    build("full", source=f2llm, out=tmp_path, schema="tevatron-ids", holdout=9, format=format)
    splits, _ = reference.build(f2llm, "full", holdout=9)
    for split, rows in splits.items():
        expected = [reference.in_schema(row, "tevatron-ids") for row in rows]
        assert ways.stock(tmp_path, "full", split) == expected
    rows = splits["train"] + splits["validation"]
    used = {
        (p["docid"], p["text"])
        for r in rows
        for p in r["positive_passages"] + r["negative_passages"]
    }
    assert sorted(tuple(row.values()) for row in ways.stock(tmp_path, "full_corpus")) == sorted(
        used
    )


def test_a_docid_with_two_texts_cannot_make_a_corpus(tmp_path):
    sides = {f"{side}_passages": [{"docid": 1, "text": side}] for side in ("positive", "negative")}
    source = data.write_jsonl(tmp_path / "a.jsonl", [{"query": "q", **sides}])
    with pytest.raises(F2LLMError, match="docid '1' has two texts"):
        build("full", source=source, out=tmp_path / "out", schema="tevatron-ids")


@pytest.mark.parametrize("shuffle", [False, True])
def test_flagembedding_gets_a_file_a_source(f2llm, tmp_path, shuffle):
    build("full", source=f2llm, out=tmp_path, schema="flagembedding", shuffle=shuffle)
    expected = {}
    for row in reference.rows(f2llm, "full", metadata=True, shuffle=shuffle):
        name = row["source"].replace(" ", "-20").replace("#", "-23")
        path = f"full-no_in_batch_neg/{name}.no_in_batch_neg.jsonl"
        path = f"full/{name}.jsonl" if row["task_type"] == "retrieval" else path
        expected.setdefault(tmp_path / path, []).append(
            reference.in_schema(row, "flagembedding", prompt="")
        )
    assert {path: data.read_jsonl(path) for path in tmp_path.rglob("*.jsonl")} == expected
    assert len(ways.stock(tmp_path, "full")) == sum(map(len, expected.values()))


def test_stripping_changes_lengths_and_so_the_bins(f2llm):
    options = {"size": 30, "length_edges": [20, 150], "instruction": "strip"}
    rows = ways.built(f2llm, "lenbalanced", **options)
    assert rows == reference.rows(f2llm, "lenbalanced_680k", **options)
    assert "Instruct:" not in str(rows)


def test_shuffled_output_has_one_order_and_equal_shards(f2llm, tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "_BUCKET_BYTES", 20_000)
    monkeypatch.setattr(spill, "_RUN_BYTES", 1)
    expected = reference.rows(f2llm, "full", shuffle=True)
    build("full", source=f2llm, out=tmp_path, shuffle=True)
    assert ways.stock(tmp_path, "full", streaming=True) == expected
    assert ways.built(f2llm, shuffle=True) == expected
    assert ways.prepared(f2llm, shuffle=True, num_proc=2) == expected
    sizes = [file.rows for file in read_manifests(tmp_path)["full"].files]
    assert len(sizes) % 16 == 0
    assert max(sizes) - min(sizes) <= 1


@pytest.mark.parametrize("through_our_rows", [False, True])
def test_one_text_under_two_titles_gets_two_ids(tmp_path, through_our_rows):
    def row(title):
        positive = {"title": title, "text": "same"}
        return {"query": "q", "positive_passages": [positive], "negative_passages": [{"text": "n"}]}

    source = data.write_jsonl(tmp_path / "a.jsonl", [row("One"), row("Two"), row("")])
    if through_our_rows:
        source = data.write_jsonl(tmp_path / "b.jsonl", ways.built(source))
    build("full", source=source, out=tmp_path / "out", schema="tevatron-ids")
    corpus = {row["docid"]: row["text"] for row in ways.stock(tmp_path / "out", "full_corpus")}
    rows = ways.stock(tmp_path / "out", "full")
    assert [corpus[r["positive_document_ids"][0]] for r in rows] == ["One same", "Two same", "same"]
    assert all(hashlib.md5(text.encode()).hexdigest() == docid for docid, text in corpus.items())


@pytest.mark.parametrize(
    ("files", "options", "prompts"),
    [
        ([{}], {}, [None]),
        ([{"prompt": "Find: "}, {}], {}, ["Find: ", ""]),
        ([{}, {"query": data.SEARCH + "q"}], {}, ["", ""]),
        (
            [{"prompt": "Find: "}, {"query": data.SEARCH + "q"}],
            {"instruction": "strip"},
            [None] * 2,
        ),
    ],
)
def test_a_prompt_is_written_for_all_rows_or_none(tmp_path, files, options, prompts):
    for number, changes in enumerate(files):
        row = {"query": "q", "pos": ["p"], "neg": ["n"], **changes}
        data.write_jsonl(tmp_path / f"file{'ab'[number]}.jsonl", [row])
    for way in (ways.built, ways.streamed):
        rows = way(tmp_path, schema="flagembedding", **options)
        assert [row.get("prompt") for row in rows] == prompts


def labelled_pairs(rows):
    lists = (reference.in_schema(row, "labeled-list") for row in rows)
    return [
        {"query": each["query"], "passage": passage, "label": label}
        for each in lists
        for passage, label in zip(each["passages"], each["labels"], strict=True)
    ]


def test_labeled_pairs_have_a_line_a_passage_and_shuffle_apart(f2llm):
    expected = labelled_pairs(reference.rows(f2llm, "full"))
    for way in (ways.built, ways.prepared, ways.streamed):
        assert way(f2llm, schema="labeled-pair") == expected
    shuffled = ways.built(f2llm, schema="labeled-pair", shuffle=True)
    assert shuffled == ways.prepared(f2llm, schema="labeled-pair", shuffle=True)
    assert sorted(map(str, shuffled)) == sorted(map(str, expected))
    assert len({row["query"] for row in shuffled[:20]}) > 15


def test_a_beir_folder_holds_the_same_pairs(f2llm, tmp_path):
    for seed in (1, 2):
        build("680k", source=f2llm, out=tmp_path, schema="beir", size=40, holdout=9, seed=seed)
    queries, corpus = (
        {row["_id"]: row["text"] for row in data.read_jsonl(tmp_path / "680k" / f"{table}.jsonl")}
        for table in ("queries", "corpus")
    )
    for split, rows in reference.build(f2llm, "680k", size=40, holdout=9, seed=2)[0].items():
        with (tmp_path / "680k" / "qrels" / f"{split}.tsv").open() as file:
            _, *judgments = csv.reader(file, delimiter="\t")
        found = [
            {"query": queries[q], "passage": corpus[d], "label": int(s)} for q, d, s in judgments
        ]
        assert found == labelled_pairs(rows)
        assert [
            [*map(str, row.values())] for row in ways.stock(tmp_path, "680k", split)
        ] == judgments
    assert len(ways.stock(tmp_path, "680k_corpus")) == len(corpus)
    assert ways.cli("check", tmp_path).returncode == 0
    expected = reference.rows(f2llm, "680k", size=40, holdout=9, seed=2)
    assert ways.built(tmp_path / "680k", neg_k="all") == expected
    assert ways.streamed(tmp_path, "680k", schema="tevatron") == expected
