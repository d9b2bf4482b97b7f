"""`retrieval_set`: Tevatron rows as the queries, corpus and judgments of an evaluation."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from f2llm_pipeline.base.errors import F2LLMError

_COLUMNS = {"query_id", "query", "positive_passages", "negative_passages"}


class RetrievalSet(TypedDict):
    queries: dict[str, str]
    corpus: dict[str, str]
    relevant_docs: dict[str, set[str]]


class _Texts:
    """Each text once, under the first id that it came with."""

    def __init__(self) -> None:
        self.by_id: dict[str, str] = {}
        self._ids: dict[str, str] = {}

    def add(self, given_id: object, text: str) -> str:
        if text not in self._ids:
            key = str(given_id)
            while key in self.by_id:
                key = f"{key}:{len(self.by_id)}"
            self._ids[text], self.by_id[key] = key, text
        return self._ids[text]

    def add_passage(self, passage: Mapping[str, Any]) -> str:
        title, text = passage.get("title"), passage["text"]
        return self.add(passage.get("docid"), f"{title} {text}" if title else text)


def retrieval_set(rows: Iterable[Mapping[str, Any]]) -> RetrievalSet:
    """The arguments of sentence-transformers' `InformationRetrievalEvaluator`, from Tevatron rows.

    The corpus is every passage of the rows. Equal texts count as one, so a copy of a positive is
    never a miss, and a query that has several rows has all of their positives.

    >>> from f2llm_tevatron import load_dataset
    >>> held_out = load_dataset("sample", name="680k", split="validation", holdout=20)
    >>> len(retrieval_set(held_out)["queries"])
    20
    """
    if isinstance(rows, Mapping):
        raise F2LLMError('retrieval_set takes one split. Give it, say, rows["validation"].')
    queries, corpus, relevant = _Texts(), _Texts(), dict[str, set[str]]()
    for row in rows:
        if not (isinstance(row, Mapping) and row.keys() >= _COLUMNS):
            raise F2LLMError('retrieval_set takes Tevatron rows. Load them with schema="tevatron".')
        positives = relevant.setdefault(queries.add(row["query_id"], row["query"]), set())
        positives.update(map(corpus.add_passage, row["positive_passages"]))
        for passage in row["negative_passages"]:
            corpus.add_passage(passage)
    if not relevant:
        raise F2LLMError("retrieval_set was given no rows. holdout=N makes a validation split.")
    return {"queries": queries.by_id, "corpus": corpus.by_id, "relevant_docs": relevant}
