"""The floor: decode the needed columns, hash as much text as is emitted, and write as many bytes.

Nothing is chosen, joined, tokenized or encoded, and the output is no use to anyone.
"""

import hashlib
import os
import sys
from multiprocessing import get_context
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.script import BINS, NOT_RETRIEVAL


def touch(path, out, one_in):
    """F2LLM's eight emitted passages are eight columns; an Owl document is written eight times."""
    with open(out, "wb") as file:
        reader = pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16)
        for batch in reader.iter_batches(512, use_threads=False):
            is_documents = "document" in batch.column_names
            if is_documents or "passage" in batch.column_names:
                for column in batch.columns[1 : 2 if is_documents else 9]:
                    texts = column[: len(batch) // one_in].cast("large_binary").to_pylist()
                    for text in texts:
                        hashlib.md5(text).digest()
                    file.write(b"".join(texts) * (8 if is_documents else 1))


if __name__ == "__main__":
    name, source, out, size = sys.argv[1:]
    paths = sorted(Path(source).rglob("*.parquet"), key=lambda path: -path.stat().st_size)
    one_in = 1
    if name in BINS:
        paths = [path for path in paths if path.stem not in NOT_RETRIEVAL]
        one_in = round(sum(pq.read_metadata(path).num_rows for path in paths) / int(size))
    with get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        pool.starmap(touch, [(p, f"{out}.{n}", one_in) for n, p in enumerate(paths)], chunksize=1)
