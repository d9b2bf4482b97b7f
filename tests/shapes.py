"""The same rows in each shape and file format that users bring.

A row is a query, one positive and as many negatives as every other row has.
"""

import csv
import gzip
import io
import json

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq


def _numbered(name, texts):
    return {f"{name}{n}": text for n, text in enumerate(texts, 1)}


def _objects(texts):
    return [{"title": "", "text": text} for text in texts]


def _one_table(as_row):
    return lambda rows: {"rows": [as_row(*row) for row in rows]}


def _by_id(rows):
    texts = dict.fromkeys(
        text for _, positive, negatives in rows for text in (positive, *negatives)
    )
    return {text: f"d{n}" for n, text in enumerate(texts)}


def _judged(rows):
    for n, (query, positive, negatives) in enumerate(rows):
        yield from ((n, query, text, int(text is positive)) for text in (positive, *negatives))


def _beir(rows):
    ids = _by_id(rows)
    return {
        "corpus": [{"_id": key, "title": "", "text": text} for text, key in ids.items()],
        "queries": [{"_id": f"q{n}", "text": row[0]} for n, row in enumerate(rows)],
        "qrels/train": [
            {"query-id": f"q{n}", "corpus-id": ids[text], "score": label}
            for n, _, text, label in _judged(rows)
        ],
    }


def _tevatron_ids(rows):
    ids = _by_id(rows)
    return {
        "corpus": [{"docid": key, "text": text} for text, key in ids.items()],
        "rows": [
            {
                "query_id": f"q{n}",
                "query_text": query,
                "positive_document_ids": [ids[positive]],
                "negative_document_ids": [ids[text] for text in negatives],
            }
            for n, (query, positive, negatives) in enumerate(rows)
        ],
    }


def _scored_tables(rows):
    ids = _by_id(rows)
    return {
        "collection": [{"document_id": key, "text": text} for text, key in ids.items()],
        "topics": [{"query_id": f"q{n}", "text": row[0]} for n, row in enumerate(rows)],
        "run": [
            {"query_id": f"q{n}", "document_ids": [ids[t] for t in (p, *ns)], "scores": scores(ns)}
            for n, (_, p, ns) in enumerate(rows)
        ],
    }


def scores(negatives):
    return [0.5**n for n in range(1 + len(negatives))]


SHAPES = {
    "F2LLM": _one_table(lambda q, p, ns: {"query": q, "passage": p, **_numbered("negative_", ns)}),
    "numbered": _one_table(lambda q, p, ns: {"Anchor": q, "Positive": p, **_numbered("Neg", ns)}),
    "FlagEmbedding": _one_table(lambda q, p, ns: {"query": q, "pos": [p], "neg": ns}),
    "nomic": _one_table(lambda q, p, ns: {"query": q, "document": p, "negatives": ns}),
    "uniem": _one_table(lambda q, p, ns: {"text": q, "text_pos": p, "text_neg": ns}),
    "hard first": _one_table(
        lambda q, p, ns: {"question": q, "answer": p, "negative": ns[-1], "hard_negatives": ns[:-1]}
    ),
    "DPR": _one_table(
        lambda q, p, ns: (
            {"question": q, "positive_ctxs": _objects([p])}
            | {"hard_negative_ctxs": _objects(ns), "negative_ctxs": _objects(["a random one"])}
        )
    ),
    "struct of lists": _one_table(
        lambda q, p, ns: (
            {"query": q, "positive_passages": {"text": [p]}} | {"negative_passages": {"text": ns}}
        )
    ),
    "labelled list": _one_table(
        lambda q, p, ns: {"query": q, "docs": [*ns, p], "labels": [0] * len(ns) + [2]}
    ),
    "labelled pairs": lambda rows: {
        "rows": [
            {"query": q, "passage": text, "label": label} for _, q, text, label in _judged(rows)
        ]
    },
    "BEIR": _beir,
    "Tevatron ids": _tevatron_ids,
    "scored tables": _scored_tables,
    "scored tuples": _one_table(
        lambda q, p, ns: {
            "query": q,
            "positive": p,
            **_numbered("negative_", ns),
            "label": scores(ns),
        }
    ),
    "scored lists": _one_table(
        lambda q, p, ns: {"query": q, "documents": [p, *ns], "scores": scores(ns)}
    ),
}


def _lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def _delimited(rows, delimiter=","):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def _bytes(suffix, encode):
    return lambda path, rows: path.with_name(path.name + suffix).write_bytes(encode(rows))


FORMATS = {
    "Parquet": lambda path, rows: pq.write_table(pa.Table.from_pylist(rows), f"{path}.parquet", 2),
    "Feather": lambda path, rows: pa.feather.write_feather(
        pa.Table.from_pylist(rows), f"{path}.feather", chunksize=2
    ),
    "save_to_disk": lambda path, rows: datasets.Dataset.from_list(rows).save_to_disk(str(path)),
    "JSONL": _bytes(".jsonl", _lines),
    "JSONL, gzip": _bytes(".jsonl.gz", lambda rows: gzip.compress(_lines(rows))),
    "JSONL, zstd": _bytes(".jsonl.zst", lambda rows: pa.compress(_lines(rows), "zstd", True)),
    "JSON array": _bytes(".json", lambda rows: json.dumps(rows, indent=1).encode("utf-8-sig")),
    "JSON array, gzip": _bytes(".json.gz", lambda rows: gzip.compress(json.dumps(rows).encode())),
    "CSV": _bytes(".csv", _delimited),
    "CSV, semicolons": _bytes(".csv.gz", lambda rows: gzip.compress(_delimited(rows, ";"))),
    "TSV": _bytes(".tsv", lambda rows: _delimited(rows, "\t")),
}
IN_MEMORY = {
    "Dataset": datasets.Dataset.from_list,
    "DataFrame": pd.DataFrame,
    "Table": pa.Table.from_pylist,
}


def texts_of(rows):
    """Tevatron rows in the form that the shapes take."""
    return [
        (
            r["query"],
            *(p["text"] for p in r["positive_passages"]),
            [n["text"] for n in r["negative_passages"]],
        )
        for r in rows
    ]
