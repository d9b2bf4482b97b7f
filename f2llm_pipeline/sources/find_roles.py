"""Which column of a file takes which role. Every guess about columns is made here."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import NoReturn

from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.formats.base import field_name
from f2llm_pipeline.formats.tables import Table
from f2llm_pipeline.recipe.options import ReadOptions
from f2llm_pipeline.sources import spellings
from f2llm_pipeline.sources.roles import PassageColumn, Roles

_NUMBERED = re.compile(r"(.*?[a-z])[ _-]?(\d{1,5})")
_NUMERIC = re.compile(r"(?i)(?:[-+\d.,e\s\[\]]++|nan|inf|none|null|true|false)++[a-z]{0,4}")
# A `source` with more values than this in its first thousand rows is a URL or the like.
_MOST_SOURCES_SEEN = 500


class NoQueryError(F2LLMError):
    """The file may not be a file of rows at all."""


def names_a_query(columns: Iterable[str], options: ReadOptions) -> bool:
    wanted = {
        *spellings.QUERY,
        *spellings.ROW_LABELS["query_id"],
        spellings.UNIEM_POSITIVE,
        *options.chosen_columns.get("query", ()),
    }
    return bool(wanted.intersection(field_name([column]) for column in columns))


def find_roles(table: Table, options: ReadOptions) -> Roles:
    return _Finder(table, options).roles()


class _Finder:
    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table, self.fields = table, table.index.fields
        self.columns = list(dict.fromkeys(self._column_of(name) for name in self.fields))
        # A choice applies to the files that have its column, so unlike files can share a folder.
        self.chosen = {
            role: [name for pattern in patterns for name in self._matching(pattern)]
            for role, patterns in options.chosen_columns.items()
            if not patterns or any(map(self._matching, patterns))
        }
        if self.columns == ["1", "2", "3"] and not {"query", "positives"} & self.chosen.keys():
            self.chosen |= {"query": ["1"], "positives": ["2"], "negatives": ["3"]}
        self.taken = {name for names in self.chosen.values() for name in names}

    def _column_of(self, name: str) -> str:
        return field_name(self.fields[name].spellings[0][:1])

    def _exists(self, name: str) -> bool:
        return name in self.fields or any(each.startswith(f"{name}.") for each in self.fields)

    def _matching(self, pattern: str) -> list[str]:
        if self._exists(pattern):
            return [pattern]
        found = [name for name in self.columns if fnmatchcase(name, pattern)]
        return sorted(found, key=lambda name: (_stem_and_number(name)[1] or 0, name))

    def _refuse(self, problem: str, error: type[F2LLMError] = F2LLMError) -> NoReturn:
        shown = ", ".join(list(self.fields)[:40]) or "none"
        raise error(f"{self.table.file.path} {problem} Its columns are: {shown}.")

    def _one(self, role: str, names: Iterable[str], fits: Callable[[str], object]) -> str | None:
        if role not in self.chosen:
            return next(
                (n for n in names if n in self.fields and n not in self.taken and fits(n)), None
            )
        for name in self.chosen[role]:
            if name not in self.fields:
                self._refuse(
                    f"has objects in {name!r}. Name a field with --columns {role}={name}.FIELD."
                )
            return name
        return None

    def roles(self) -> Roles:
        row_labels = self._row_labels()
        query = self._query("query_id" in row_labels)
        # Where queries are looked up by id, so are passages.
        negatives = self._side(
            "negatives", spellings.NEGATIVES if query else (), spellings.NEGATIVE_IDS
        )
        positives = self._side("positives", spellings.POSITIVES, spellings.POSITIVE_IDS)
        is_general = not positives or (
            "positives" in self.chosen and positives[0].text in spellings.GENERAL_IDS
        )
        positives = positives or self._general_passage(by_id=query is None)
        if query is None and not positives[0].by_id:
            self._no_query()
        if len({each.by_id for each in positives + negatives}) > 1:
            self._refuse("has both ids and texts of passages. Choose with --columns.")
        if positives[0].text != "positive_passages.text":  # only Tevatron rows carry Owl's
            row_labels.pop("language", None)
        roles = Roles(query, positives, negatives, row_labels=tuple(row_labels.items()))
        return self._with_scores(roles if negatives else self._divided(roles, is_general))

    def _query(self, has_id: bool) -> str | None:
        uniem = [spellings.UNIEM_QUERY] * (spellings.UNIEM_POSITIVE in self.fields)
        names = (*spellings.QUERY, *uniem)
        query = self._one("query", names, self.table.holds) or self._one("query", names, bool)
        if query is None and not has_id:
            self._no_query()
        if query and "query" not in self.chosen and self.table.holds(query) == "number":
            self._refuse(
                f"has only numbers in {query!r}. If they are texts, add --columns query={query}."
            )
        return query

    def _no_query(self) -> NoReturn:
        self._refuse(
            "has no query column. Name the roles, as in --columns query=A positives=B negatives=C.",
            NoQueryError,
        )

    def _row_labels(self) -> dict[str, str]:
        def fits(role: str, name: str) -> bool:
            if self.fields[name].is_list or self.table.holds(name) not in ("text", "number"):
                return False
            if role == "task_type":
                return name == role or set(self.table.first_values(name)) <= {
                    *spellings.TASK_OF_TYPE
                }
            return role != "source" or len(set(self.table.first_values(name))) <= _MOST_SOURCES_SEEN

        found = {
            role: self._one(role, names, partial(fits, role))
            for role, names in spellings.ROW_LABELS.items()
        }
        return {role: name for role, name in found.items() if name}

    def _side(
        self, role: str, names: Sequence[str], ids: Sequence[str]
    ) -> tuple[PassageColumn, ...]:
        if role in self.chosen:
            return tuple(map(self._passages, self.chosen[role]))
        ranks = {name: rank for rank, name in enumerate((*names, *ids))}
        found = []
        for column in self.columns:
            stem, number = _stem_and_number(column)
            if stem in ranks and column not in self.taken:
                found.append((ranks[stem], number or 0, column))
        side = tuple(self._passages(column) for *_, column in sorted(found))
        side = tuple(each for each in side if not each.by_id) or side  # texts spare a join
        held = {self.table.holds(each.text) for each in side if not each.by_id}
        if "number" in held and "text" not in held:
            name = side[0].text
            self._refuse(
                f"has only numbers in {name!r}. If they are texts, add --columns {role}={name}."
            )
        return side

    def _general_passage(self, by_id: bool) -> tuple[PassageColumn, ...]:
        def found(names: Sequence[str]) -> list[str]:
            return [name for name in names if self._exists(name) and name not in self.taken]

        ids = found(spellings.GENERAL_IDS if by_id else spellings.GENERAL_IDS[:1])
        names = ids[:1] if by_id else found(spellings.GENERAL_PASSAGES) or ids[:1]
        if len(names) > 1:
            choices = " or ".join(f"--columns positives={name}" for name in names)
            self._refuse(
                f"has {' and '.join(names)}, and either could be the positive. Add {choices}."
            )
        if not names:
            if by_id:
                self._no_query()
            self._refuse("has no column of positives. Name it, as in --columns positives=A.")
        if self.table.holds(names[0]) == "number" and names != ids[:1]:
            self._refuse(
                f"has only numbers in {names[0]!r}. If they are texts, add "
                f"--columns positives={names[0]}."
            )
        return (self._passages(names[0]),)

    def _passages(self, name: str) -> PassageColumn:
        def inner(owner: str, names: Iterable[str]) -> str | None:
            return next((f"{owner}.{n}" for n in names if self.table.holds(f"{owner}.{n}")), None)

        text = inner(name, spellings.TEXT_FIELDS) or name
        if text not in self.fields:  # objects whose texts are all null, or that have none
            text = next(
                (f"{name}.{n}" for n in spellings.TEXT_FIELDS if f"{name}.{n}" in self.fields), ""
            )
            if not text:
                self._refuse(
                    f"has objects with no text in {name!r}. Name their field, as in "
                    f"--columns positives={name}.FIELD."
                )
        owner = text.rpartition(".")[0] if text.rpartition(".")[2] in spellings.TEXT_FIELDS else ""
        beside = (f"{name}_scores", f"{name}_score")
        ids = (*spellings.POSITIVE_IDS, *spellings.NEGATIVE_IDS, *spellings.GENERAL_IDS)
        return PassageColumn(
            text,
            self.fields[text].is_list or (name in ids and name.endswith("s")),
            by_id=name in ids,
            number=_stem_and_number(name)[1],
            title=inner(owner, ["title"]),
            docid=inner(owner, spellings.PASSAGE_ID),
            score=inner(owner, ["score"]) or next(filter(self._is_numeric, beside), None),
        )

    def _is_numeric(self, name: str) -> bool:
        """CSV holds numbers as text, and PyLate holds lists of them so. One is enough, so that a
        stray cell is reported rather than every score ignored.
        """
        if (held := self.table.holds(name)) != "text":
            return held == "number"
        return any(map(_NUMERIC.fullmatch, self.table.first_values(name)))

    def _is_list(self, name: str) -> bool:
        if self.fields[name].is_list or self.table.holds(name) != "text":
            return self.fields[name].is_list
        return any(value.startswith("[") for value in self.table.first_values(name))

    def _divided(self, roles: Roles, is_general: bool) -> Roles:
        """A file without negatives may hold both sides in one column."""
        (passages, *_), is_qrels = roles.positives, roles.query is None

        def fits(name: str) -> bool:
            return bool(self.table.holds(name)) and self._is_list(name) == passages.is_list

        # In BEIR's qrels, `score` is the label.
        names = (*spellings.LABEL, *["score"] * (is_qrels and not passages.is_list))
        if label := self._one("label", names, fits):
            if not self._is_numeric(label):
                self._refuse(
                    f"has a {label!r} that is not a number. Give 1 for a positive and 0 for a "
                    "negative, or if all are positives, add --columns label=."
                )
            self.taken.add(label)
            return replace(roles, label=label)
        if is_general and (scores := self._one("scores", spellings.SCORES, self._is_numeric)):
            if passages.is_list:
                return replace(roles, is_ranked=True)
            if not {"label", "scores"} & self.chosen.keys():
                self._refuse(
                    f"has pairs with a {scores!r}. If above 0 means positive, add --columns "
                    f"label={scores}. If all are positives, add --columns scores={scores}."
                )
        return roles

    def _with_scores(self, roles: Roles) -> Roles:
        def fits(name: str) -> bool:
            # Beside negatives, one number is a margin or a class, and not a passage's score.
            return self._is_numeric(name) and (self._is_list(name) or not roles.negatives)

        plain = roles.without_scores()
        chose_sides = {"positive_scores", "negative_scores"} & self.chosen.keys()
        if "scores" in self.chosen and not chose_sides:
            return replace(plain, scores=self._one("scores", (), fits))
        above = self._one("positive_scores", spellings.POSITIVE_SCORES, self._is_numeric)
        below = self._one("negative_scores", spellings.NEGATIVE_SCORES, self._is_numeric)
        sides = [(above, roles.positives), (below, roles.negatives)]
        if all(whole or not side or any(each.score for each in side) for whole, side in sides):
            return replace(
                roles,
                positives=plain.positives if above else roles.positives,
                negatives=plain.negatives if below else roles.negatives,
                positive_scores=above,
                negative_scores=below if roles.negatives else None,
            )
        return replace(plain, scores=self._one("scores", spellings.SCORES, fits))


def _stem_and_number(column: str) -> tuple[str, int | None]:
    found = _NUMBERED.fullmatch(column)
    stem, number = (found[1], int(found[2])) if found else (column, None)
    return stem, number
