"""Each fault gives one message that names its cause, in Python and in the CLI."""

import gzip
import re

import pyarrow as pa
import pytest

from f2llm_tevatron import F2LLMError, check
from tests import data, ways
from tests.data import f2llm_row


def truncated(folder):
    path = data.write(folder / "a.parquet", [f2llm_row("q")])
    path.write_bytes(path.read_bytes()[:-30])


def damaged_page(folder):
    path = data.write(folder / "a.parquet", [f2llm_row("q" * 999)])
    path.write_bytes(b"PAR1" + b"\xff" * 40 + path.read_bytes()[44:])


def not_utf8(folder):
    text = pa.array([b"fine", b"\xff"]).view(pa.string())
    data.write(folder / "a.parquet", pa.table(f2llm_row(text, ["p"] * 2, [["n"] * 2])))


def raw(name, content):
    return lambda folder: (folder / name).write_bytes(content)


def parquet(**files):
    return lambda folder: [data.write(folder / f"{k}.parquet", [v]) for k, v in files.items()]


def owl(documents=(("d", "x"), ("e", "y")), **scores):
    def make(folder):
        good = {"query_id": "q", "document_ids": ["d", "e"], "scores": [0.9, 0.1]}
        data.write_owl(folder, "go", {"q": "query"}, {}, [good, {**good, **scores}])
        rows = [{"document_id": key, "document": text} for key, text in documents]
        data.write(next(folder.glob("documents_go/*")), rows)

    return make


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
GOOD = b'{"query": "q", "pos": ["p"], "neg": ["n"]}\n'


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda folder: None, "holds no Parquet, JSON"),
        (truncated, "a.parquet is truncated"),
        (damaged_page, "a.parquet is truncated, damaged"),
        (raw("a.parquet", b""), "a.parquet is truncated"),
        (raw("a.parquet", LFS), "a.parquet is a Git LFS pointer.*git lfs pull"),
        (raw("a.jsonl", LFS), "a.jsonl is a Git LFS pointer"),
        (not_utf8, "a.parquet, row 1 .*not UTF-8"),
        (parquet(a={"passage": "p", "negative_1": "n"}), "a.parquet has no query column"),
        (parquet(a={"query": "q", "negative_1": "n"}), "a.parquet has no column of positives"),
        (parquet(a={"query": "q", "passage": "p"}), "a.parquet has no negatives"),
        (parquet(a={"x": 1}), "a.parquet has no query.*columns are: x"),
        (parquet(a=f2llm_row("q", 7)), "only numbers in 'passage'"),
        (parquet(a={**f2llm_row("q"), "Query": "r"}), "columns \\['query', 'Query'\\]"),
        (parquet(a=f2llm_row(" ")), "no usable rows \\(unusable query: 1\\)"),
        (parquet(a=f2llm_row("q", True)), "only numbers in 'passage'"),
        (parquet(a=f2llm_row(["do", "it"])), "'query' must be one text, but a list of 2"),
        (parquet(a={"query": "q", "pos": ["p"], "neg": ["n"] * 10_001}), "limit of 10,000"),
        (parquet(a=f2llm_row("q", "long " * 2**24)), "row 0 .*limit of 64 MiB"),
        (owl(scores=[0.9]), "scores_go.*row 1 .*1 scores for 2 passages"),
        (owl(document_ids=["d", "f"]), "row 1 .*document_id 'f' is missing from documents_go"),
        (owl(document_ids=["d", None]), "row 1 .*document_id None is missing"),
        (owl(query_id="r"), "query_id 'r' is missing from queries_go"),
        (owl([("d", "x"), ("e", "y"), ("d", "z")]), "documents_go.*'d' is repeated"),
        (owl([]), "has no table of documents"),
        (raw("a.jsonl", GOOD + b"\n" + GOOD[:20]), "a.jsonl, line 3: it is not one JSON object"),
        (raw("a.jsonl", GOOD + b"1\n"), "a.jsonl, line 2: it is not a JSON object"),
        (raw("a.json", b"[\n" + GOOD + GOOD + b"]"), "a.json is not one JSON array"),
        (raw("a.jsonl", GOOD.decode().encode("utf-16")), "line 1: .*UTF-8"),
        (
            raw("a.jsonl", GOOD + GOOD.replace(b'["n"]', b'[["a", "b"]]')),
            "line 2: in 'neg'.*a list of 2",
        ),
        (raw("a.jsonl", GOOD + GOOD.replace(b'"q"', b"true")), "line 2: in 'query'"),
        (raw("a.jsonl", GOOD + GOOD.replace(b'"q"', rb'"\ud83d"')), "line 2: in 'query'"),
        (raw("a.jsonl", GOOD + b" " * 2**26 + GOOD), "line 2: .*limit of 64 MiB"),
        (raw("a.jsonl.gz", gzip.compress(GOOD * 99)[:-9]), "a.jsonl.gz is truncated"),
    ],
)
def test_bad_sources(tmp_path, make, message):
    (source := tmp_path / "source").mkdir()
    make(source)
    for way in (ways.prepared, ways.streamed):
        with pytest.raises(F2LLMError, match=message):
            way(source)
    (out := tmp_path / "out.jsonl").write_text("earlier output")
    outcome = ways.cli("build", "full", source=source, out=out, quiet=True, force=True)
    assert outcome.returncode == 1
    assert re.search(message, outcome.stderr)
    assert out.read_text() == "earlier output"


def test_a_path_out_of_reach_is_not_taken_for_absent_or_for_a_hub_id(f2llm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").symlink_to("data")  # permissions would not stop root
    for call in (
        lambda: ways.prepared("data/train"),
        lambda: ways.built("data/train.jsonl"),
        lambda: ways.built(f2llm, "lenbalanced", size=9, tokenizer="data/tokenizer"),
        lambda: check("data/built"),
    ):
        with pytest.raises(F2LLMError, match="Too many levels of symbolic links: 'data/"):
            call()


def test_an_error_in_a_worker_keeps_its_type_and_shows_no_traceback(tmp_path):
    source = data.make_owl(tmp_path / "source")
    bad = {"query_id": "q", "document_ids": ["d", "lost"], "scores": [0.9, 0.1]}
    data.write_owl(source, "rust", {"q": "query"}, {"d": "text"}, [bad])
    with pytest.raises(F2LLMError, match="'lost' is missing"):
        ways.prepared(source, "owl_kd", num_proc=2)
    outcome = ways.process("build", "owl_kd", source=source, out=tmp_path / "out", workers=2)
    assert outcome.returncode == 1
    assert "'lost' is missing" in outcome.stderr
    assert "Traceback" not in outcome.stderr
