"""An opened source: its files of rows, in order, ready to be planned and read."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.errors import F2LLMError, NoMatchError
from f2llm_pipeline.executors import Executor
from f2llm_pipeline.recipe.options import ReadOptions, Recipe
from f2llm_pipeline.sources.f2llm_tasks import f2llm_task
from f2llm_pipeline.sources.fetching import prepare_stores
from f2llm_pipeline.sources.layouts.base import Layout
from f2llm_pipeline.sources.layouts.grouped import GroupedLayout, GroupedPart
from f2llm_pipeline.sources.layouts.inline import InlineLayout
from f2llm_pipeline.sources.names import FileNames, is_marked, table_name
from f2llm_pipeline.sources.row_file import RowFile, RowForm
from f2llm_pipeline.sources.selection import FileSelector, Selection
from f2llm_pipeline.sources.stored import refuse_merging_configs
from f2llm_pipeline.sources.survey import Survey, Surveys
from f2llm_pipeline.storage.files import SourceFile
from f2llm_pipeline.storage.origin import Origin


@dataclass(frozen=True)
class Source:
    origin: Origin
    files: list[RowFile]
    inputs: list[SourceFile]  # every file that is read or counted, by path
    columns: dict[str, list[str]]  # by role
    skipped_files: dict[str, str]
    # Rows that are in no file of `files`: held out with their file, or merged into another.
    dropped: dict[str, int]

    @property
    def parts(self) -> Mapping[str, Source]:
        """By label, if it is a mix."""
        return {"": self}

    @property
    def optional_labels(self) -> tuple[str, ...]:
        return self.files[0].form.optional_labels

    @property
    def versions(self) -> list[dict[str, str | int]]:
        return [file.version for file in self.inputs]

    @property
    def title(self) -> str:
        if self.origin.by_teacher:
            return "a teacher's tables"
        return " and ".join(dict.fromkeys(file.layout.title for file in self.files))

    @property
    def is_stored(self) -> bool:
        return self.origin.config is not None

    @property
    def rows_read(self) -> int:
        return sum(file.rows for file in self.files) + sum(self.dropped.values())

    @property
    def fingerprint(self) -> object:
        return [[file.identity for file in self.files], self.dropped, self.skipped_files]


@dataclass(frozen=True)
class _Named:
    layout: Layout
    name: str
    first_id: int
    task: str | None


def open_source(origin: Origin, recipe: Recipe, cache: Cache, executor: Executor) -> Source:
    selector = FileSelector(origin, recipe.only(ReadOptions), cache, executor)
    selection = selector.select()
    is_estimate = any(layout.is_estimate for layout in selection.layouts)
    if origin.may_estimate and not _can_do_without_index(selection, recipe):
        return open_source(replace(origin, may_estimate=False), recipe, cache, executor)
    _refuse_unused_choices(selection.layouts, recipe)
    refuse_merging_configs(origin, selection.layouts, selector.names, recipe.include)
    _keep_docids(origin, selection, recipe)
    parts = _grouped(
        _named(origin, selection, selector, recipe),
        selection,
        origin.splits,
        recipe,
        cache,
        executor,
    )

    surveys = Surveys([(part.layout, part.name) for part in parts], origin.verbatim, cache)
    found = surveys.run(executor)
    form = RowForm(
        is_scored=_uses_scores(parts, found, recipe),
        optional_labels=_optional_labels(parts, recipe),
        id_style=surveys.id_style(),
        strips=recipe.strips,
        verbatim=origin.verbatim,
        expects_scores=is_estimate and not recipe.score_users,
    )
    columns = _columns(selection.layouts, form.is_scored)
    if not form.is_scored:
        for part in parts:
            part.layout.leave_scores_out()
    excluded = _excluded_sources(parts, found, selection, selector.names, recipe)
    files = [
        RowFile(
            part.layout,
            form,
            part.name,
            part.first_id,
            part.task,
            tuple(survey.sources),
            left_out,
            is_marked(f"{origin.path.name if origin.path else ''}/{part.layout.path}"),
            origin.splits.get(part.layout.path, "train"),
        )
        for part, survey, left_out in zip(parts, found, excluded, strict=True)
    ]
    dropped = Counter(
        evaluation_split=sum(table.index.rows for table in selection.held_out),
        merged=sum(each.rows for each in selection.layouts) - sum(file.rows for file in files),
    )
    return Source(origin, files, _inputs(selection), columns, selection.skipped, dict(+dropped))


def _keep_docids(origin: Origin, selection: Selection, recipe: Recipe) -> None:
    """Ids that are known to name one text each: those of a teacher's tables, or of one corpus."""
    corpora = {s.key for each in selection.layouts for s in each.stores if s.role == "document"}
    for layout in selection.layouts:
        is_named = origin.by_teacher or (layout.title == "BEIR" and len(corpora) == 1)
        for store in (each for each in layout.stores if each.role == "document"):
            store.keeps_ids |= is_named and not recipe.strips


def _can_do_without_index(selection: Selection, recipe: Recipe) -> bool:
    """Whether every row's result follows from that row and its number in its file."""
    layouts = selection.layouts
    by_rows = selection.row_patterns or recipe.exclude
    numbers_rows = recipe.traits.has_ids and any("query_id" not in e.labels for e in layouts)
    return not (
        any(layout.stores or _grouping(layout, recipe) for layout in layouts)
        or (by_rows and any("source" in layout.labels for layout in layouts))
        or (
            numbers_rows
            and (
                len(layouts) > 1
                or selection.skipped
                or recipe.exclude
                or recipe.include != Recipe.include
            )
        )
    )


def _grouping(layout: InlineLayout, recipe: Recipe) -> str:
    roles = layout.roles
    single = not any(column.is_list for column in roles.passages)
    if recipe.group or (single and (roles.label or roles.query is None)):
        return "by query"
    triplets = single and len(roles.passages) == 2 and layout.negative_columns == 1
    return "by pair" if recipe.dedupe and triplets and layout.title != "F2LLM" else ""


def _refuse_unused_choices(layouts: Sequence[InlineLayout], recipe: Recipe) -> None:
    fields = {name for layout in layouts for name in layout.table.index.fields}
    for role, patterns in recipe.chosen_columns.items():
        for pattern in patterns:
            if not any(
                f"{n}.".startswith(f"{pattern}.") or fnmatchcase(n, pattern) for n in fields
            ):
                raise NoMatchError(
                    f"columns gives {role} the column {pattern!r}, which no file has. "
                    f"The columns are: {', '.join(sorted(fields)[:40])}.",
                    "columns",
                    f"{role}={pattern}",
                )


def _named(
    origin: Origin, selection: Selection, selector: FileSelector, recipe: Recipe
) -> list[_Named]:
    overrides: dict[str, str] = {}
    for pattern, _, task in (pair.rpartition("=") for pair in recipe.task_types):
        if not (paths := selector.names.matching(pattern)):
            raise selector.names.no_match("task_types", pattern)
        for path in paths:
            if overrides.setdefault(path, task) != task:
                raise F2LLMError(f"task_types gives {path} two types. Narrow one of the names.")
    first_ids, named = selector.first_ids(), []
    for layout in selection.layouts:
        path = layout.path
        name = table_name(path) if layout.stores else selector.names.sources[path]
        known = f2llm_task(name) if layout.title == "F2LLM" else None
        name, known = origin.sources.get(path, (name, known))
        named.append(_Named(layout, name, first_ids[path], overrides.get(path, known)))
    return named


def _grouped(
    parts: list[_Named],
    selection: Selection,
    splits: Mapping[str, str],
    recipe: Recipe,
    cache: Cache,
    executor: Executor,
) -> list[_Named]:
    """Files of one source are merged together, since a query's rows may lie in several."""
    together: dict[tuple[str, object], list[_Named]] = {}
    for part, layout in zip(parts, selection.layouts, strict=True):
        way = _grouping(layout, recipe)
        kin = (part.name, part.task, is_marked(layout.path), splits.get(layout.path))
        together.setdefault((way, kin if way else layout.path), []).append(part)

    result, grouped = [], []
    for (way, _), members in together.items():
        if not way:
            result += members
            continue
        judgments = [
            e for e in selection.held_out_judgments if e.stores == members[0].layout.stores
        ]
        own = [GroupedPart(member.layout, member.first_id) for member in members]
        grouped.append(
            GroupedLayout(own, judgments, way == "by pair", recipe.only(ReadOptions), cache)
        )
        result.append(replace(members[0], layout=grouped[-1]))
    prepare_stores(grouped, executor)
    executor.all("Grouping", [layout.task() for layout in grouped])
    for merged in grouped:
        merged.measure()
    return result


def _uses_scores(parts: Sequence[_Named], surveys: Sequence[Survey], recipe: Recipe) -> bool:
    """An option that needs scores drops the unscored rows. Else all rows have them, or none."""
    if not recipe.score_users:
        return all(
            p.layout.has_scores and s.all_scored for p, s in zip(parts, surveys, strict=True)
        )
    if not any(part.layout.has_scores for part in parts):
        layout = parts[0].layout
        raise NoMatchError(
            f"{' and '.join(recipe.score_users)} needs teacher scores, and {layout.path} "
            f"({layout.title} data) has none. Use a scored source, or change the option"
            + (' to "off".' if recipe.nv_threshold != "off" else "."),
            "nv_threshold" * (recipe.nv_threshold != "off"),
        )
    return True


def _optional_labels(parts: Sequence[_Named], recipe: Recipe) -> tuple[str, ...]:
    labels = ["language"] if all("language" in part.layout.labels for part in parts) else []
    if recipe.traits.has_prompts:
        layouts = [part.layout for part in parts if part.task in (None, *recipe.tasks)]
        # For every file or none: FlagEmbedding would put "None" before the queries that lack one.
        if not recipe.strips and any(map(_has_prompts, layouts)):
            labels.append("prompt")
        if any("type" in layout.labels for layout in layouts):
            labels.append("type")
    return tuple(labels)


def _has_prompts(layout: Layout) -> bool:
    return "prompt" in layout.labels or any(
        q.startswith("Instruct:") for q in layout.first_queries()
    )


def _excluded_sources(
    parts: Sequence[_Named],
    surveys: Sequence[Survey],
    selection: Selection,
    names: FileNames,
    recipe: Recipe,
) -> list[tuple[str, ...]]:
    """For each file, the sources among its rows that `include` and `exclude` leave out."""

    def fits(source: str, patterns: Iterable[str]) -> bool:
        return any(source == pattern or fnmatchcase(source, pattern) for pattern in patterns)

    known = {source for survey in surveys for source in survey.sources}
    for option, patterns in (("include", selection.row_patterns), ("exclude", recipe.exclude)):
        for pattern in patterns:
            if not (names.matching(pattern) or any(fits(source, [pattern]) for source in known)):
                raise names.no_match(option, pattern, known)
    return [
        tuple(
            source
            for source in survey.sources
            if fits(source, recipe.exclude)
            or not (part.layout.path in selection.whole_files or fits(source, recipe.include))
        )
        for part, survey in zip(parts, surveys, strict=True)
    ]


def _columns(layouts: Sequence[InlineLayout], uses_scores: bool) -> dict[str, list[str]]:
    found: dict[str, dict[str, None]] = defaultdict(dict)
    unused: dict[str, None] = {}
    for layout in layouts:
        by_role, fields = layout.roles.fields_by_role(), layout.table.index.fields
        spelled = {name: ".".join(each.spellings[0]) for name, each in fields.items()}
        for role, names in by_role.items():
            role = "incomplete_scores" if role.endswith("scores") and not uses_scores else role
            found[role] |= dict.fromkeys(spelled.pop(name) for name in names if name in spelled)
        unused |= dict.fromkeys(shown for name, shown in spelled.items() if fields[name].holds)
    return {role: list(names) for role, names in (found | {"unused": unused}).items() if names}


def _inputs(selection: Selection) -> list[SourceFile]:
    stores = {store.key: store for layout in selection.layouts for store in layout.stores}
    tables = [*(layout.table for layout in selection.layouts), *selection.held_out]
    tables += [table for store in stores.values() for table in store.tables]
    return sorted({table.file for table in tables}, key=lambda file: file.path)
