"""The product written plainly from `docs/`, one row at a time. It shares no code with it."""

import hashlib
import math
import re
import unicodedata
from collections import Counter
from fractions import Fraction
from functools import cache
from pathlib import Path

import pyarrow.parquet as pq

MASK = 2**64 - 1
SAMPLED = {"size": 680_000, "tasks": ["retrieval"]}
PRESETS = {
    "full": {},
    "680k": SAMPLED,
    "lenbalanced_680k": {**SAMPLED, "length_edges": [100, 300], "length_weights": [1, 1, 1]},
    "lenbal6633_680k": {**SAMPLED, "length_edges": [100], "length_weights": [2, 1]},
    "owl_kd": {"negatives": "top", "nv_threshold": 0.99},
}
DEFAULTS = {
    "size": "all",
    "seed": 42,
    "neg_k": 7,
    "negatives": "random",
    "min_negatives": 1,
    "nv_threshold": "off",
    "exclude": [],
    "tasks": ["retrieval", "clustering", "classification"],
    "length_edges": [],
    "length_weights": [1],
    "tokenizer": "answerdotai/ModernBERT-base",
    "instruction": "keep",
    "metadata": False,
    "score_scale": 1,
    "shuffle": False,
    "holdout": 0,
    "holdout_seed": 42,
    "evaluation_queries": [],
    "max_per_source": "all",
    "dedupe": False,
}
KNOWN_FILES = {"imdb": "classification", "banking77": "clustering", "msmarco": "retrieval"}
KNOWN_FILES["paq"] = "retrieval"


def child_key(parent, number):
    z = (parent + number * 0x9E3779B97F4A7C15) & MASK
    z = ((z ^ z >> 30) * 0xBF58476D1CE4E5B9) & MASK
    z = ((z ^ z >> 27) * 0x94D049BB133111EB) & MASK
    return z ^ z >> 31


def row_key(purpose, seed, path, row):
    file_key = hashlib.sha256(f"{purpose}:{seed}:{path}".encode()).digest()[:8]
    return child_key(int.from_bytes(file_key, "little"), row + 1)


@cache
def load_tokenizer(name):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)


def token_count(text, name=DEFAULTS["tokenizer"]):
    return len(load_tokenizer(name)(text, truncation=True, max_length=512)["input_ids"])


def without_instruction(text):
    if text and text.startswith("Instruct:") and "\nQuery:" in text:
        return text.split("\nQuery:", 1)[1].removeprefix(" ")
    return text


def loosely(query):
    return "".join(unicodedata.normalize("NFKC", without_instruction(query)).casefold().split())


def is_usable(text):
    return bool(text and text.strip())


def task_from_instruction(query):
    if (query or "").startswith("Instruct: Classify"):
        return "classification"
    return "clustering" if (query or "").startswith("Instruct: Identify the topic") else "retrieval"


def parquet_paths(folder, pattern="*.parquet"):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob(pattern))


def read_f2llm(folder):
    position = 0
    for path in parquet_paths(folder):
        source = re.sub(r"_part\d+$", "", Path(path).stem)
        for number, row in enumerate(pq.read_table(folder / path).to_pylist()):
            columns = sorted(int(name[9:]) for name in row if name.startswith("negative_"))
            yield {
                "path": path,
                "number": number,
                "source": source,
                "query_id": str(position),
                "query": row["query"],
                "task": KNOWN_FILES.get(source) or task_from_instruction(row["query"]),
                "positive": (row["passage"], None),
                "candidates": [(n, row[f"negative_{n}"], None) for n in columns],
            }
            position += 1


def read_owl(folder):
    def table(name):
        paths = parquet_paths(folder / name)
        return [row for path in paths for row in pq.read_table(folder / name / path).to_pylist()]

    for path in parquet_paths(folder, "scores_*/*.parquet"):
        language = path.split("/")[0].removeprefix("scores_")
        queries = {row["query_id"]: row["query"] for row in table(f"queries_{language}")}
        documents = {row["document_id"]: row["document"] for row in table(f"documents_{language}")}
        for number, row in enumerate(pq.read_table(folder / path).to_pylist()):
            scores = [math.nan if score in (None, -1) else score for score in row["scores"]]
            passages = [(documents[i], s) for i, s in zip(row["document_ids"], scores, strict=True)]
            yield {
                "path": path,
                "number": number,
                "source": language,
                "language": language,
                "split": row["split"],
                "query_id": row["query_id"],
                "query": queries[row["query_id"]],
                "task": "retrieval",
                "positive": passages[0],
                "candidates": [(n, *passage) for n, passage in enumerate(passages[1:], 1)],
            }


def read(folder):
    if not isinstance(folder, dict):
        yield from (read_owl if any(folder.glob("scores_*")) else read_f2llm)(folder)
        return
    rows = [(label, row) for label, own in sorted(folder.items()) for row in read(own)]
    all_scored = all("language" in row for _, row in rows)
    for label, row in rows:
        row["path"], row["source"] = f"{label}/{row['path']}", f"{label}/{row['source']}"
        yield {**row, "query_id": f"{label}:{row['query_id']}", "hides_scores": not all_scored}


def passes(score, positive_score, threshold):
    if score is None:
        return True
    if not math.isfinite(score) or threshold == "off":
        return math.isfinite(score)
    return score < (threshold if positive_score >= 0 else 2 - threshold) * positive_score


def convert(row, options):
    """The reason to drop the row, or None after giving it its negatives."""
    emit = without_instruction if options["instruction"] == "strip" else lambda text: text
    row["query"] = emit(row["query"])
    positive, positive_score = row["positive"] = emit(row["positive"][0]), row["positive"][1]
    if row.get("split") in ("valid", "validation", "dev", "test"):
        return "evaluation_split"
    if row["task"] not in options["tasks"]:
        return "other_task"
    if not is_usable(row["query"]):
        return "unusable_query"
    if not is_usable(positive):
        return "unusable_positive"
    if positive_score is not None and not math.isfinite(positive_score):
        return "missing_score"
    usable = [
        (position, emit(text), score)
        for position, text, score in row["candidates"]
        if is_usable(emit(text))
        and emit(text) != positive
        and passes(score, positive_score, options["nv_threshold"])
    ]
    if options["negatives"] == "random":
        key = row_key("sample", options["seed"], row["path"], row["number"])
        usable.sort(key=lambda candidate: child_key(key, candidate[0]))
    else:
        usable.sort(key=lambda candidate: (-(candidate[2] or 0), candidate[0]))
    distinct = {}
    for candidate in usable:
        distinct.setdefault(candidate[1], candidate)
    if len(distinct) < options["min_negatives"]:
        return "too_few_negatives"
    limit = None if options["neg_k"] == "all" else options["neg_k"]
    row["negatives"] = [(text, score) for _, text, score in sorted(list(distinct.values())[:limit])]
    return None


def as_tevatron(row, options):
    def passage(text, score):
        scored = (
            {}
            if score is None or row.get("hides_scores")
            else {"score": score * options["score_scale"]}
        )
        return {
            "docid": hashlib.md5(text.encode()).hexdigest(),
            "title": "",
            "text": text,
            **scored,
        }

    return {
        "query_id": row["query_id"],
        "query": row["query"],
        "positive_passages": [passage(*row["positive"])],
        "negative_passages": [passage(*negative) for negative in row["negatives"]],
        **(
            {"language": row["language"]}
            if "language" in row and not row.get("hides_scores")
            else {}
        ),
        **({"source": row["source"], "task_type": row["task"]} if options["metadata"] else {}),
    }


def build(folder, name, **given):
    """The rows of each split, and the drops by reason."""
    options = {**DEFAULTS, **PRESETS[name], **given}
    dropped = Counter()

    def by_key(purpose, rows, seed=options["seed"]):
        return sorted(rows, key=lambda row: row_key(purpose, seed, row["path"], row["number"]))

    def capped(rows, seed):
        cap = None if options["max_per_source"] == "all" else options["max_per_source"]
        groups = ([r for r in rows if r["source"] == s] for s in {row["source"] for row in rows})
        return [row for group in groups for row in by_key("cap", group, seed)[:cap]]

    def keep(rows, kept, reason):
        kept = set(map(id, kept))
        dropped[reason] += len(rows) - len(kept)
        return [row for row in rows if id(row) in kept]

    rows = []
    for row in read(folder):
        if row["source"] not in options["exclude"]:
            if reason := convert(row, options):
                dropped[reason] += 1
            else:
                rows.append(row)

    banned = set(map(loosely, options["evaluation_queries"]))
    rows = keep(rows, [row for row in rows if loosely(row["query"]) not in banned], "contaminated")
    if options["dedupe"]:
        firsts = {(row["query"], row["positive"][0]): row for row in reversed(rows)}
        rows = keep(rows, firsts.values(), "duplicate")
    splits, own_seed = {}, options["holdout_seed"]
    validation = by_key("holdout", capped(rows, own_seed), own_seed)[: options["holdout"]]
    rows = keep(rows, capped(rows, options["seed"]) + validation, "over_source_cap")
    if options["holdout"]:
        held = set(map(id, validation))
        splits["validation"] = [row for row in rows if id(row) in held]
        for row in validation:
            convert(row, {**options, "seed": own_seed})
        banned = {loosely(row["query"]) for row in splits["validation"]}
        rows = [row for row in rows if id(row) not in held]
        clean = [row for row in rows if loosely(row["query"]) not in banned]
        rows = keep(rows, clean, "shares_validation_query")
    if options["size"] != "all":
        edges, weights, sampled = options["length_edges"], options["length_weights"], []
        bins = [[] for _ in weights]
        for row in rows:
            length = token_count(row["query"], options["tokenizer"]) if edges else 0
            bins[sum(length >= edge for edge in edges)].append(row)
        for members, weight in zip(bins, weights, strict=True):
            quota = math.ceil(options["size"] * Fraction(weight, sum(weights)))
            assert len(members) >= quota
            sampled += by_key("sample", members)[:quota]
        rows = keep(rows, sampled, "not_sampled")
    splits["train"] = rows
    for split, members in splits.items():
        seed = own_seed if split == "validation" else options["seed"]
        ordered = by_key("shuffle", members, seed) if options["shuffle"] else members
        splits[split] = [as_tevatron(row, options) for row in ordered]
    return splits, dict(+dropped)


def rows(folder, name, **given):
    return build(folder, name, **given)[0]["train"]


def in_schema(row, schema, neg_k=7, prompt=None):
    """A Tevatron row as another trainer wants it."""
    positives, negatives = row["positive_passages"], row["negative_passages"]
    group = [positives[0], *(negatives[n % len(negatives)] for n in range(neg_k))]
    scored = "score" in positives[0]

    def texts(passages):
        return [f"{p['title']} {p['text']}" if p["title"] else p["text"] for p in passages]

    def each(key, passages):
        return [passage[key] for passage in passages]

    if schema == "sentence-transformers":
        names = ["positive", *(f"negative_{n}" for n in range(1, neg_k + 1))]
        scores = {"scores": each("score", group)} if scored else {}
        return {"query": row["query"], **dict(zip(names, texts(group), strict=True)), **scores}
    if schema == "pylate":
        return {"query": row["query"], "documents": texts(group), "scores": each("score", group)}
    if schema == "flagembedding":
        flat = {"query": row["query"], "pos": texts(positives), "neg": texts(negatives)}
        if scored:
            flat |= {"pos_scores": each("score", positives), "neg_scores": each("score", negatives)}
        return flat if prompt is None else {**flat, "prompt": prompt}
    if schema == "labeled-list":
        labels = [1] * len(positives) + [0] * len(negatives)
        return {"query": row["query"], "passages": texts(positives + negatives), "labels": labels}
    if schema == "tevatron-ids":
        return {
            "query_id": row["query_id"],
            "query_text": row["query"],
            "positive_document_ids": each("docid", positives),
            "negative_document_ids": each("docid", negatives),
        }
    return row
