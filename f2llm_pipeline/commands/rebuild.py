"""Turning a manifest back into the arguments of the build that it records."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.plan.job import Job
from f2llm_pipeline.sources.locate import SourceName
from f2llm_pipeline.sources.mix import by_label
from f2llm_pipeline.storage.manifest import Manifest, read_manifests

_LOCAL_INPUTS = ("tokenizer", "decontaminate")


def find_manifest(path: Path) -> Manifest:
    if path.is_file():
        if (manifest := Manifest.load(path)).teacher:
            command = manifest.teacher["settings"]["command"]
            raise F2LLMError(f"{path} records a teacher's work. Run `{command}` with its settings.")
        return manifest
    configs = read_manifests(path).values()
    choices = ", ".join(str(path / manifest.path) for manifest in configs)
    raise F2LLMError(f"{path} is not a manifest. Give {choices or 'FOLDER/manifests/NAME.json'}.")


def recorded_source(manifest: Manifest, given: SourceName) -> tuple[SourceName, str | None]:
    """The source and its revision. A copy of the recorded source may stand in for it."""
    copies = {} if given is None else by_label(given)
    if mix := manifest.source.get("mix"):
        return _recorded_mix(mix, copies), None
    if copies and not all(
        isinstance(c, str) and c == manifest.source["name"] for c in copies.values()
    ):
        return given, None
    if manifest.source["name"] is None:
        raise F2LLMError(
            "This config was built from local files. Say where they are with --source."
        )
    return manifest.source["name"], manifest.source["commit"]


def _recorded_mix(mix: Mapping[str, Any], copies: dict[str, SourceName]) -> dict[str, SourceName]:
    local = {label for label, part in mix.items() if part["name"] is None}
    if not local <= copies.keys() <= mix.keys():
        wanted = " ".join(f"--source {label}=PATH" for label in sorted(local or mix))
        raise F2LLMError(
            f"This config mixes {', '.join(mix)}. Say where local files are: {wanted}."
        )
    recorded = {k: "@".join(filter(None, (v["name"], v["commit"]))) for k, v in mix.items()}
    return {**recorded, **copies}


def recorded_options(manifest: Manifest, given: Mapping[str, Any]) -> dict[str, Any]:
    if others := [name for name in given if name not in _LOCAL_INPUTS]:
        raise F2LLMError(f"A recipe fixes every option, so {others[0]} cannot apply. Leave it out.")
    options, tokenizer = dict(manifest.recipe), manifest.tokenizer
    if tokenizer and not tokenizer["local"]:
        options["tokenizer"] = f"{tokenizer['name']}@{tokenizer['revision']}"
    local = {
        "tokenizer": tokenizer and tokenizer["local"],
        "decontaminate": manifest.evaluation_sets,
    }
    for name, is_local in local.items():
        if is_local and name not in given:
            raise F2LLMError(f"This config used the local {options[name]}. Give it with --{name}.")
    return {**options, **given}


def refuse_other_files(manifest: Manifest, job: Job) -> None:
    """The quick part of the proof. The checksum of the rows is the rest."""
    recorded = {file["path"] for file in manifest.source["files"]}
    found = {str(version["path"]) for version in job.source.versions}
    if differing := sorted(recorded ^ found):
        state = "lacks" if differing[0] in recorded else "has the extra file"
        raise F2LLMError(
            f"The source {state} {differing[0]}. Give --source the files that the manifest lists."
        )
