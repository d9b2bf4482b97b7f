"""Decontamination and clean splits. `test_rows` compares all four filters with the reference."""

import gzip

import pytest

from f2llm_pipeline.plan import filters, ledger
from f2llm_tevatron import F2LLMError, load_dataset, summarize
from tests import data, reference, ways

QUERIES = ['"Who"  wrote it?', "what is a café", "left alone", "a dozen"]
FILES = {
    "queries.jsonl": '{"text": "\\"who\\" wrote it ?"}\n\n{"text": "WHAT is a cafe\u0301"}',
    "plain.txt": '\ufeff"who" wrote it?\r\n\r\nInstruct:less\r\nWhat is a Café\r\n',
    "ids.tsv": '12\t"who" wrote it?\n13\twhat is a café\n',
    "tabs.txt": '12\t"who" wrote it?\n13\twhat is a café\n',
    "quoted.tsv": 'id\tQuery\tanswer\n12\t"""who"" wrote it?"\t12\n13\t"what is\na café"\tx\n',
    "id last.tsv": '"who" wrote it?\t12\nwhat is a café\t13\n',
    "any.csv": 'Nr;Frage\n1;Who wrote it\n2;"What is\na café?"\n',
    "array.json": '[{"topic": {"title": "who wrote it"}, "more": ["what is a café"]}]',
    "spaced ids": "q1 who wrote it\n2. what is a café",
    "zipped.tsv.gz": '12\t"who" wrote it?\n13\twhat is a café\n',
}


@pytest.fixture
def source(tmp_path):
    return data.write(tmp_path / "a.parquet", [data.f2llm_row(data.SEARCH + q) for q in QUERIES])


@pytest.mark.parametrize("name", FILES)
def test_evaluation_queries_are_dropped(source, tmp_path, name):
    content = FILES[name].encode()
    (path := tmp_path / name).write_bytes(gzip.compress(content) if ".gz" in name else content)
    rows = ways.built(source, decontaminate=[path], instruction="strip")
    assert [row["query"] for row in rows] == QUERIES[2:]
    assert summarize(source, "full", decontaminate=path).dropped == {"contaminated": 2}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"text": "q"}\n{oops\n', "line 2"),
        ("a.txt", "who".encode("utf-16"), "not UTF-8"),
        ("a.txt", "who".encode("utf-16-le"), "not UTF-8"),
        ("a.txt", b"\n", "empty"),
        ("a.xlsx", b"PK", "format is not read"),
    ],
)
def test_unclear_evaluation_files_are_refused(source, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(F2LLMError, match=message):
        ways.built(source, decontaminate=[tmp_path / name])


def test_each_file_reports_its_matches_even_if_none(source, tmp_path):
    files = [
        data.write(tmp_path / "e" / f"{n}.parquet", [{"x": q}])
        for n, q in enumerate(("Left alone.", "no"))
    ]
    assert summarize(source, decontaminate=files).evaluation_files == {
        "0.parquet": {"queries": 1, "matches": 1},
        "1.parquet": {"queries": 1, "matches": 0},
    }


def test_an_edited_evaluation_file_is_noticed(source, tmp_path):
    for query in QUERIES[:2]:
        (tmp_path / "q.txt").write_text(query)
        kept = [row["query"] for row in ways.prepared(source, decontaminate=tmp_path / "q.txt")]
        assert kept == [data.SEARCH + other for other in QUERIES if other != query]


def test_all_filters_together_in_many_passes(f2llm, tmp_path, monkeypatch):
    monkeypatch.setattr(filters, "_DIGESTS_A_PASS", 50)
    monkeypatch.setattr(ledger, "_BLOCK_ROWS", 7)
    queries = [row["query"] for row in reference.rows(f2llm, "full")[::9]]
    evaluation = data.write_jsonl(tmp_path / "q.jsonl", [{"text": query} for query in queries])
    options = {"size": 30, "dedupe": True, "holdout": 40, "max_per_source": 90}
    splits, dropped = reference.build(
        f2llm, "lenbalanced_680k", evaluation_queries=queries, **options
    )
    assert {"contaminated", "duplicate", "over_source_cap", "shares_validation_query"} <= set(
        dropped
    )

    loaded = load_dataset(f2llm, "lenbalanced", streaming=True, decontaminate=evaluation, **options)
    assert {split: list(rows) for split, rows in loaded.items()} == splits
    assert summarize(f2llm, "lenbalanced", decontaminate=evaluation, **options).dropped == dropped
    train, validation = ({row["query"] for row in splits[s]} for s in ("train", "validation"))
    assert (len(splits["train"]), len(splits["validation"]), train & validation) == (30, 40, set())
