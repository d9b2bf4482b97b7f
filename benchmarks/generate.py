"""Seeded data in the shape of each upstream, at any size.

python -m benchmarks.generate f2llm FOLDER --rows 400000
"""

import argparse
import gzip
import re
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

# Shares of the rows, by file. Like F2LLM, about 83% are retrieval and the files are uneven.
F2LLM_FILES = {
    "paq": 0.17,
    "stackexchange": 0.15,
    "msmarco": 0.13,
    "amazon_qa": 0.11,
    "hotpotqa": 0.10,
    "eli5": 0.09,
    "squad": 0.08,
    "reddit_clustering_p2p": 0.08,
    "arxiv_clustering_s2s": 0.06,
    "imdb": 0.03,
}
OWL_ROWS = {
    "go": 1_361_475,
    "java": 1_281_018,
    "javascript": 129_007,
    "php": 424_463,
    "python": 776_900,
    "ruby": 104_899,
    "rust": 381_521,
    "typescript": 328_457,
}
INSTRUCTION = "Instruct: Given a question, retrieve passages that answer it.\nQuery: "
OWL_CANDIDATES = 32
TO_CYRILLIC = str.maketrans("abcdefghijklmnopqrstuvwxyz", "абцдефгхийклмнопярстувшжыз")


@dataclass(frozen=True)
class Shape:
    rows: int
    passage_bytes: int = 640
    row_group_rows: int | None = None
    latin: bool = True
    seed: int = 0


class Prose:
    """Random runs of words with English frequencies, some with quotes and line breaks."""

    def __init__(self, shape):
        self.rng = np.random.default_rng(shape.seed)
        self.tokens_a_word = 1 if shape.latin else 3
        counts = Counter(re.findall(r"[A-Za-z]+[.,]?", " ".join(topics.values())))
        words = [w + " " if shape.latin else w.translate(TO_CYRILLIC) + " " for w in counts]
        words += ['"so" ', "end.\n", "café "]
        weights = np.array([*counts.values(), 150, 250, 40], float)
        drawn = self.rng.choice(len(words), 4_000_000, p=weights / weights.sum())
        stream = pa.array(words, pa.large_string()).take(drawn)
        self.starts = np.frombuffer(stream.buffers()[1], np.int64)
        self.data = stream.buffers()[2].to_pybytes()
        self.word_bytes = self.starts[-1] / len(drawn)

    def of_words(self, counts):
        first = self.rng.integers(0, len(self.starts) - counts - 1)
        spans = zip(self.starts[first].tolist(), self.starts[first + counts].tolist(), strict=True)
        return pa.array([self.data[a : b - 1] for a, b in spans], pa.large_binary()).cast(
            pa.large_string()
        )

    def passages(self, rows, mean_bytes):
        return self.of_words(
            2 + self.rng.gamma(4, mean_bytes / self.word_bytes / 4, rows).astype(int)
        )

    def queries(self, rows, instruction=INSTRUCTION):
        """About 79%, 15% and 6% fall in the three length bins."""
        kind = self.rng.choice(3, rows, p=[0.79, 0.15, 0.06])
        counts = self.rng.integers(np.array([3, 80, 270])[kind], np.array([14, 130, 330])[kind])
        counts = counts // self.tokens_a_word + (self.tokens_a_word > 1)
        return _prefixed(instruction, self.of_words(counts))


def _prefixed(prefix, values):
    text = pa.large_string()
    return pc.binary_join_element_wise(
        pa.scalar(prefix, text), values.cast(text), pa.scalar("", text)
    )


def _write(path, columns, row_group_rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(columns)
    pq.write_table(table, path, row_group_size=row_group_rows or max(1, len(table)))


def _split(rows, shares):
    edges = np.round(np.cumsum([0, *shares.values()]) / sum(shares.values()) * rows).astype(int)
    return dict(zip(shares, np.diff(edges).tolist(), strict=True))


def f2llm(folder, shape, files=F2LLM_FILES):
    prose = Prose(shape)
    for name, rows in _split(shape.rows, files).items():
        negatives = [f"negative_{n}" for n in range(1, 2 if name == "imdb" else 25)]
        columns = {"query": prose.queries(rows)}
        columns |= {c: prose.passages(rows, shape.passage_bytes) for c in ["passage", *negatives]}
        _write(folder / f"{name}.parquet", columns, shape.row_group_rows)


def _teacher_scores(rng, rows):
    """Best first after the positive; one positive in twenty was not found."""
    scores = -np.sort(-rng.uniform(0.3, 0.8, (rows, OWL_CANDIDATES)), axis=1)
    scores[:, 0] = np.where(rng.random(rows) < 0.05, -1, rng.uniform(0.6, 0.95, rows))
    return scores


def _lists(values, width):
    return pa.ListArray.from_arrays(np.arange(0, len(values) + 1, width, dtype=np.int32), values)


def scored(
    folder,
    shape,
    path="{table}_{name}/train-00000-of-00001.parquet",
    bytes_of=None,
    languages=OWL_ROWS,
):
    prose = Prose(shape)
    for name, rows in _split(shape.rows, languages).items():
        numbers = pa.array(np.arange(rows) * 2)
        query_ids, document_ids = (_prefixed(f"{kind}_{name}_", numbers) for kind in "qd")
        candidates = prose.rng.integers(0, rows, (rows, OWL_CANDIDATES))
        candidates[:, 0] = np.arange(rows)
        documents = prose.passages(rows, (bytes_of or {}).get(name, shape.passage_bytes))
        tables = {
            "queries": {"query_id": query_ids, "query": prose.passages(rows, 120)},
            "documents": {"document_id": document_ids, "document": documents},
            "scores": {
                "query_id": query_ids,
                "document_ids": _lists(document_ids.take(candidates.ravel()), OWL_CANDIDATES),
                "scores": _lists(_teacher_scores(prose.rng, rows).ravel(), OWL_CANDIDATES),
            },
        }
        for table, columns in tables.items():
            columns["split"] = pa.repeat("train", rows)
            target = folder / path.format(table=table, name=name)
            _write(target, columns, shape.row_group_rows or 1000)


def many_files(folder, shape, files):
    """One language of Owl, with each table cut into this many files."""
    scored(folder / "whole", shape, languages={"go": 1})
    for whole in (folder / "whole").glob("*/*.parquet"):
        table, step = pq.read_table(whole), shape.rows // files
        for number in range(files):
            path = folder / whole.parent.name / f"train-{number:05}-of-{files:05}.parquet"
            _write(path, table[number * step : (number + 1) * step], None)
    shutil.rmtree(folder / "whole")


def lighton(folder, shape):
    scored(folder, shape, path="{table}/{name}-00000-of-00001.parquet")


def _own_rows(shape, as_row):
    prose = Prose(shape)
    for start in range(0, shape.rows, 10_000):
        rows = min(10_000, shape.rows - start)
        texts = prose.passages(rows * 11, shape.passage_bytes).to_pylist()
        for n, query in enumerate(prose.queries(rows, "").to_pylist()):
            yield as_row(start + n, query, texts[n * 11], texts[n * 11 + 1 : n * 11 + 11])


def _write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as file:
        file.writelines(orjson.dumps(row) + b"\n" for row in rows)


def tevatron(folder, shape):
    def as_row(number, query, positive, negatives):
        passages = [
            {"docid": f"{number}-{n}", "title": "", "text": text}
            for n, text in enumerate([positive, *negatives])
        ]
        return {
            "query_id": str(number),
            "query": query,
            "positive_passages": passages[:1],
            "negative_passages": passages[1:],
        }

    _write_lines(folder / "rows.jsonl", _own_rows(shape, as_row))


def flagembedding(folder, shape):
    def as_row(_, query, positive, negatives):
        scores = {"pos_scores": [0.9], "neg_scores": [0.8 - n / 50 for n in range(len(negatives))]}
        return {"query": query, "pos": [positive], "neg": negatives, **scores}

    _write_lines(folder / "rows.jsonl.gz", _own_rows(shape, as_row))


def tuples(folder, shape):
    prose = Prose(shape)
    names = ["positive", *(f"negative_{n}" for n in range(1, 11))]
    columns = {name: prose.passages(shape.rows, shape.passage_bytes) for name in names}
    _write(folder / "rows.parquet", {"anchor": prose.queries(shape.rows, ""), **columns}, 1000)


LAYOUTS = {
    make.__name__: make
    for make in (f2llm, scored, many_files, lighton, tevatron, flagembedding, tuples)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layout", choices=LAYOUTS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--passage-bytes", type=int, default=640)
    parser.add_argument("--row-group-rows", type=int)
    parser.add_argument("--seed", type=int, default=0)
    given = vars(parser.parse_args())
    LAYOUTS[given.pop("layout")](given.pop("folder"), Shape(**given))
