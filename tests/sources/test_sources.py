"""Each layout, and what the names of files mean."""

import json
import math
import os

import numpy as np
import pyarrow as pa
import pytest

from f2llm_pipeline.base.hashing import id_hash
from f2llm_pipeline.sources import text_store
from f2llm_tevatron import build, summarize
from tests import data, reference, ways


def test_symlinks_empty_files_and_clutter(f2llm, tmp_path):
    for path in f2llm.iterdir():
        (tmp_path / path.name).symlink_to(path)
    (tmp_path / "loop").symlink_to(tmp_path)
    data.write(tmp_path / "empty.parquet", pa.table({"query": pa.array([], pa.string())}))
    for clutter in ("README.md", "stats.json", "._paq.parquet", "nothing.jsonl"):
        (tmp_path / clutter).touch()
    data.write(tmp_path / ".cache" / "old.parquet", [data.f2llm_row("hidden")])
    assert ways.built(tmp_path) == reference.rows(f2llm, "full")


def test_names_pick_sources_files_and_languages(f2llm, owl):
    assert summarize(f2llm, "full", include="paq").rows_read == 200
    assert summarize(f2llm, "full", include="paq.parquet").rows_read == 100
    assert summarize(f2llm, "full", include=["own C#+", "*77"]).rows_read == 200
    assert ways.built(f2llm, exclude="imdb") == reference.rows(f2llm, "full", exclude=["imdb"])
    assert ways.built(owl, "owl_kd", include="python") == reference.rows(
        owl, "owl_kd", exclude="go"
    )


def passages(row, key="text"):
    return [
        [passage[key] for passage in row[f"{side}_passages"]] for side in ("positive", "negative")
    ]


@pytest.mark.parametrize(
    ("paths", "text_columns", "listed"),
    [
        (
            (
                "queries/nq-00000-of-00001",
                "documents/nq-00000-of-00001",
                "scores/nq-00000-of-00001",
            ),
            ("query", "document"),
            list,
        ),
        (
            (
                "queries/train-00000-of-00001",
                "documents/train-00000-of-00001",
                "train/train-00000-of-00001",
            ),
            ("text", "text"),
            str,
        ),
        (("queries", "documents", "train"), ("text", "text"), json.dumps),
    ],
)
@pytest.mark.parametrize("suffix", [".parquet", ".jsonl"])
def test_lighton_and_pylate_tables(tmp_path, paths, text_columns, listed, suffix):
    tables = (
        [{"query_id": 7, text_columns[0]: "query"}],
        [{"document_id": n, text_columns[1]: f"text {n}"} for n in (3, 1, 2, 0)],
        [
            {
                "query_id": 7,
                "document_ids": listed([2, 0, 1, 3]),
                "scores": listed([4.0, 5.0, -1.0, 0.5]),
            }
        ],
    )
    write = data.write if suffix == ".parquet" else data.write_jsonl
    for path, rows in zip(paths, tables, strict=True):
        write(tmp_path / (path + suffix), rows)
    (row,) = ways.built(tmp_path, "owl_kd")
    assert list(row) == ["query_id", "query", "positive_passages", "negative_passages"]
    assert (row["query_id"], passages(row)) == ("7", [["text 2"], ["text 1", "text 3"]])
    assert passages(row, "score") == [[4.0], [-1.0, 0.5]]


def test_float32_scores(tmp_path):
    data.write_owl(tmp_path, "go", {"q": "query"}, {"a": "x", "b": "y"}, [])
    scores = pa.array([[0.75, 0.25]], pa.large_list(pa.float32()))
    table = pa.table({"query_id": ["q"], "document_ids": [["a", "b"]], "scores": scores})
    data.write(next(tmp_path.glob("scores_go/*")), table)
    assert passages(ways.built(tmp_path, "owl_kd")[0], "score") == [[0.75], [0.25]]


@pytest.mark.parametrize("write", [data.write, data.write_jsonl])
def test_tevatron_rows_keep_ids_titles_and_all_positives(tmp_path, write):
    def passage(docid, title, text):
        return {"docid": docid, "title": title, "text": text}

    positives = [passage("p1", "Title", "one"), passage("p2", "", "two")]
    given = {
        "query_id": "own",
        "query": "q",
        "positive_passages": [*positives, passage("p3", "", " ")],
        "negative_passages": [
            passage("n1", "", "two"),
            passage("n2", None, "a"),
            passage(None, "T", "a "),
        ],
    }
    path = write(tmp_path / ("a.parquet" if write is data.write else "a.jsonl"), [given])
    negatives = [passage("n2", "", "a"), passage("99020cb24bd13238d907c65cc2b57c03", "T", "a ")]
    expected = {**given, "positive_passages": positives, "negative_passages": negatives}
    assert ways.built(path) == [expected]
    for schema in ("sentence-transformers", "flagembedding"):
        assert ways.built(path, schema=schema) == [reference.in_schema(expected, schema)]


@pytest.mark.parametrize(
    ("row", "negatives"),
    [
        ({"anchor": "q", "positive": "p", "negative": "n"}, ["n"]),
        ({"query": "q", "positive": "p", "negative_10": "b", "negative_2": "a"}, ["a", "b"]),
        ({"query": "q", "pos": ["p"], "neg": ["a", "", "a", "b"], "pos_scores": None}, ["a", "b"]),
    ],
)
def test_tuples_and_flagembedding_rows(tmp_path, row, negatives):
    for path in (
        data.write(tmp_path / "a.parquet", [row]),
        data.write_jsonl(tmp_path / "a.json", [row]),
    ):
        (built,) = ways.built(path)
        assert (built["query_id"], built["query"], passages(built)) == (
            "0",
            "q",
            [["p"], negatives],
        )
        assert list(built["positive_passages"][0]) == ["docid", "title", "text"]


def test_the_threshold_is_set_by_the_weakest_positive(tmp_path):
    row = {"query": "q", "pos": ["p", "r", "s"], "neg": ["a", "b", "s"]}
    row |= {"pos_scores": [9, 4, math.nan], "neg_scores": [5, 1, 0]}
    (built,) = ways.built(data.write_jsonl(tmp_path / "a.jsonl", [row]), nv_threshold=0.9)
    assert passages(built) == [["p", "r"], ["b"]]


@pytest.mark.parametrize("name", ["full", "owl_kd"])
@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_our_output_reads_back_as_the_same_rows(configs, tmp_path, name, format):
    source = configs[name][0]
    build(name, source=source, out=tmp_path, format=format, metadata=True)
    assert ways.built(tmp_path, name, metadata=True) == reference.rows(source, name, metadata=True)


@pytest.mark.parametrize("schema", ["sentence-transformers", "flagembedding"])
def test_scored_output_for_other_trainers_reads_back(owl, tmp_path, schema):
    build("owl_kd", source=owl, out=tmp_path / "a.jsonl", schema=schema)
    again = ways.built(tmp_path / "a.jsonl", "owl_kd")
    for row, original in zip(again, reference.rows(owl, "owl_kd"), strict=True):
        assert row["negative_passages"] == original["negative_passages"]


def test_a_key_that_first_appears_late_is_read(tmp_path):
    rows = [data.f2llm_row("q")] * 300 + [data.f2llm_row("q", "p", ["a", "b"])]
    assert passages(ways.built(data.write_jsonl(tmp_path / "a.jsonl", rows))[-1])[1] == ["a", "b"]


@pytest.mark.parametrize("schema", ["tevatron", "sentence-transformers", "pylate", "flagembedding"])
def test_real_flagembedding_data(real, schema):
    path = real / "flagembedding" / "msmarco.jsonl"
    rows = ways.built(path, "owl_kd", nv_threshold=0.97)
    for row in rows:
        given = data.read_jsonl(path)[int(row["query_id"])]
        passing = [
            score for score in given["neg_scores"] if score < 0.97 * min(given["pos_scores"])
        ]
        assert sorted(passages(row, "score")[1]) == sorted(passing)[-7:]
    prompt = {key: given[key] for key in ("prompt", "type")} if schema == "flagembedding" else {}
    expected = [reference.in_schema(row, schema) | prompt for row in rows]
    assert ways.built(path, "owl_kd", nv_threshold=0.97, schema=schema) == expected


def test_minus_one_is_no_score_in_tevatron_rows_that_name_a_language(tmp_path):
    def row(*scores):
        positive, *negatives = ({"text": f"t{n}", "score": s} for n, s in enumerate(scores))
        return {"query": "q", "positive_passages": [positive], "negative_passages": negatives}

    rows = [row(0.9, -1.0, 0.5), row(-1.0, -2.0)]
    owl = data.write_jsonl(tmp_path / "owl.jsonl", [{**r, "language": "go"} for r in rows])
    build("full", source=owl, out=(out := tmp_path / "out.jsonl"))
    assert [passages(r, "score") for r in data.read_jsonl(out)] == [[[0.9], [0.5]]]
    assert ways.cli("check", out).returncode == 0
    logits = ways.built(data.write_jsonl(tmp_path / "logits.jsonl", rows))
    assert [passages(r, "score") for r in logits] == [[[0.9], [-1.0, 0.5]], [[-1.0], [-2.0]]]


@pytest.mark.parametrize("start", ["train", "test", "part", "7"])
def test_long_runs_of_digits_in_a_name_are_harmless(tmp_path, start):
    name = f"{start}_{'20240101120000_' * 12}v2"
    data.write(tmp_path / f"{name}.parquet", [data.f2llm_row("q")])
    assert summarize(tmp_path, "full", include=name).rows_kept == 1


def test_names_that_are_not_utf8_or_hold_escapes_are_read_and_shown_safely(tmp_path):
    folder = tmp_path / os.fsdecode(b"donn\xe9es")
    plain = data.write(tmp_path / "a.parquet", [data.f2llm_row("q")])
    folder.mkdir()
    for name in (os.fsdecode(b"caf\xe9"), "\x1b]0;title\x07\x9b"):
        (folder / f"{name}.parquet").write_bytes(plain.read_bytes())
    sources = [row["source"] for row in ways.streamed(folder, metadata=True)]
    assert sources == ["\x1b]0;title\x07\x9b", "caf\\xe9"]
    out = tmp_path / os.fsdecode(b"\x1b[2J\xe9")
    outcomes = [
        ways.process("build", "full", source=folder, out=out, shuffle=True),
        ways.process("inspect", "full", source=folder),
        ways.process("inspect", "full", source=folder, include="nothing"),
        ways.process("check", out, "\x1b[2J"),
    ]
    assert [outcome.returncode for outcome in outcomes] == [0, 0, 1, 2]
    for said in (outcome.stdout + outcome.stderr for outcome in outcomes):
        assert not {"\x1b", "\x07", "\x9b"} & set(said)
        assert "\\x1b" in said


def test_ids_whose_hashes_collide_still_find_their_own_texts(owl, tmp_path, monkeypatch):
    def weak_at_first(ids, salt):
        return id_hash(ids, salt) >> np.uint64(60 if salt < 2 else 0)

    monkeypatch.setattr(text_store, "id_hash", weak_at_first)
    assert ways.built(owl, "owl_kd", cache_dir=tmp_path) == reference.rows(owl, "owl_kd")
    assert {path.read_text() for path in tmp_path.rglob("salt")} == {"2"}
