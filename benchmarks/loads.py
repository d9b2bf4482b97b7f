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


def shuffled(stream, **options):
    return count(islice(stream.shuffle(seed=0, **options), 100_000))


def decoded_rows(paths):
    texts = 2 + script.NEGATIVES  # with the query and the positive
    for path in paths:
        file = pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16)
        for batch in file.iter_batches(16, use_threads=False):
            yield from batch.select(range(min(texts, batch.num_columns))).to_pylist()


def bare_stream(source):
    """The floor of a stream's memory: pyarrow decodes the same files, and nothing is converted."""
    paths = sorted(Path(source).iterdir())
    return datasets.IterableDataset.from_generator(decoded_rows, gen_kwargs={"paths": paths})


USES = {
    "prepare": lambda source: ours(source, num_proc=2).num_rows,
    "prepare-script": lambda source: (
        datasets.Dataset.from_generator(script.full, gen_kwargs={"source": source}).num_rows
    ),
    "stream": lambda source: count(ours(source, streaming=True)),
    "stream-script": lambda source: count(script_stream(source, FEATURES)),
    "stream-bare-script": lambda source: count(script_stream(source, None)),
    "shuffle": lambda source: shuffled(ours(source, streaming=True)),
    "shuffle-4": lambda source: shuffled(ours(source, streaming=True), max_buffer_input_shards=4),
    "shuffle-floor": lambda source: shuffled(bare_stream(source)),
    "first-row": first_row,
}

if __name__ == "__main__":
    datasets.disable_progress_bars()
    print(USES[sys.argv[1]](*sys.argv[2:]))
