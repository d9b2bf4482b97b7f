"""The baseline: the row-by-row method that the upstream cards describe, written with care.

It reads in batches, skips files that it does not need, tokenizes in batches, and hashes only the
passages that it writes.
"""

import hashlib
import json
import math
import random
import sys
from pathlib import Path

import pyarrow.parquet as pq

NOT_RETRIEVAL = ("reddit_clustering_p2p", "arxiv_clustering_s2s", "imdb")
NEGATIVES = 7
BINS = {
    "680k": ([], [1]),
    "lenbalanced_680k": ([100, 300], [1, 1, 1]),
    "lenbal6633_680k": ([100], [2, 1]),
}


def batches(paths):
    for path in paths:
        for batch in pq.ParquetFile(path).iter_batches(batch_size=1024):
            yield batch.to_pylist()


def passage(text, **extra):
    return {"docid": hashlib.md5(text.encode()).hexdigest(), "title": "", "text": text, **extra}


def is_usable(text):
    return bool(text) and not text.isspace()


def tevatron_row(number, row, rng):
    positive = row["passage"]
    negatives = [
        text
        for name, text in row.items()
        if name.startswith("negative_") and is_usable(text) and text != positive
    ]
    drawn = rng.sample(negatives, min(NEGATIVES, len(negatives)))
    return {
        "query_id": str(number),
        "query": row["query"],
        "positive_passages": [passage(positive)],
        "negative_passages": [passage(text) for text in drawn],
    }


def full(source):
    rng = random.Random(42)
    rows = (row for batch in batches(sorted(Path(source).glob("*.parquet"))) for row in batch)
    for number, row in enumerate(rows):
        if is_usable(row["query"]) and is_usable(row["passage"]):
            yield tevatron_row(number, row, rng)


def sampled(source, name, size):
    rng, (edges, weights) = random.Random(42), BINS[name]
    quotas = [math.ceil(size * weight / sum(weights)) for weight in weights]
    reservoirs, seen, number = [[] for _ in quotas], [0] * len(quotas), 0
    if edges:
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained("answerdotai/ModernBERT-base")
    paths = [p for p in sorted(Path(source).glob("*.parquet")) if p.stem not in NOT_RETRIEVAL]
    for batch in batches(paths):
        lengths = [0] * len(batch)
        if edges:
            encoded = tokenizer([row["query"] for row in batch], truncation=True, max_length=512)
            lengths = map(len, encoded["input_ids"])
        for row, length in zip(batch, lengths, strict=True):
            number += 1
            if not (is_usable(row["query"]) and is_usable(row["passage"])):
                continue
            which = sum(length >= edge for edge in edges)
            seen[which] += 1
            if len(reservoirs[which]) < quotas[which]:
                reservoirs[which].append((number, row))
            elif (slot := rng.randrange(seen[which])) < quotas[which]:
                reservoirs[which][slot] = (number, row)
    for reservoir in reservoirs:
        for number, row in reservoir:
            yield tevatron_row(number, row, rng)


def owl_kd(source):
    def rows(table, language):
        paths = sorted(Path(source, f"{table}_{language}").glob("*.parquet"))
        return (row for batch in batches(paths) for row in batch)

    for language in sorted(p.name.removeprefix("scores_") for p in Path(source).glob("scores_*")):
        queries = {row["query_id"]: row["query"] for row in rows("queries", language)}
        documents = {row["document_id"]: row["document"] for row in rows("documents", language)}
        for row in rows("scores", language):
            (positive, best), *candidates = zip(row["document_ids"], row["scores"], strict=True)
            hard = [(key, score) for key, score in candidates if -1 != score < 0.99 * best]
            if best != -1 and hard:
                yield {
                    "query_id": row["query_id"],
                    "query": queries[row["query_id"]],
                    "positive_passages": [passage(documents[positive], score=best)],
                    "negative_passages": [
                        passage(documents[key], score=s) for key, s in hard[:NEGATIVES]
                    ],
                    "language": language,
                }


if __name__ == "__main__":
    name, source, out, size = sys.argv[1:]
    rows = sampled(source, name, int(size)) if name in BINS else globals()[name](source)
    with open(out, "w", encoding="utf-8") as file:
        for row in rows:
            file.write(json.dumps(row) + "\n")
