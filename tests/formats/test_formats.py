"""The ordinary differences between files, which must change nothing."""

import gc
import gzip
import json
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from f2llm_pipeline.formats import json_lines
from f2llm_tevatron import F2LLMError
from tests import data, reference, ways


def rewritten(source, target, change, **settings):
    for path in source.rglob("*.parquet"):
        data.write(target / path.relative_to(source), change(pq.read_table(path)), **settings)
    return target


def texts_as(convert):
    def change(table):
        columns = [convert(c) if c.type == pa.string() else c for c in table.columns]
        return pa.table(columns, names=table.column_names)

    return change


PARQUET_CHANGES = {
    "column order": (lambda table: table.select(table.column_names[::-1]), {}),
    "letter case": (
        lambda table: table.rename_columns([n.title() for n in table.column_names]),
        {},
    ),
    "extra columns": (lambda table: table.append_column("label", [range(len(table))]), {}),
    "foreign metadata": (lambda table: table.replace_schema_metadata({"huggingface": "{"}), {}),
    "large_string": (texts_as(lambda column: column.cast(pa.large_string())), {}),
    "string_view": (texts_as(lambda column: column.cast(pa.string_view())), {}),
    "binary": (texts_as(lambda column: column.cast(pa.binary())), {}),
    "dictionary": (texts_as(lambda column: column.dictionary_encode()), {}),
    "null column": (lambda table: table.append_column("negative_30", pa.nulls(len(table))), {}),
    "NaN column": (lambda table: table.append_column("negative_30", [[math.nan] * len(table)]), {}),
    "gzip, tiny groups": (lambda table: table, {"compression": "gzip", "row_group_size": 3}),
    "no statistics": (lambda table: table, {"write_statistics": False, "compression": "none"}),
}


@pytest.mark.parametrize("change", PARQUET_CHANGES)
@pytest.mark.parametrize("name", ["lenbalanced_680k", "owl_kd"])
def test_ordinary_parquet_differences(configs, tmp_path, name, change):
    source, options = configs[name]
    convert, settings = PARQUET_CHANGES[change]
    changed = rewritten(source, tmp_path / "a #1 [copy]", convert, **settings)
    assert ways.built(changed, name, **options) == reference.rows(source, name, **options)


def lines_of(rows, **settings):
    return "".join(json.dumps(row, **settings) + "\n" for row in rows).encode()


def upper_keys(value):
    if isinstance(value, dict):
        return {key.upper(): upper_keys(item) for key, item in value.items()}
    return list(map(upper_keys, value)) if isinstance(value, list) else value


JSONL_CHANGES = {
    "BOM": lambda rows: b"\xef\xbb\xbf" + lines_of(rows),
    "CRLF": lambda rows: lines_of(rows).replace(b"\n", b"\r\n"),
    "blank lines": lambda rows: b"\xef\xbb\xbf\n" + lines_of(rows).replace(b"\n", b"\n \r\n\n"),
    "no final newline": lambda rows: lines_of(rows)[:-1],
    "raw U+2028": lambda rows: lines_of(rows, ensure_ascii=False),
    "reordered keys": lambda rows: lines_of(rows, sort_keys=True),
    "extra keys": lambda rows: lines_of(
        {**r, f"x{n % 3}": [n, {}, ""][n % 3]} for n, r in enumerate(rows)
    ),
    "integer ids": lambda rows: lines_of({**r, "query_id": int(r["query_id"])} for r in rows),
    "upper-case keys": lambda rows: lines_of(map(upper_keys, rows)),
}


@pytest.mark.parametrize("change", JSONL_CHANGES)
def test_ordinary_jsonl_differences(f2llm, tmp_path, monkeypatch, change):
    monkeypatch.setattr(json_lines, "GROUP_BYTES", 1000)  # so that lines straddle many groups
    rows, options = reference.rows(f2llm, "full")[::3], {"size": 40, "neg_k": 3}
    expected = ways.built(data.write_jsonl(tmp_path / "clean" / "a.jsonl", rows), **options)
    (path := tmp_path / "a.jsonl").write_bytes(JSONL_CHANGES[change](rows))
    assert ways.built(path, **options) == expected
    (zipped := tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert ways.built(path) == ways.built(zipped) == rows


def test_a_broken_line_far_into_a_file_has_its_own_number(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "GROUP_BYTES", 100)
    good = lines_of([{"query": "q", "pos": ["p"], "neg": ["n"]}])
    (tmp_path / "a.jsonl").write_bytes(good * 40 + b"\n{oops\n" + good)
    with pytest.raises(F2LLMError, match="line 42:"):
        ways.built(tmp_path)


@pytest.mark.parametrize("depth", [1000, 100_000])
@pytest.mark.parametrize("key", ["extra", "query_id", "negative_passages"])
def test_deeply_nested_json_is_read_or_refused_by_line(tmp_path, key, depth):
    row = {"query": "q", "positive_passages": [{"text": "p"}], "negative_passages": [{"text": "n"}]}
    line = json.dumps({**row, key: "DEEP"}).replace('"DEEP"', "[" * depth + "]" * depth)
    (path := tmp_path / "a.jsonl").write_text(
        f"{json.dumps({**row, 'query_id': 1})}\n{line}\n".replace(
            '{"query": "q", ', '{"query_id": 2, "query": "q", '
        )
    )
    built = ways.cli("build", "full", source=path, out=tmp_path / "out.jsonl")
    assert "line 2" in built.stderr or built.returncode == 0
    assert "Checked 2 rows" in ways.cli("check", path).stdout


def test_footers_are_freed_without_the_garbage_collector(f2llm):
    def footers():
        return sum(type(each) is pq.FileMetaData for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = footers()
        ways.built(f2llm, seed=771)
        assert footers() <= before + 1
    finally:
        gc.enable()


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_a_corpus_decoded_in_pieces_gives_the_same_rows_and_leaves_none_behind(tmp_path, workers):
    source, texts = tmp_path / "in", {f"d{n}": f"text {n} " * 30 for n in range(12)}
    documents = [{"_id": key, "text": text} for key, text in texts.items()]
    for n in range(3):
        data.write_jsonl(source / "corpus" / f"part-{n}.jsonl", documents[n::3])
    data.write_jsonl(
        source / "queries.jsonl", [{"_id": f"q{n}", "text": f"q {n}"} for n in range(6)]
    )
    judged = [
        {"query-id": f"q{n // 2}", "corpus-id": f"d{n}", "score": 1 - n % 2} for n in range(12)
    ]
    data.write_jsonl(source / "qrels" / "train.jsonl", judged)
    rows = ways.built(source, workers=workers, cache_dir=tmp_path / "cache")
    found = [p for row in rows for p in row["positive_passages"] + row["negative_passages"]]
    assert [(p["docid"], p["text"]) for p in found] == list(texts.items())
    assert len(list(tmp_path.glob("cache/*/text_stores/*"))) == 2
