"""Several sources as one. Each is read by itself, under a label."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from f2llm_pipeline.base.errors import F2LLMError, NoMatchError
from f2llm_pipeline.formats import without_suffix
from f2llm_pipeline.recipe.options import ReadOptions, Recipe
from f2llm_pipeline.sources.locate import SourceName
from f2llm_pipeline.sources.source import Source
from f2llm_pipeline.storage.origin import Origin

LABEL = re.compile(r"\w[\w.-]{0,79}")
_NAMING_OPTIONS = ("include", "exclude", "task_types")


@dataclass(frozen=True)
class Mix(Source):
    by_label: dict[str, Source]

    @property
    def parts(self) -> Mapping[str, Source]:
        return self.by_label

    @property
    def title(self) -> str:
        return " and ".join(dict.fromkeys(part.title for part in self.parts.values()))

    @property
    def versions(self) -> list[dict[str, str | int]]:
        return [
            {**version, "path": f"{label}/{version['path']}"}
            for label, part in self.parts.items()
            for version in part.versions
        ]


def by_label(given: SourceName) -> dict[str, SourceName]:
    """The sources of a dict or a list, in the order of their labels. Anything else has none."""
    if isinstance(given, list | tuple):
        pairs = [_with_label(each) for each in given]
    elif isinstance(given, Mapping) and not hasattr(given, "with_format"):  # as a DatasetDict has
        pairs = list(given.items())
    else:
        return {"": given}
    if not pairs:
        raise F2LLMError("The source is an empty list or dict. Give at least one source.")
    for label, count in Counter(label for label, _ in pairs).items():
        if count > 1 or not (isinstance(label, str) and LABEL.fullmatch(label)):
            raise F2LLMError(
                f"{label!r} cannot label {'two sources' if count > 1 else 'a source'}. Give each "
                "a label of its own, of letters, digits, _, . and -, as in --source LABEL=PATH."
            )
    return dict(sorted(pairs))


def _with_label(given: object) -> tuple[str, Any]:
    if not isinstance(given, str | os.PathLike):
        raise F2LLMError(
            f"A {type(given).__name__} in a list of sources has no name. Give a dict of sources "
            "by label. To give rows, make them a Dataset."
        )
    text = str(os.fspath(given))
    path = Path(text).expanduser()
    label, is_pair, rest = text.partition("=")
    if isinstance(given, str) and is_pair and LABEL.fullmatch(label) and not path.exists():
        return label, rest
    name = Path(os.path.abspath(path)).name if path.exists() else Path(text.partition("@")[0]).name
    return re.sub(r"^\W|[^\w.-]", "_", without_suffix(name))[:80], given


def open_mix(labels: list[str], recipe: Recipe, open_part: Callable[[str, Recipe], Source]) -> Mix:
    """An option's value applies to the sources in which it names something, and must in one."""
    parts: dict[str, Source] = {}
    misses: dict[tuple[str, str], list[str]] = {}
    for label in labels:
        own = _addressed_to(label, labels, recipe)
        while label not in parts:
            if not own.include or "*" in own.exclude:
                raise F2LLMError(
                    f"include and exclude leave nothing of {label}. Add {label} to include for all "
                    f"of it, or {label}/NAME for a part. To take none of it, leave the source out."
                )
            try:
                parts[label] = open_part(label, own)
            except F2LLMError as error:
                said = f"{label}: {error}"
                if not (isinstance(error, NoMatchError) and error.option):
                    raise F2LLMError(said) from error
                misses.setdefault(miss := (error.option, error.value), []).append(said)
                if len(misses[miss]) == len(labels) or not _is_for_all(recipe, *miss):
                    raise F2LLMError(" ".join(misses[miss])) from None
                own = _without(own, *miss)
    return _mixed(parts)


def _pattern_of(option: str, value: str) -> str:
    if option == "columns":
        role, (column, *_) = next(iter(ReadOptions(columns=(value,)).chosen_columns.items()))
        return f"{role}={column}"
    return value.rpartition("=")[0] if option == "task_types" else value


def _is_for_all(recipe: Recipe, option: str, pattern: str) -> bool:
    return option not in _NAMING_OPTIONS or any(
        _pattern_of(option, value) == pattern for value in getattr(recipe, option)
    )


def _without(recipe: Recipe, option: str, pattern: str) -> Recipe:
    if option == "nv_threshold":
        return replace(recipe, nv_threshold="off")
    left: Any = tuple(
        value
        for value in getattr(recipe, option)
        if value.endswith("=") or _pattern_of(option, value) != pattern
    )
    return replace(recipe, **{option: left})


def _addressed_to(label: str, labels: list[str], recipe: Recipe) -> Recipe:
    """`LABEL` means all of a source, and `LABEL/NAME` a name in that source alone."""
    own: dict[str, Any] = dict.fromkeys(_NAMING_OPTIONS, ())
    for option in _NAMING_OPTIONS:
        for value in getattr(recipe, option):
            pattern = _pattern_of(option, value)
            first, _, rest = pattern.partition("/")
            if first == label:
                own[option] += ((rest or "*") + value.removeprefix(pattern),)
            elif first not in labels:
                own[option] += (value,)
    return replace(recipe, **own)


def _mixed(parts: dict[str, Source]) -> Mix:
    held = [part.optional_labels for part in parts.values()]
    # The other two have a usual value, which the rows that lack them can take.
    shared = ["language"] * all("language" in each for each in held)
    shared += [name for name in ("prompt", "type") if any(name in each for each in held)]
    return Mix(
        Origin(None, None, None, []),
        [
            replace(file, label=label, form=replace(file.form, optional_labels=tuple(shared)))
            for label, part in parts.items()
            for file in part.files
        ],
        [file for part in parts.values() for file in part.inputs],
        {f"{k}/{role}": v for k, part in parts.items() for role, v in part.columns.items()},
        {f"{k}/{path}": v for k, part in parts.items() for path, v in part.skipped_files.items()},
        dict(sum((Counter(part.dropped) for part in parts.values()), Counter[str]())),
        parts,
    )
