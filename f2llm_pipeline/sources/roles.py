"""Which fields of a file hold the query, the passages, their scores and the row's labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class PassageColumn:
    text: str  # or, with `by_id`, the field of ids
    is_list: bool
    by_id: bool = False
    number: int | None = None
    title: str | None = None
    docid: str | None = None
    score: str | None = None


@dataclass(frozen=True)
class Roles:
    """Without negatives, `label` or else `scores` may divide one list into both sides."""

    query: str | None  # None if it is looked up by `query_id`
    positives: tuple[PassageColumn, ...]
    negatives: tuple[PassageColumn, ...]
    scores: str | None = None  # of all of a row's passages, the positives' first
    positive_scores: str | None = None
    negative_scores: str | None = None
    label: str | None = None
    is_ranked: bool = False  # the one list starts with the positive
    # Each role of `spellings.ROW_LABELS` that the file has, and its field.
    row_labels: tuple[tuple[str, str], ...] = ()

    @property
    def passages(self) -> tuple[PassageColumn, ...]:
        return self.positives + self.negatives

    @property
    def has_scores(self) -> bool:
        return bool(self.scores or self.positive_scores or self.positives[0].score)

    def without_scores(self) -> Roles:
        return replace(
            self,
            positives=tuple(replace(each, score=None) for each in self.positives),
            negatives=tuple(replace(each, score=None) for each in self.negatives),
            scores=None,
            positive_scores=None,
            negative_scores=None,
        )

    def fields_by_role(self) -> dict[str, list[str]]:
        found: dict[str, Sequence[str | None]] = {
            "query": [self.query],
            "positives": [each.text for each in self.positives],
            "negatives": [each.text for each in self.negatives],
            "titles": [each.title for each in self.passages],
            "docids": [each.docid for each in self.passages],
            "scores": [self.scores],
            "positive_scores": [self.positive_scores, *(each.score for each in self.positives)],
            "negative_scores": [self.negative_scores, *(each.score for each in self.negatives)],
            "label": [self.label],
            **{role: [name] for role, name in self.row_labels},
        }
        return {role: kept for role, names in found.items() if (kept := [n for n in names if n])}
