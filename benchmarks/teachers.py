"""`mine` and `score` against sentence-transformers. These need the extra `teacher`."""

import ast
import random
import sys
import sysconfig
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import CLI, row, table

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERIES, DOCUMENTS, NEGATIVES = 5000, 6000, 3
RERANKED_ROWS = 500
DIMENSIONS, KEPT = 384, 100


def _documented_functions():
    """Real texts, since made-up ones have too even a number of tokens for their length."""
    for path in sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py")):
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            nodes = () if "site-packages" in path.parts else ast.walk(ast.parse(path.read_bytes()))
            for node in (each for each in nodes if isinstance(each, ast.FunctionDef)):
                if (docstring := ast.get_docstring(node)) and len(node.body) > 1:
                    del node.body[0]
                    yield docstring.encode(errors="replace").decode(), ast.unparse(node)


def _write_data(folder):
    found = list({code: query for query, code in dict(_documented_functions()).items()}.items())
    codes, docstrings = zip(*random.Random(0).sample(found, DOCUMENTS), strict=True)
    queries, documents = pa.array(docstrings[:QUERIES]), pa.array(codes)
    folder.mkdir(parents=True, exist_ok=True)
    pairs = pa.table({"query": queries, "positive": documents[:QUERIES]})
    pq.write_table(pairs, folder / "pairs.parquet")
    pq.write_table(pa.table({"text": documents}), folder / "corpus.parquet")
    rows = pairs[:RERANKED_ROWS]
    for n in range(1, 1 + NEGATIVES):
        rows = rows.append_column(f"negative_{n}", documents[n * len(rows) :][: len(rows)])
    pq.write_table(rows, folder / "tuples.parquet")


def mine_hard_negatives(folder):
    import datasets
    from sentence_transformers import SentenceTransformer, util

    pairs = datasets.Dataset(pq.read_table(f"{folder}/pairs.parquet"))
    corpus = pq.read_table(f"{folder}/corpus.parquet")["text"].to_pylist()
    settings = {"corpus": corpus, "output_format": "n-tuple", "output_scores": True}
    mined = util.mine_hard_negatives(pairs, SentenceTransformer(MODEL), **settings)
    mined.to_parquet(f"{folder}/theirs.parquet")


def predict(folder):
    from sentence_transformers import CrossEncoder

    rows = pq.read_table(f"{folder}/tuples.parquet").to_pylist()
    pairs = [(query, text) for query, *texts in map(dict.values, rows) for text in texts]
    np.save(f"{folder}/theirs.npy", CrossEncoder(RERANKER).predict(pairs))


def _vectors(folder, name, count):
    path = Path(folder, f"{name}-{count}.npy")
    if not path.exists():
        rng = np.random.default_rng(count)
        stored = np.lib.format.open_memmap(path, "w+", np.float16, (count, DIMENSIONS))
        for start in range(0, count, 10_000):
            block = rng.standard_normal(stored[start : start + 10_000].shape, np.float32)
            stored[start : start + 10_000] = block / np.linalg.norm(block, axis=1, keepdims=True)
    return np.load(path, mmap_mode="r")


def search(folder, way, queries, documents):
    """What `mine` runs once texts are embedded, and what `mine_hard_negatives` runs with faiss."""
    queries = _vectors(folder, "queries", int(queries)).astype(np.float32)
    documents = _vectors(folder, "documents", int(documents))
    if way == "floor":  # the products alone, in the blocks that are quickest
        for start in range(0, len(documents), 4096):
            block = documents[start : start + 4096].astype(np.float32)
            for first in range(0, len(queries), 1024):
                queries[first : first + 1024] @ block.T
        return
    if way == "faiss":
        import faiss

        index = faiss.IndexFlatIP(DIMENSIONS)
        index.add(documents.astype(np.float32))
        for start in range(0, len(queries), 16_384):
            index.search(queries[start : start + 16_384], KEPT)
        return
    from f2llm_pipeline.teacher import outputs, search, similarity, tables

    for start in range(0, len(queries), tables.ROWS_A_TASK):
        own = queries[start : start + tables.ROWS_A_TASK]
        rows, ceilings = np.arange(len(own)), np.full(len(own), 0.9, np.float32)
        searches = search.Searches(own, rows, ceilings, np.empty((len(own), 0)), rows, rows)
        blocks = np.split(
            documents, range(outputs.CHUNK_TEXTS, len(documents), outputs.CHUNK_TEXTS)
        )
        search.search(searches, blocks, KEPT, similarity.OnNumPy())


def _agreement(folder, out):
    """The largest difference of a score, and the rows whose negatives differ."""
    texts = dict(zip(*pq.read_table(out / "documents").select([0, 2]).to_pydict().values()))  # noqa: B905
    queries = dict(zip(*pq.read_table(out / "queries").to_pydict().values()))  # noqa: B905
    ours = {
        (queries[r["query_id"]], texts[r["document_ids"][0]]): r
        for r in pq.read_table(out / "scores").to_pylist()
    }
    gap, differing = 0, 0
    for query, *passages, scores in map(
        dict.values, pq.read_table(folder / "theirs.parquet").to_pylist()
    ):
        own = ours[query, passages[0]]
        gap = max(gap, np.abs(np.subtract(own["scores"], scores)).max())
        differing += {texts[each] for each in own["document_ids"]} != set(passages)
    return f"scores within {gap:.0e}; other negatives in {differing} rows"


def teachers(bench):
    folder, out = bench.folder / "teachers", bench.out / "out"
    _write_data(folder)
    table("Job", "Ours", "The other", "Ratio", "Agreement")

    def compare(label, ours, other, agreement=""):
        row(label, ours, other, f"**{other.seconds / ours.seconds:.2f}×**", agreement)

    theirs = bench.module("teachers", "mine_hard_negatives", folder)
    mining = ("--corpus", folder / "corpus.parquet", "--depth", NEGATIVES, "--nv-threshold", "off")
    for precision in ("auto", "float32"):
        options = ("--teacher", MODEL, "--out", out, "--precision", precision, *mining)
        ours = bench.time(*CLI, "mine", folder / "pairs.parquet", *options)
        used = "bfloat16" if "bfloat16" in ours.output else "float32"
        compare(f"`mine` in {used}", ours, theirs, _agreement(folder, out))
        if used == "float32":
            break

    theirs = bench.module("teachers", "predict", folder)
    options = ("--teacher", RERANKER, "--out", out, "--precision", "float32")
    ours = bench.time(*CLI, "score", folder / "tuples.parquet", *options)
    scores = np.ravel(pq.read_table(out / "scores")["scores"].to_pylist())
    gap = np.abs(scores - np.load(folder / "theirs.npy")).max()
    compare("`score` with a cross-encoder", ours, theirs, f"scores within {gap:.0e}")


def searching(bench):
    folder = bench.folder / "teachers"
    folder.mkdir(parents=True, exist_ok=True)
    table("Queries × documents", "Ours", "faiss", "Ratio", "Floor")
    for queries, documents in ((20_000, 200_000), (8192, 1_000_000)):
        _vectors(folder, "queries", queries), _vectors(folder, "documents", documents)
        ours, other, floor = (
            bench.module("teachers", "search", folder, way, queries, documents)
            for way in ("ours", "faiss", "floor")
        )
        ratio, best = (f"{other.seconds / each.seconds:.2f}×" for each in (ours, floor))
        least = f"{floor.seconds:.1f} s ({best})"
        row(f"{queries:,} × {documents:,}", ours, other, f"**{ratio}**", least)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
