"""From a preset and a user's options to a valid recipe."""

import difflib
from collections.abc import Mapping
from dataclasses import Field
from itertools import pairwise
from typing import Any

from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.reports import counted
from f2llm_pipeline.recipe.options import OPTIONS, Recipe
from f2llm_pipeline.recipe.presets import SAMPLE_SIZE, Preset


def resolve(preset: Preset, given: Mapping[str, Any], *, on_sample: bool = False) -> Recipe:
    """The preset with the user's options laid over it."""
    values = {
        name: parse_option(name, value) for name, value in {**preset.options, **given}.items()
    }
    if on_sample and "size" in values and "size" not in given:
        values["size"] = SAMPLE_SIZE
    bins = len(values.get("length_edges", ())) + 1
    if "length_weights" not in given and len(values.get("length_weights", ())) != bins:
        values["length_weights"] = ("1",) * bins
    if values.get("neg_k") == 0:
        values.setdefault("min_negatives", 0)
    recipe = Recipe(**values)
    _check_bins(recipe)
    _check_weights(recipe)
    _check_schema(recipe)
    return recipe


def parse_option(name: str, value: Any, known: Mapping[str, Field[Any]] = OPTIONS) -> Any:
    if name not in known:
        close = difflib.get_close_matches(name, known, 1)
        hint = f"Did you mean {close[0]}?" if close else f"The options are: {', '.join(known)}."
        raise F2LLMError(f"Unknown option {name!r}. {hint}")
    try:
        return known[name].metadata["parser"].parse(value)
    except ValueError as expected:
        raise F2LLMError(f"{name}={value!r} is not valid. Give {expected}.") from None


def _check_bins(recipe: Recipe) -> None:
    edges, weights = list(recipe.length_edges), recipe.length_weights
    if any(low >= high for low, high in pairwise(edges)):
        raise F2LLMError(f"length_edges={edges} must rise. Sort them and remove repeats.")
    if len(weights) != len(edges) + 1:
        raise F2LLMError(
            f"length_weights has {counted(len(weights), 'value')}, but length_edges={edges} make "
            f"{counted(len(edges) + 1, 'bin')}. Give one weight a bin."
        )
    if set(weights) == {"0"}:
        raise F2LLMError("length_weights are all 0. Give one bin a weight above 0.")
    if max(edges, default=0) > recipe.max_length:
        raise F2LLMError(
            f"No query can reach length_edges={edges} with max_length={recipe.max_length}. "
            "Raise max_length or lower the edge."
        )
    if edges and recipe.size == "all":
        raise F2LLMError(
            'Length bins cannot apply with size="all". Give a size, or use the full config.'
        )


def _check_weights(recipe: Recipe) -> None:
    if not recipe.source_weights:
        return
    if recipe.size == "all":
        raise F2LLMError('source_weights cannot apply with size="all". Give a size.')
    if all(pair.endswith("=0") for pair in recipe.source_weights):
        raise F2LLMError("source_weights are all 0. Give one source a weight above 0.")
    if imitated := recipe.imitated:
        _check_bins(imitated)
        if not imitated.tasks:
            raise F2LLMError(
                f"{recipe.imitated_config} has only retrieval rows. Add that to tasks."
            )


def _check_schema(recipe: Recipe) -> None:
    schema, traits = f'schema="{recipe.schema}"', recipe.traits
    if recipe.by_source and traits.divides_by_source:
        raise F2LLMError(f"A folder of {schema} already has a file a source. Leave by_source out.")
    if traits.fixed_width and recipe.neg_k == "all":
        raise F2LLMError(f'{schema} has a fixed width, so neg_k="all" cannot apply. Give a number.')
    if traits.fixed_width and recipe.neg_k and not recipe.min_negatives:
        raise F2LLMError(
            f"{schema} has a fixed width, so every row needs a negative. Leave min_negatives out."
        )
    if recipe.scores == "drop" and (traits.needs_scores or recipe.score_scale != 1):
        needing = schema if traits.needs_scores else "score_scale"
        raise F2LLMError(f'{needing} needs scores, so scores="drop" cannot apply. Leave it out.')
    if recipe.metadata and not traits.has_ids:
        raise F2LLMError(
            f"metadata cannot apply to {schema}, whose trainer would misread the extra columns. "
            "Leave it out."
        )
    if recipe.score_scale != 1 and not traits.holds_scores:
        raise F2LLMError(
            f"{schema} holds no scores, so score_scale cannot apply. "
            'Use schema="tevatron" to distil.'
        )
