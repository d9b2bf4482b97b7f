"""Triplets in each format and shape, and `datasets.load_dataset` with a `map` to our rows."""

import hashlib
import sys
from collections import defaultdict

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.generate import Prose


def _triplets(shape, repeats=1):
    """With `repeats`, that many rows in a row share a query."""
    prose = Prose(shape)
    queries = prose.passages(shape.rows // repeats + 1, 60).take(np.arange(shape.rows) // repeats)
    passages = {
        name: prose.passages(shape.rows, shape.passage_bytes) for name in ("positive", "negative")
    }
    return pa.table({"query": queries, **passages})


def _lines(table):
    for batch in table.to_batches(10_000):
        yield b"".join(orjson.dumps(row) + b"\n" for row in batch.to_pylist())


def _write_jsonl(path, table):
    with pa.output_stream(str(path)) as file:  # the suffix picks the codec
        file.writelines(_lines(table))


def _write_array(path, table):
    path.write_bytes(b"[" + b"".join(_lines(table)).rstrip().replace(b"\n", b",\n") + b"]")


def _write_delimited(path, table):
    delimiter = "\t" if path.suffix == ".tsv" else ","
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(delimiter=delimiter))


def _write_arrow(path, table):
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, 1000)


def _write_parquet(path, table):
    pq.write_table(table, path, row_group_size=10_000)


def _ids(prefix, numbers):
    return pa.array([f"{prefix}{n}" for n in numbers.tolist()])


def _pairs(*columns):
    order = np.arange(2 * len(columns[0])).reshape(2, -1).T.ravel()
    values = pa.chunked_array([*columns[0].chunks, *columns[1].chunks]).take(order).combine_chunks()
    return pa.ListArray.from_arrays(np.arange(0, len(values) + 1, 2, dtype=np.int32), values)


def write(folder, shape, form):
    folder.mkdir(parents=True)
    grouped = form in ("labelled pairs", "BEIR", "group")
    table, rows = _triplets(shape, 4 if grouped else 1), np.arange(shape.rows)
    labels = (rows % 4 == 0).astype(int)
    if form in FILES:
        name, writer = FILES[form]
        writer(folder / name, table)
    elif form == "group":
        _write_parquet(folder / "rows.parquet", table)
    elif form == "labelled pairs":
        pairs = {"query": table["query"], "passage": table["positive"], "label": labels}
        _write_parquet(folder / "rows.parquet", pa.table(pairs))
    elif form == "labelled lists":
        lists = {"query": table["query"], "docs": _pairs(table["positive"], table["negative"])}
        _write_parquet(folder / "rows.parquet", pa.table(lists | {"labels": [[1, 0]] * shape.rows}))
    elif form == "BEIR":
        _write_jsonl(
            folder / "corpus.jsonl", pa.table({"_id": _ids("d", rows), "text": table["positive"]})
        )
        queries = {"_id": _ids("q", rows[::4] // 4), "text": table["query"].take(rows[::4])}
        _write_jsonl(folder / "queries.jsonl", pa.table(queries))
        (folder / "qrels").mkdir()
        qrels = {"query-id": _ids("q", rows // 4), "corpus-id": _ids("d", rows), "score": labels}
        _write_delimited(folder / "qrels" / "train.tsv", pa.table(qrels))
    else:
        ids = _ids("d", rows)
        _write_parquet(
            folder / "corpus.parquet", pa.table({"docid": ids, "text": table["positive"]})
        )
        sides = {
            f"{side}_document_ids": pa.ListArray.from_arrays(
                np.arange(shape.rows + 1), ids.take(order)
            )
            for side, order in (("positive", rows), ("negative", rows[::-1]))
        }
        by_id = {"query_id": _ids("q", rows), "query_text": table["query"], **sides}
        _write_parquet(folder / "rows.parquet", pa.table(by_id))


FILES = {
    "Parquet": ("rows.parquet", _write_parquet),
    "JSONL": ("rows.jsonl", _write_jsonl),
    "JSONL, zstd": ("rows.jsonl.zst", _write_jsonl),
    "JSON array": ("rows.json", _write_array),
    "CSV": ("rows.csv", _write_delimited),
    "TSV": ("rows.tsv", _write_delimited),
    "Arrow": ("rows.arrow", _write_arrow),
}
FORMS = (*FILES, "in memory", "labelled lists", "labelled pairs", "group", "BEIR", "Tevatron ids")


def _passages(texts):
    return [{"docid": hashlib.md5(t.encode()).hexdigest(), "title": "", "text": t} for t in texts]


def _as_rows(numbers, queries, positives, negatives):
    return {
        "query_id": list(map(str, numbers)),
        "query": queries,
        "positive_passages": list(map(_passages, positives)),
        "negative_passages": list(map(_passages, negatives)),
    }


def _mapped(rows, sides, query="query"):
    def convert(batch, numbers):
        return _as_rows(numbers, batch[query], *sides(batch))

    def convert_one(row, number):
        converted = convert({name: [value] for name, value in row.items()}, [number])
        return {name: values[0] for name, values in converted.items()}

    if sys.argv[1] == "plain":
        return rows.map(convert_one, with_indices=True, remove_columns=rows.column_names)
    return rows.map(
        convert, with_indices=True, batched=True, num_proc=2, remove_columns=rows.column_names
    )


def _merged(datasets, judged):
    """`map` cannot group, so this is the dict that a user would build."""
    merged = defaultdict(lambda: ({}, {}))
    for query, text, label in judged:
        merged[query][label <= 0][text] = None
    sides = [[list(each[side]) for each in merged.values()] for side in (0, 1)]
    rows = datasets.Dataset.from_dict({"query": list(merged), "pos": sides[0], "neg": sides[1]})
    return _mapped(rows, lambda batch: (batch["pos"], batch["neg"]))


def stock(datasets, folder, form):
    def load(name):
        builder = {"jsonl": "json", "tsv": "csv"}.get(kind := name.split(".")[1], kind)
        more = {"delimiter": "\t"} if kind == "tsv" else {}
        return datasets.load_dataset(builder, data_files=f"{folder}/{name}", split="train", **more)

    def texts(name, key):
        return dict(zip(*(load(name)[:][column] for column in (key, "text")), strict=True))

    if form in FILES or form == "in memory":
        rows = (
            load(FILES[form][0])
            if form in FILES
            else datasets.Dataset.from_file(f"{folder}/rows.arrow")
        )
        return _mapped(
            rows, lambda b: ([[t] for t in b[side]] for side in ("positive", "negative"))
        )
    if form == "BEIR":
        queries, corpus = texts("queries.jsonl", "_id"), texts("corpus.jsonl", "_id")
        qrels = zip(*load("qrels/train.tsv")[:].values(), strict=True)
        return _merged(datasets, ((queries[q], corpus[d], label) for q, d, label in qrels))
    rows = load("rows.parquet")
    if form == "labelled pairs":
        return _merged(datasets, zip(*rows[:].values(), strict=True))
    if form == "group":
        triplets = zip(*rows[:].values(), strict=True)
        return _merged(datasets, ((q, *each) for q, p, n in triplets for each in ((p, 1), (n, 0))))
    if form == "labelled lists":

        def divided(batch):
            pairs = [
                list(zip(*row, strict=True))
                for row in zip(batch["docs"], batch["labels"], strict=True)
            ]
            return (
                [[t for t, label in row if (label > 0) == side] for row in pairs]
                for side in (True, False)
            )

        return _mapped(rows, divided)
    corpus, sides = (
        texts("corpus.parquet", "docid"),
        ("positive_document_ids", "negative_document_ids"),
    )
    return _mapped(
        rows, lambda b: ([[corpus[i] for i in ids] for ids in b[s]] for s in sides), "query_text"
    )


def ours(datasets, folder, form):
    from f2llm_tevatron import load_dataset

    source = datasets.Dataset.from_file(f"{folder}/rows.arrow") if form == "in memory" else folder
    return load_dataset(source, split="train", num_proc=2, group=form == "group")


if __name__ == "__main__":
    import datasets

    datasets.disable_progress_bars()
    print((ours if sys.argv[1] == "ours" else stock)(datasets, *sys.argv[2:]).num_rows)
