"""The embedded source: docstrings and functions from the running Python's standard library."""

import ast
import re
import sys
import sysconfig
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.base.cache import Cache

_PACKAGES = ("asyncio", "email", "http", "json", "logging", "unittest", "urllib")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_TEACHER_DEPTH = 32
_VOCABULARY = 2048
_INSTRUCTIONS = {
    "retrieval": "Given a docstring, retrieve the Python function that it describes.",
    "clustering": "Identify the topic of the given docstring.",
    "classification": "Classify the given Python function as a method or a plain function.",
}


@dataclass(frozen=True)
class _Function:
    module: str
    docstring: str
    code: str

    @property
    def group(self) -> str:
        return self.module if self.module in _PACKAGES else "modules"


def sample_folder(cache: Cache, scored: bool) -> Path:
    """The sample in Owl's layout or in F2LLM's, made on first use."""
    folder = cache.path("samples", sys.version, sysconfig.get_path("stdlib"))
    # Not made afresh on request: other streams may be reading it, and it would be the same.
    Cache(cache.root).make_folder(folder, partial(_write_sample, folder))
    return folder / ("scored" if scored else "f2llm")


def _write_sample(folder: Path) -> None:
    functions = list({f.docstring: f for f in _documented_functions()}.values())
    similarity = _similarity([f.docstring for f in functions], [f.code for f in functions])
    ranking = np.argsort(-similarity, axis=1, kind="stable")
    _write_f2llm(folder / "f2llm", functions, ranking)
    _write_scored(folder / "scored", functions, similarity, ranking)


def _documented_functions() -> Iterator[_Function]:
    stdlib = Path(sysconfig.get_path("stdlib"))
    files = [*stdlib.glob("*.py"), *(f for p in _PACKAGES for f in (stdlib / p).glob("*.py"))]
    for file in sorted(files):
        source = file.read_text(encoding="utf-8", errors="replace")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            body = ast.parse(source).body
        lines = source.split("\n")
        methods = [node for top in body if isinstance(top, ast.ClassDef) for node in top.body]
        for node in (*body, *methods):
            if isinstance(node, _FUNCTIONS) and len(node.body) > 1:
                docstring = ast.get_docstring(node) or ""
                # The passage leaves the docstring out, or it would hold its own query.
                head = lines[node.lineno - 1 : node.body[0].lineno - 1]
                rest = lines[node.body[0].end_lineno : node.end_lineno]
                if len(docstring) >= 20 and docstring.replace("\n", "").isprintable():
                    module = file.relative_to(stdlib).parts[0].removesuffix(".py")
                    yield _Function(module, docstring, textwrap.dedent("\n".join(head + rest)))


def _similarity(queries: list[str], passages: list[str]) -> Array:
    """Cosine of word sets, with rarer words weighing more.

    The weights are small integers, so the sums are exact and every machine gets the same scores.
    """
    words = [set(re.findall(r"[a-z]{3,}", text.lower())) for text in queries + passages]
    counts = Counter(word for text in words for word in text)
    vocabulary = sorted(counts, key=lambda word: (-counts[word], word))[:_VOCABULARY]
    columns = {word: column for column, word in enumerate(vocabulary)}
    vectors = np.zeros((len(words), len(vocabulary)), np.float32)
    for row, text in enumerate(words):
        vectors[row, [columns[word] for word in text if word in columns]] = 1
    vectors *= np.array([(len(words) // counts[w]).bit_length() for w in vocabulary], np.float32)
    norms = np.sqrt(np.maximum((vectors * vectors).sum(axis=1), 1))[:, None]
    count = len(queries)
    return np.asarray(vectors[:count] @ vectors[count:].T / norms[:count] / norms[count:].T)


def _write(path: Path, rows: list[dict[str, object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=256)


def _f2llm_row(task: str, query: str, passage: str, negatives: list[str]) -> dict[str, object]:
    numbered = {f"negative_{number}": text for number, text in enumerate(negatives[:24], 1)}
    query = f"Instruct: {_INSTRUCTIONS[task]}\nQuery: {query}"
    return {"query": query, "passage": passage, **numbered}


def _write_f2llm(folder: Path, functions: list[_Function], ranking: Array) -> None:
    files: dict[str, list[dict[str, object]]] = {}
    for index, function in enumerate(functions):
        others = [functions[other] for other in ranking[index, :100] if other != index]
        rows = {
            function.group: _f2llm_row(
                "retrieval", function.docstring, function.code, [other.code for other in others]
            )
        }
        kin = [other.docstring for other in others if other.module == function.module]
        strangers = [other.docstring for other in others if other.module != function.module]
        if index % 10 == 0 and kin and len(strangers) >= 24:
            rows["topics"] = _f2llm_row("clustering", function.docstring, kin[0], strangers)
        if index % 20 == 0:
            labels = ["plain function", "method"]
            label = labels.pop("(self" in function.code.partition("\n")[0])
            rows["kinds"] = _f2llm_row("classification", function.code, label, labels)
        for name, row in rows.items():
            files.setdefault(name, []).append(row)
    for name, file_rows in files.items():
        _write(folder / f"stdlib_{name}.parquet", file_rows)


def _write_scored(folder: Path, functions: list[_Function], scores: Array, ranking: Array) -> None:
    tables: dict[str, list[dict[str, object]]] = {"queries": [], "documents": [], "scores": []}
    for index, function in enumerate(functions):
        top = ranking[index, :_TEACHER_DEPTH].tolist()
        candidates = [index, *(other for other in top if other != index)]
        teacher = scores[index, candidates].tolist()
        if index not in top:
            teacher[0] = -1.0
        ids = [f"d_python_{candidate}" for candidate in candidates]
        query_id = f"q_python_{index}"
        tables["queries"].append({"query_id": query_id, "query": function.docstring})
        tables["documents"].append({"document_id": ids[0], "document": function.code})
        tables["scores"].append({"query_id": query_id, "document_ids": ids, "scores": teacher})
    for table, rows in tables.items():
        _write(folder / f"{table}_python" / "train-00000-of-00001.parquet", rows)
