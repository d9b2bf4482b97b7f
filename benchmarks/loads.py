"""One use of `datasets` a process: ours, or the row-by-row script behind `from_generator`."""

import sys
import time
from itertools import islice
from pathlib import Path

import datasets
import pyarrow.parquet as pq

from benchmarks import script

TEXT = datasets.Value("string")
PASSAGES = [{"docid": TEXT, "title": TEXT, "text": TEXT}]
FEATURES = datasets.Features(
    query_id=TEXT, query=TEXT, positive_passages=PASSAGES, negative_passages=PASSAGES
)


def ours(source, name="full", **settings):
    from f2llm_tevatron import load_dataset

    return load_dataset(source, name=name, split="train", **settings)


def script_stream(source, features):
    return datasets.IterableDataset.from_generator(script.full, features, {"source": source})


def count(rows):
    return sum(1 for _ in rows)


def first_row(source, name="full", size="all"):
    start = time.perf_counter()
    next(iter(ours(source, name, size=size, streaming=True)))
    return time.perf_counter() - start


def shuffled(source, **options):
    return count(islice(ours(source, streaming=True).shuffle(seed=0, **options), 100_000))


def open_readers(source):
    """The floor of `shuffled`: pyarrow reads the same rows from ten files at once."""
    files = [
        pq.ParquetFile(p, pre_buffer=False, buffer_size=1 << 16) for p in Path(source).iterdir()
    ]
    readers = [file.iter_batches(16, use_threads=False) for file in files]
    return count(islice(zip(*readers, strict=False), 100_000 // (16 * len(files))))


USES = {
    "prepare": lambda source: ours(source, num_proc=2).num_rows,
    "prepare-script": lambda source: (
        datasets.Dataset.from_generator(script.full, gen_kwargs={"source": source}).num_rows
    ),
    "stream": lambda source: count(ours(source, streaming=True)),
    "stream-script": lambda source: count(script_stream(source, FEATURES)),
    "stream-bare-script": lambda source: count(script_stream(source, None)),
    "shuffle": shuffled,
    "shuffle-4": lambda source: shuffled(source, max_buffer_input_shards=4),
    "shuffle-floor": open_readers,
    "first-row": first_row,
}

if __name__ == "__main__":
    datasets.disable_progress_bars()
    print(USES[sys.argv[1]](*sys.argv[2:]))
