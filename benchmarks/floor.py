"""The floor: the library calls that a build's rows need, on every core and in flat memory.

It decodes and validates with pyarrow, counts tokens, looks up ids, gathers each row's passages,
hashes them with MD5, encodes and writes. It looks for no empty or repeated text, applies no
threshold, cannot resume and leaves a file for each task, so its rows are of no use.

Given a repo too, it downloads that meanwhile, as if reading and converting overlapped perfectly.
"""

import hashlib
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import urllib3

from benchmarks.script import BINS, NEGATIVES, NOT_RETRIEVAL
from f2llm_pipeline.executors.startup import keep_pandas_out
from f2llm_pipeline.plan.lengths import find_tokenizer
from f2llm_pipeline.recipe.options import MODERNBERT
from f2llm_pipeline.sources.column_files import ColumnWriter, mapped_texts

PASSAGES = 1 + NEGATIVES
BATCH_BYTES = 4 << 20


def batches(path, columns=None):
    reader = pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16)
    group = reader.metadata.row_group(0)
    rows = max(1, BATCH_BYTES * group.num_rows // group.total_byte_size)
    return reader.iter_batches(rows * (8 if columns else 1), columns=columns, use_threads=False)


def md5s(texts):
    encoded = texts.cast("large_binary").to_pylist()
    return pa.array([hashlib.md5(text).hexdigest() for text in encoded], pa.string())


class Output(ExitStack):
    """JSONL, or Parquet with a build's settings."""

    def __init__(self, path):
        super().__init__()
        self.file, self.parquet = self.enter_context(path.open("wb", 1 << 20)), None
        self.is_jsonl = path.suffix == ".jsonl"

    def write(self, queries, **fields):
        """Each field has the passages of one row after those of another."""
        fields["title"] = pa.repeat("", len(fields["text"]))
        passages = pa.StructArray.from_arrays(fields.values(), list(fields))
        lists = pa.FixedSizeListArray.from_arrays(passages, len(passages) // len(queries))
        rows = pa.table({"query": queries, "passages": lists})
        if self.is_jsonl:
            for batch in rows.to_batches(32):
                self.file.writelines([orjson.dumps(row) for row in batch.to_pylist()])
            return
        settings = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
        self.parquet = self.parquet or self.enter_context(
            pq.ParquetWriter(self.file, rows.schema, **settings)
        )
        self.parquet.write_table(rows)


def f2llm(path, out, one_in, counts_tokens):
    # A real sample is too large to hold, so its queries are measured in a pass of their own.
    for batch in batches(path, ["query"]) if counts_tokens else ():
        find_tokenizer(MODERNBERT, None).count(batch["query"].cast("large_string"), 512)
    rng = np.random.default_rng(0)
    with Output(out) as output:
        for batch in batches(path):
            batch = batch[: max(1, len(batch) // one_in)]
            batch.validate(full=True)
            queries, *columns = batch.columns
            pool = pa.concat_arrays(columns)
            texts = pool.take(
                rng.integers(len(pool), size=(len(batch), len(columns)))[:, :PASSAGES].ravel()
            )
            output.write(queries, docid=md5s(texts), text=texts)


def copy_documents(path, folder):
    """Real documents are too large to hold, so they are mapped from a copy."""
    folder.mkdir()
    with ColumnWriter(folder) as writer:
        for batch in batches(path):
            batch.validate(full=True)
            ids, texts = batch["document_id"], batch["document"]
            for name, values in (("id", ids), ("docid", md5s(texts)), ("text", texts)):
                writer.add_texts(name, values.cast("large_string"))
    return [mapped_texts(folder / name) for name in ("id", "docid", "text")]


def owl(path, out):
    def beside(name):
        return str(path).replace("scores_", f"{name}_")

    ids, docids, texts = copy_documents(beside("documents"), out.with_suffix(".copy"))
    queries, rows = (pq.read_table(beside(n), use_threads=False) for n in ("queries", "scores"))
    found = pc.index_in(pc.list_flatten(rows["document_ids"]), ids)
    found = found.to_numpy().reshape(len(rows), -1)
    scores = pc.list_flatten(rows["scores"]).to_numpy().reshape(len(rows), -1)
    asked = queries["query"].take(pc.index_in(rows["query_id"], queries["query_id"]))
    asked = asked.combine_chunks()
    with Output(out) as output:
        for own in np.array_split(np.flatnonzero(scores[:, 0] != -1), 1 + len(rows) // 512):
            chosen, score = found[own, :PASSAGES].ravel(), pa.array(scores[own, :PASSAGES].ravel())
            fields = {"docid": docids.take(chosen), "text": texts.take(chosen), "score": score}
            output.write(asked.take(own), **fields)


def download(repo, name, path):
    url = f"{os.environ['HF_ENDPOINT']}/datasets/{repo}/resolve/main/{name}"
    with urllib3.request("GET", url, preload_content=False) as answer, path.open("wb") as file:
        shutil.copyfileobj(answer, file, 1 << 20)


if __name__ == "__main__":
    keep_pandas_out()
    name, source, out, size, *repo = sys.argv[1:]
    out = Path(out)
    paths = sorted(Path(source).rglob("*.parquet"), key=lambda path: -path.stat().st_size)
    work, settings = f2llm, (1, False)
    if name in BINS:
        paths = [path for path in paths if path.stem not in NOT_RETRIEVAL]
        one_in = round(sum(pq.read_metadata(path).num_rows for path in paths) / int(size))
        settings = (one_in, bool(BINS[name][0]))
    fetches = [
        (*repo, path.relative_to(source).as_posix(), out.with_name(f"download-{n}"))
        for n, path in enumerate(paths)
        if repo
    ]
    if name == "owl_kd":
        work, settings = owl, ()
        paths = [path for path in paths if path.parent.name.startswith("scores_")]
    tasks = [(path, out.with_stem(str(n)), *settings) for n, path in enumerate(paths)]
    with get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        converting = pool.starmap_async(work, tasks, chunksize=1)
        with ThreadPoolExecutor(8) as connections:
            list(connections.map(lambda fetch: download(*fetch), fetches))
        converting.get()
