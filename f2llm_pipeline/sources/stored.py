"""Configs that a source already holds: a built folder, a pushed repo or the published reformat."""

import glob
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import huggingface_hub
import yaml

from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.recipe.presets import PRESET_BY_NAME, PRESETS, Preset, find_preset
from f2llm_pipeline.recipe.traits import SCHEMA_TRAITS, SchemaTraits
from f2llm_pipeline.sources.layouts.base import Layout
from f2llm_pipeline.sources.names import FileNames
from f2llm_pipeline.storage.card_configs import README, files_of_config
from f2llm_pipeline.storage.files import SourceFile
from f2llm_pipeline.storage.manifest import MANIFESTS, Manifest
from f2llm_pipeline.storage.origin import Origin


@dataclass(frozen=True)
class StoredConfig:
    names: Sequence[str]
    preset: Preset
    recipe: Mapping[str, Any]
    splits: dict[str, str]  # of each file, in the order of the rows
    sources: dict[str, tuple[str, str | None]] = field(default_factory=dict)

    def options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The options that leave its rows as they are, with the user's laid over them."""
        own = self.recipe.get("schema", Recipe.schema)
        traits = SCHEMA_TRAITS.get(str(given.get("schema", own)), SchemaTraits())
        options: dict[str, Any] = {"schema": own, "neg_k": "all", "min_negatives": 0}
        if SCHEMA_TRAITS[own].fixed_width and "neg_k" not in given:
            options["negatives"] = "top"  # of a negative that was repeated, the first stays
        if traits.fixed_width:
            neg_k = self.recipe.get("neg_k", "all")
            options["neg_k"] = Recipe.neg_k if neg_k == "all" else neg_k
            del options["min_negatives"]
        return options | {
            "metadata": traits.has_ids and self.recipe.get("metadata", False),
            "by_source": bool(self.sources) and not traits.divides_by_source,
            **given,
        }

    def origin(self, whole: Origin, schema: str) -> Origin:
        own = self.recipe.get("schema", Recipe.schema)
        # A fixed width repeats negatives, which no other schema should inherit.
        verbatim = schema == own or not SCHEMA_TRAITS[own].fixed_width
        return replace(
            whole,
            files=_listed_files(whole, self.splits, self.names[0]),
            other_files=[],
            config=self.names[0],
            splits=self.splits,
            sources=self.sources,
            verbatim=verbatim,
        )


def _manifests(origin: Origin) -> Iterator[Manifest]:
    for file in origin.other_files:
        if file.path.startswith(f"{MANIFESTS}/"):
            content = file.local_copy().read_bytes()
            if b'"format_version"' in content:  # any project may have a folder of that name
                yield Manifest.parse(content, file.path)


def _listed_files(whole: Origin, paths: Collection[str], config: str) -> list[SourceFile]:
    files = {file.path: file for file in whole.files}
    if missing := [path for path in paths if path not in files]:
        raise F2LLMError(f"{missing[0]} of {config} is missing. Restore or rebuild it.")
    return [files[path] for path in paths]


def teacher_tables(whole: Origin) -> Origin:
    """If a teacher wrote the source, just the files that its manifest lists."""
    for manifest in (each for each in _manifests(whole) if each.teacher):
        files = _listed_files(whole, sorted(file.path for file in manifest.files), manifest.config)
        return replace(whole, files=files, other_files=[], by_teacher=True)
    return whole


def stored_configs(origin: Origin) -> list[StoredConfig]:
    configs = [_from_manifest(each) for each in _manifests(origin) if not each.teacher]
    listed = {path for config in configs for path in config.splits}
    paths = {file.path for file in origin.files} - listed
    for preset in PRESETS:
        path = f"{preset.jsonl_stem}_train.jsonl"
        if path in paths and not origin.is_one_file:
            configs.append(StoredConfig(preset.names, preset, {}, {path: "train"}))
    return configs


def _from_manifest(manifest: Manifest) -> StoredConfig:
    rows, *others = manifest.loadables
    tables = {file.path: split for split, files in rows.files.items() for file in files}
    splits = {
        path: "validation" if name == "validation" else "train" for path, name in tables.items()
    }
    side_files = (
        f for each in others if each.names for files in each.files.values() for f in files
    )
    sources = {
        path: (name, None if manifest.recipe["metadata"] else manifest.summary.task_types[name])
        for path, name in tables.items()
        if manifest.recipe.get("by_source") and name != "validation"
    }
    splits |= {file.path: "train" for file in side_files}
    return StoredConfig(rows.names, find_preset(manifest.preset), manifest.recipe, splits, sources)


def pick_stored(origin: Origin, name: str | None, include: Sequence[str]) -> StoredConfig | None:
    """The config that `name` picks. With no name, that is `full`, or the only one."""
    configs = stored_configs(origin)
    if name is None and len(configs) == 1:
        name = configs[0].names[0]
    found = next((config for config in configs if (name or "full") in config.names), None)
    if found is None:
        if configs and name not in (None, *PRESET_BY_NAME):
            held = ", ".join(config.names[0] for config in configs)
            raise F2LLMError(f"Unknown config {name!r}. The source holds: {held}.")
        return None
    names = FileNames([file.path for file in origin.files])
    included = set().union(*map(names.matching, include))
    # `include` may choose another config's files, for the preset of this name to apply to.
    return found if not included or included.intersection(found.splits) else None


def _card_configs(origin: Origin, paths: Sequence[str]) -> dict[str, set[str]]:
    for card in (file for file in origin.other_files if file.path == README):
        with suppress(ValueError, TypeError, AttributeError, RecursionError, yaml.YAMLError):
            text = card.local_copy().read_text("utf-8-sig")
            if "configs:" in text:
                entries = huggingface_hub.DatasetCard(text, ignore_metadata_errors=True).data.get(
                    "configs"
                )
                return {str(e.get("config_name")): set(files_of_config(e, paths)) for e in entries}
    return {}


def refuse_merging_configs(
    origin: Origin, layouts: Sequence[Layout], names: FileNames, include: Sequence[str]
) -> None:
    """Configs are often the same rows in other forms or samples."""
    paths = [layout.path for layout in layouts]
    if origin.config or len(paths) == 1:
        return
    configs = {each.names[0]: set(each.splits) for each in stored_configs(origin)}
    remedy = "Give one of them as the config's name, or choose its files with --include."
    # F2LLM's and Owl's configs are different sources, and are meant to be read together.
    if not configs and not any(each.title in ("F2LLM", "scored tables") for each in layouts):
        configs = _card_configs(origin, paths)
        remedy = ""
    read = {name: sorted(files.intersection(paths)) for name, files in configs.items()}
    read = {name: files for name, files in read.items() if files}
    everything = {path for files in read.values() for path in files}
    asked = set().union(*(names.matching(each) for each in include if not glob.has_magic(each)))
    if everything <= asked or any(everything <= set(files) for files in read.values()):
        return
    first = next(iter(read.values()))[0]
    example = shlex.quote(first.rpartition("/")[0] or first)
    raise F2LLMError(
        f"The source holds several configs, whose rows could repeat: {', '.join(read)}. "
        + (remedy or f"Name the files of those that you want, as in --include {example}.")
    )
