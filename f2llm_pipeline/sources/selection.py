"""Which of a source's files are read as rows, which are joined to them, and which are left out."""

import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import PurePosixPath
from typing import NoReturn

from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.executors import Executor
from f2llm_pipeline.formats import without_suffix
from f2llm_pipeline.formats.base import UnreadableError
from f2llm_pipeline.formats.opening import try_tables
from f2llm_pipeline.formats.streams import unpacked_name
from f2llm_pipeline.formats.tables import Table
from f2llm_pipeline.recipe.options import ReadOptions
from f2llm_pipeline.sources.find_roles import NoQueryError, find_roles, names_a_query
from f2llm_pipeline.sources.layouts import LAYOUTS
from f2llm_pipeline.sources.layouts.inline import InlineLayout
from f2llm_pipeline.sources.layouts.joined import MissingTableError
from f2llm_pipeline.sources.locate import UNREAD_SUFFIXES
from f2llm_pipeline.sources.names import FileNames
from f2llm_pipeline.sources.roles import Roles
from f2llm_pipeline.sources.text_tables import TextStores, as_text_table
from f2llm_pipeline.storage.files import SourceFile
from f2llm_pipeline.storage.origin import Origin

# Files of these kinds often describe the data rather than being it.
_MAYBE_NOT_DATA = (".json", ".csv", ".tsv")


@dataclass
class Selection:
    layouts: list[InlineLayout] = field(default_factory=list)
    held_out: list[Table] = field(default_factory=list)
    # Held-out relevance judgments, whose queries must stay out of the others.
    held_out_judgments: list[InlineLayout] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by path
    # The patterns of `include` that name no file, and so must name sources within files.
    row_patterns: list[str] = field(default_factory=list)
    whole_files: set[str] = field(default_factory=set)  # those that `include` does name


def files_named(origin: Origin, options: ReadOptions) -> list[SourceFile]:
    """The files that `include` and `exclude` leave, as far as their names tell."""
    names = FileNames([file.path for file in origin.files])
    matches = [names.matching(pattern) for pattern in options.include]
    wanted = set().union(*matches) if all(matches) else names.matching("*")
    wanted = wanted.difference(*map(names.matching, options.exclude))
    return [file for file in origin.files if file.path in wanted]


class FileSelector:
    def __init__(
        self, origin: Origin, options: ReadOptions, cache: Cache, executor: Executor
    ) -> None:
        self._origin, self._options, self._cache, self._executor = origin, options, cache, executor
        self.names = FileNames([file.path for file in origin.files])
        self._stores = TextStores(options, cache)
        self._selection = Selection()

    def open(self, files: Sequence[SourceFile]) -> list[Table | UnreadableError]:
        return try_tables(files, self._cache, self._executor, self._origin.may_estimate)

    def select(self) -> Selection:
        selection, options = self._selection, self._options
        matches = {pattern: self.names.matching(pattern) for pattern in options.include}
        selection.row_patterns = [pattern for pattern, paths in matches.items() if not paths]
        selection.whole_files = set().union(*matches.values())
        excluded = set().union(*map(self.names.matching, options.exclude))
        allowed = [file for file in self._origin.files if file.path not in excluded]
        wanted = files_named(self._origin, options)
        self._refuse_twins(wanted)
        for file in self._origin.other_files:
            if file.path.lower().endswith(UNREAD_SUFFIXES):
                selection.skipped[file.path] = "its format is not read"

        tables = self._row_tables(wanted)
        try:
            self._add_layouts(tables)
        except MissingTableError:
            # `include` need not name the tables that its files point into.
            self._note_text_tables(
                self.open(sorted(set(allowed) - set(wanted), key=lambda file: file.path))
            )
            self._add_layouts(tables)
        for path in self._text_paths - self._stores.used:
            selection.skipped[path] = "it holds texts by id, and no file points into it"
        if not selection.layouts:
            self._refuse_nothing()
        return selection

    def _refuse_twins(self, files: Sequence[SourceFile]) -> None:
        seen: dict[str, str] = {}
        for path in (file.path for file in files):
            twin = seen.setdefault(without_suffix(path), path)
            if twin != path and not {twin, path} <= set(self._options.include):
                raise F2LLMError(
                    f"{path} looks like a copy of {twin}, whose rows would then repeat. Add "
                    f"--exclude {shlex.quote(path)}, or name both with --include."
                )

    def _note_text_tables(self, opened: Iterable[Table | UnreadableError]) -> set[str]:
        tables = (each for each in opened if isinstance(each, Table) and each.index.rows)
        found = list(filter(None, map(as_text_table, tables)))
        for text_table in found:
            self._stores.add(text_table)
        return {each.table.file.path for each in found}

    def _row_tables(self, files: Sequence[SourceFile]) -> list[Table]:
        opened, tables = self.open(files), []
        chosen = set(self._options.chosen_columns.get("query", ()))
        plain = (t for t in opened if isinstance(t, Table) and not chosen & t.index.fields.keys())
        self._text_paths = self._note_text_tables(plain)
        self._errors: list[F2LLMError] = []
        for file, found in zip(files, opened, strict=True):
            if isinstance(found, UnreadableError):
                if found.columns is None or names_a_query(found.columns, self._options):
                    raise found
                self._skip_or_raise(file, found)
            elif not found.index.rows:
                self._selection.skipped[file.path] = "it has no rows"
            elif file.path not in self._text_paths:
                tables.append(found)
        return tables

    def _skip_or_raise(self, file: SourceFile, error: F2LLMError) -> None:
        if not unpacked_name(file.path).lower().endswith(_MAYBE_NOT_DATA):
            raise error
        self._errors.append(error)
        self._selection.skipped[file.path] = "it has no query column"

    def _add_layouts(self, tables: Sequence[Table]) -> None:
        selection = self._selection
        selection.layouts, selection.held_out, selection.held_out_judgments = [], [], []
        for table in tables:
            path = table.file.path
            evaluation = self._evaluation_part(path)
            if evaluation and evaluation[1]:
                self._hold_out(table, evaluation[0])
                continue
            try:
                roles = find_roles(table, self._options)
            except NoQueryError as error:
                self._skip_or_raise(table.file, error)
                continue
            if evaluation:
                name = shlex.quote(evaluation[0])
                raise F2LLMError(
                    f"{path} may be held-out data, or {name} may be its topic. "
                    f"Add --exclude {name} to leave it out, or --include '*' {name} to train on it."
                )
            selection.layouts.append(self._layout(table, roles))

    def _layout(self, table: Table, roles: Roles) -> InlineLayout:
        layout = next(each for each in LAYOUTS if each.fits(roles))
        return layout(table, roles, self._options, self._stores)

    def _evaluation_part(self, path: str) -> tuple[str, bool] | None:
        found = self.names.evaluation_part(path)
        if found is None or self._origin.is_exact:
            return None
        folders = map(str, PurePosixPath(path).parents)
        outright = {*self.names.own_names(path), found[0], *(f for f in folders if found[0] in f)}
        return None if outright.intersection(self._options.include) else found

    def _hold_out(self, table: Table, part: str) -> None:
        self._selection.held_out.append(table)
        self._selection.skipped[table.file.path] = f"it is held out, as {part!r} says"
        with suppress(F2LLMError):  # it may well be in another layout, or in none
            roles = find_roles(table, self._options)
            if roles.label and roles.query is None:
                self._selection.held_out_judgments.append(self._layout(table, roles))

    def _refuse_nothing(self) -> NoReturn:
        if self._errors:
            raise self._errors[0]
        for path, reason in self._selection.skipped.items():
            raise F2LLMError(
                f"The source has no rows to train on: {path} is left out because {reason}. "
                "Check its files, and include and exclude."
            )
        raise F2LLMError("The source has no rows. Check its files, and include and exclude.")

    def first_ids(self) -> dict[str, int]:
        """Positions count the rows of excluded files too, so excluding one renumbers nothing."""
        layouts = self._selection.layouts
        if all("query_id" in layout.labels for layout in layouts):
            counts = {layout.path: layout.rows for layout in layouts}
        else:
            paths = [file.path for file in self._origin.files]
            earlier = self._origin.files[: 1 + max(paths.index(each.path) for each in layouts)]
            read = {layout.path for layout in layouts}
            counts = {
                table.file.path: table.index.rows
                for table in self.open(earlier)
                if isinstance(table, Table) and (table.file.path in read or self._is_data(table))
            }
        return dict(zip(counts, accumulate([0, *counts.values()]), strict=False))

    def _is_data(self, table: Table) -> bool:
        fields = table.index.fields
        return "1" in fields or names_a_query(
            (name.partition(".")[0] for name in fields), self._options
        )
