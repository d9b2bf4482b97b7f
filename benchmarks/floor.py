"""The floor: the library calls that a build's rows need, on every core.

It decodes and validates with pyarrow, counts tokens, looks up ids, gathers each row's passages,
hashes them with MD5, encodes with orjson and writes. It looks for no empty or repeated text,
applies no threshold, cannot resume and leaves a file for each task, so its rows are of no use.
"""

import hashlib
import os
import sys
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.script import BINS, NEGATIVES, NOT_RETRIEVAL
from f2llm_pipeline.executors.startup import keep_pandas_out
from f2llm_pipeline.plan.lengths import find_tokenizer
from f2llm_pipeline.recipe.options import MODERNBERT

PASSAGES = 1 + NEGATIVES
BATCH_BYTES = 4 << 20


def batches(path):
    reader = pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16)
    group = reader.metadata.row_group(0)
    rows = max(1, BATCH_BYTES * group.num_rows // group.total_byte_size)
    return reader.iter_batches(rows, use_threads=False)


def md5s(texts):
    encoded = texts.cast("large_binary").to_pylist()
    return pa.array([hashlib.md5(text).hexdigest() for text in encoded], pa.string())


def write(file, queries, **fields):
    """Each field has the passages of one row after those of another."""
    fields["title"] = pa.repeat("", len(fields["text"]))
    passages = pa.StructArray.from_arrays(fields.values(), list(fields))
    lists = pa.FixedSizeListArray.from_arrays(passages, len(passages) // len(queries))
    for batch in pa.table({"query": queries, "passages": lists}).to_batches(32):
        file.writelines([orjson.dumps(row) for row in batch.to_pylist()])


def f2llm(path, out, one_in, counts_tokens):
    tokenizer, rng = counts_tokens and find_tokenizer(MODERNBERT, None), np.random.default_rng(0)
    with open(out, "wb", 1 << 20) as file:
        for batch in batches(path):
            if tokenizer:
                tokenizer.count(batch["query"].cast("large_string"), 512)
            batch = batch[: max(1, len(batch) // one_in)]
            batch.validate(full=True)
            queries, *columns = batch.columns
            pool = pa.concat_arrays(columns)
            texts = pool.take(
                rng.integers(len(pool), size=(len(batch), len(columns)))[:, :PASSAGES].ravel()
            )
            write(file, queries, docid=md5s(texts), text=texts)


def owl(path, out):
    def table(name):
        return pq.read_table(str(path).replace("scores_", f"{name}_"), use_threads=False)

    queries, documents, rows = map(table, ("queries", "documents", "scores"))
    texts = documents["document"].combine_chunks()
    texts.validate(full=True)
    docids, ids = md5s(texts), pc.list_flatten(rows["document_ids"])
    found = pc.index_in(ids, documents["document_id"]).to_numpy().reshape(len(rows), -1)
    scores = pc.list_flatten(rows["scores"]).to_numpy().reshape(len(rows), -1)
    asked = queries["query"].take(pc.index_in(rows["query_id"], queries["query_id"]))
    with open(out, "wb", 1 << 20) as file:
        for own in np.array_split(np.flatnonzero(scores[:, 0] != -1), 1 + len(rows) // 512):
            chosen, score = found[own, :PASSAGES].ravel(), pa.array(scores[own, :PASSAGES].ravel())
            fields = {"docid": docids.take(chosen), "text": texts.take(chosen), "score": score}
            write(file, asked.take(own), **fields)


if __name__ == "__main__":
    keep_pandas_out()
    name, source, out, size = sys.argv[1:]
    paths = sorted(Path(source).rglob("*.parquet"), key=lambda path: -path.stat().st_size)
    work, settings = f2llm, (1, False)
    if name == "owl_kd":
        work, settings = owl, ()
        paths = [path for path in paths if path.parent.name.startswith("scores_")]
    if name in BINS:
        paths = [path for path in paths if path.stem not in NOT_RETRIEVAL]
        one_in = round(sum(pq.read_metadata(path).num_rows for path in paths) / int(size))
        settings = (one_in, bool(BINS[name][0]))
    with get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        pool.starmap(work, [(p, f"{out}.{n}", *settings) for n, p in enumerate(paths)], chunksize=1)
