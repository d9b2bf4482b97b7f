"""From a config's name, options and sources to a job."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.hub import Token
from f2llm_pipeline.executors import Executor
from f2llm_pipeline.plan.evaluation import read_evaluation_set
from f2llm_pipeline.plan.job import Job
from f2llm_pipeline.plan.lengths import find_tokenizer
from f2llm_pipeline.recipe.options import ReadOptions, Recipe
from f2llm_pipeline.recipe.presets import OWL, Preset, find_preset
from f2llm_pipeline.recipe.resolve import parse_option, resolve
from f2llm_pipeline.sources.locate import SourceName, is_sample, locate
from f2llm_pipeline.sources.mix import by_label, open_mix
from f2llm_pipeline.sources.selection import files_named
from f2llm_pipeline.sources.source import Source, open_source
from f2llm_pipeline.sources.stored import pick_stored, teacher_tables
from f2llm_pipeline.storage.downloads import Downloads
from f2llm_pipeline.storage.origin import Origin


class JobOpener:
    """Opens jobs. Those of one opener see each source at one and the same commit."""

    def __init__(
        self,
        source: SourceName,
        revision: str | None,
        token: Token,
        cache: Cache,
        executor: Executor,
        downloads: Downloads | None = None,
        for_stream: bool = False,
    ) -> None:
        self._downloads, self._for_stream = downloads or Downloads(enabled=False), for_stream
        self._sources, self._revision, self._token = by_label(source), revision, token
        self._cache, self._executor = cache, executor
        self._origins: dict[object, Origin] = {}
        if revision and len(self._sources) > 1:
            raise F2LLMError("revision applies to one source. In a mix, give each as ID@REVISION.")

    def open(
        self, name: str | None, options: Mapping[str, Any], measures_lengths: bool = False
    ) -> Job:
        preset, stored, recipe = self._resolve(name, options)
        counting = (recipe.tokenizer, recipe.max_length) != (Recipe.tokenizer, Recipe.max_length)
        if counting and not (recipe.counts_tokens or measures_lengths):
            raise F2LLMError(
                f"tokenizer and max_length apply only to length bins, and {preset.name} has none. "
                "Leave them out, or give length_edges."
            )
        cache, executor = self._cache, self._executor
        evaluation = [read_evaluation_set(path, cache, executor) for path in recipe.decontaminate]
        tokenizer = find_tokenizer(recipe.tokenizer, self._token) if recipe.counts_tokens else None
        first, *others = self._sources
        if others:
            source: Source = open_mix([first, *others], recipe, partial(self._open_part, preset))
            if len({file.form.is_scored for file in source.files}) > 1:
                recipe = replace(recipe, scores="drop")
        else:
            source = self._open(stored or self._rows_of(first, preset, recipe), recipe)
        if "neg_k" not in options and not stored:
            recipe = _no_wider_than(source, recipe)
        config = source.origin.config or preset.name
        return Job(config, preset, recipe, source, tokenizer, evaluation, cache)

    def _open(self, origin: Origin, recipe: Recipe) -> Source:
        self._downloads.start(files_named(origin, recipe.only(ReadOptions)))
        origin = replace(origin, may_estimate=self._for_stream and not recipe.needs_plan)
        source = open_source(origin, recipe, self._cache, self._executor)
        _refuse_unfit(source, recipe)
        return source

    def _open_part(self, preset: Preset, label: str, recipe: Recipe) -> Source:
        """In a mix, a stored config is rows like any others, to which the preset applies."""
        origin = self._rows_of(label, preset, recipe)
        for name in (preset.name, None):
            if stored := pick_stored(origin, name, recipe.include):
                return self._open(
                    replace(stored.origin(origin, recipe.schema), verbatim=False), recipe
                )
        return self._open(origin, recipe)

    def _origin(self, label: str, where: SourceName, scored_sample: bool = False) -> Origin:
        key = (label, where if isinstance(where, str) else None, scored_sample)
        if key not in self._origins:
            found = locate(where, self._revision, self._token, self._cache, scored_sample)
            self._origins[key] = found
        return self._origins[key]

    def _rows_of(self, label: str, preset: Preset, recipe: Recipe) -> Origin:
        where = preset.source if self._sources[label] is None else self._sources[label]
        scored_sample = is_sample(where) and (preset.source == OWL or bool(recipe.score_users))
        return teacher_tables(self._origin(label, where, scored_sample))

    def _resolve(
        self, name: str | None, options: Mapping[str, Any]
    ) -> tuple[Preset, Origin | None, Recipe]:
        """The origin is given if the name is that of a config that the one source holds."""
        parsed = {option: parse_option(option, value) for option, value in options.items()}
        (label, source), *others = self._sources.items()
        if not (others or source is None or is_sample(source)):
            whole = self._origin(label, source)
            if stored := pick_stored(whole, name, parsed.get("include", Recipe.include)):
                recipe = resolve(replace(stored.preset, options={}), stored.options(parsed))
                return stored.preset, stored.origin(whole, recipe.schema), recipe
        preset = find_preset("full" if name is None and source is not None else name)
        on_sample = all(map(is_sample, self._sources.values()))
        return preset, None, resolve(preset, parsed, on_sample=on_sample)


def _no_wider_than(source: Source, recipe: Recipe) -> Recipe:
    """Triplets should not be made seven wide by repeating their one negative."""
    widths = [file.layout.negative_columns for file in source.files if not file.fate_of_all(recipe)]
    if recipe.traits.fixed_width and widths and all(widths):
        return replace(recipe, neg_k=min(int(recipe.neg_k), max(widths)))
    return recipe


def _refuse_unfit(source: Source, recipe: Recipe) -> None:
    if recipe.min_negatives and not any(file.layout.has_negatives for file in source.files):
        unused = ", ".join(source.columns.get("unused", ()))
        raise F2LLMError(
            f"{source.files[0].path} has no negatives. Find some with `f2llm-tevatron mine`, or "
            "add --neg-k 0 for plain pairs."
            + f" If they are in one of {unused}, add --columns negatives=NAME."
            * bool(unused)
        )
    if recipe.holdout and any(file.split == "validation" for file in source.files):
        raise F2LLMError(
            f"{source.origin.config} already has a validation split. Leave holdout out, or add "
            "--exclude '*validation*'."
        )
