"""What each role's column is called in the layouts that people use. The first spelling wins."""

from f2llm_pipeline.recipe.options import TASKS

QUERY = ("query", "anchor", "question", "query_text", "sentence1")
# uniem calls its query `text`, which anywhere else is a passage.
UNIEM_QUERY, UNIEM_POSITIVE = "text", "text_pos"

_NOUNS = ("passage", "passages", "ctxs", "doc", "docs", "document", "documents", "text", "texts")


def _names(*stems: str) -> tuple[str, ...]:
    return (*stems, *(f"{stem}_{noun}" for stem in stems for noun in _NOUNS))


# Each of these may also have a number after it, as in `negative_2` or `negative2`.
POSITIVES = (*_names("positive", "positives", "pos"), UNIEM_POSITIVE)
_NEGATIVES = _names("negative", "negatives", "neg")
NEGATIVES = (
    *(f"hard_{name}" for name in _NEGATIVES),
    *_NEGATIVES,
    *("text_neg", "rejected_response"),
    *(f"{kind}_{name}" for kind in ("bm25", "easy", "random") for name in _NEGATIVES),
)
# DPR's are drawn at random, so they are read only in rows that have no others.
SPARE_NEGATIVES = "negative_ctxs"
# These are positives only if no column says so of itself.
GENERAL_PASSAGES = (
    *("passage", "passages", "answer", "context", "document", "documents"),
    *("doc", "docs", "response", "sentence2"),
)

# Passages that are named by their ids in a table of documents.
POSITIVE_IDS = ("positive_document_ids",)
NEGATIVE_IDS = ("negative_document_ids",)
DOCUMENT_ID = ("document_id", "docid", "doc_id", "corpus-id", "corpus_id", "pid")
GENERAL_IDS = ("document_ids", *DOCUMENT_ID)

# The fields of a passage that is an object.
TEXT_FIELDS = ("text", "contents", "content", "passage", "document")
PASSAGE_ID = ("docid", "doc_id", "passage_id", "id", "_id")

SCORES = ("scores", "teacher_scores", "score", "label", "labels")
POSITIVE_SCORES = ("pos_scores", "pos_score", "positive_scores", "positive_score")
NEGATIVE_SCORES = ("neg_scores", "neg_score", "negative_scores", "negative_score")
LABEL = ("label", "labels", "relevance")

ROW_LABELS = {
    "query_id": ("query_id", "query-id", "qid"),
    "prompt": ("prompt",),
    "source": ("source", "subset"),
    "task_type": ("task_type", "type"),
    "split": ("split",),
    "language": ("language",),
}
# Our task type for each value of a `task_type` or of FlagEmbedding's `type`. None says nothing.
TASK_OF_TYPE = {
    **{task: task for task in TASKS},
    "normal": None,
    "only_1neg": None,
    "symmetric_sts": "retrieval",
    "symmetric_class": "classification",
    "symmetric_clustering": "clustering",
}
