"""Small seeded sources with the holes and repeats of real data."""

import json
import math
import os
import random

import pyarrow as pa
import pyarrow.parquet as pq

WORDS = ["the", "of", "river", "stone", '"quoted"', "back\\slash", "naïve", "東京", "line\nbreak"]
WORDS += ["🙂", "tab\tbed", "a\u2028b", "x"]
SEARCH = "Instruct: Given a question, retrieve passages.\nQuery: "
HOLES = (None, "", " \n", "\u3000")


def pick(rng, choices):
    # Only `random()` is promised to stay the same from one Python to the next.
    return choices[int(rng.random() * len(choices))]


def prose(rng, words):
    return " ".join(pick(rng, WORDS) for _ in range(words))


def write(path, rows, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows)
    pq.write_table(table, path, **settings)
    return path


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


DAMAGES = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) * 2 // 3],
    "zeroed tail": lambda content: content[: len(content) // 2].ljust(len(content), b"\0"),
    "zeroed block": lambda content: (
        content[: len(content) // 3].ljust(len(content) * 2 // 3, b"\0")
        + content[len(content) * 2 // 3 :]
    ),
}


def damage(path, how):
    """Leaves the time of the last change as it was."""
    before = path.stat()
    path.write_bytes(DAMAGES[how](path.read_bytes()))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def f2llm_row(query, passage="right", negatives=("wrong",)):
    numbered = {f"negative_{n}": text for n, text in enumerate(negatives, 1)}
    return {"query": query, "passage": passage, **numbered}


def _messy_rows(rng, count, width, instructions):
    rows = []
    for _ in range(count):
        query = pick(rng, instructions) + prose(rng, pick(rng, (4, 6, 60, 200)))
        prefix = SEARCH if rng.random() < 0.1 else ""
        texts = [prefix + prose(rng, pick(rng, (1, 2, 9))) for _ in range(1 + width)]
        holes = pick(rng, (0, 0, 0, 0.2, 0.9, 1))
        negatives = [pick(rng, HOLES) if rng.random() < holes else text for text in texts[1:]]
        if rows and rng.random() < 0.1:
            twin = pick(rng, rows)
            query, texts[0] = twin["query"], pick(rng, (twin["passage"], texts[0]))
        query, passage = (pick(rng, HOLES) if rng.random() < 0.03 else t for t in (query, texts[0]))
        rows.append(f2llm_row(query, passage, negatives))
    return rows


def make_f2llm(folder, seed=0, rows=100):
    rng = random.Random(seed)
    mixed = [SEARCH, SEARCH, "", "Instruct: Classify it.\nQuery: "]
    mixed.append("Instruct: Identify the topic of it.\nQuery: ")
    for name, width, instructions, group_rows in (
        ("banking77", 24, [SEARCH], 1000),
        ("imdb", 1, [SEARCH], 1000),
        ("msmarco", 24, mixed, 17),
        ("paq", 24, [SEARCH], 1000),
        ("paq_part2", 24, [SEARCH], 1),
        ("sub folder/own C#+", 11, mixed, 40),
    ):
        messy = _messy_rows(rng, rows, width, instructions)
        write(folder / f"{name}.parquet", messy, row_group_size=group_rows)
    return folder


def write_owl(folder, language, queries, documents, scores):
    name = "train-00000-of-00001.parquet"
    queries = [{"query_id": key, "query": text} for key, text in queries.items()]
    documents = [{"document_id": key, "document": text} for key, text in documents.items()]
    write(folder / f"queries_{language}" / name, queries)
    write(folder / f"documents_{language}" / name, documents, row_group_size=50)
    write(folder / f"scores_{language}" / name, [{"split": "train", **s} for s in scores])
    return folder


def make_owl(folder, seed=0, rows=80):
    rng = random.Random(seed)

    def text(words):
        return pick(rng, HOLES) if rng.random() < 0.04 else prose(rng, pick(rng, words))

    def score():
        odd = (-1.0, None, math.nan, math.inf, -0.5, 0.5, 0.5)
        return pick(rng, odd) if rng.random() < 0.15 else round(rng.random(), 2)

    for language in ("go", "python"):
        numbers = sorted(range(0, 3 * rows, 3), key=lambda _: rng.random())
        queries = {f"q_{language}_{n}": text((3, 8)) for n in numbers}
        documents = {f"d_{language}_{n}": text((1, 2, 12)) for n in reversed(numbers)}
        scores = []
        for number in sorted(numbers):
            others = [pick(rng, numbers) for _ in range(pick(rng, (0, 3, 31, 31)))]
            scores.append(
                {
                    "query_id": f"q_{language}_{number}",
                    "document_ids": [f"d_{language}_{n}" for n in (number, *others)],
                    "scores": [score() for _ in range(1 + len(others))],
                    "split": pick(rng, ("train",) * 20 + ("valid", "test", "dev", "validation")),
                }
            )
        write_owl(folder, language, queries, documents, scores)
    return folder
