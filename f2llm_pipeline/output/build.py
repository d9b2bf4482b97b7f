"""`build`: from names and options to a finished file or folder."""

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from f2llm_pipeline.cache import Cache
from f2llm_pipeline.errors import F2LLMError, explaining_os_errors
from f2llm_pipeline.executors import Executor, make_executor
from f2llm_pipeline.hub import Token
from f2llm_pipeline.job import Job, Opener, SourceName
from f2llm_pipeline.output import rebuild
from f2llm_pipeline.output.destinations import Destination, Request, SingleFile
from f2llm_pipeline.output.folder import Folder
from f2llm_pipeline.output.manifest import CONFIG_NAME
from f2llm_pipeline.output.parts import WRITERS
from f2llm_pipeline.output.space import require_room
from f2llm_pipeline.output.staging import Staging, convert_all, sort_all
from f2llm_pipeline.plan.planner import Plan, make_plans
from f2llm_pipeline.recipe import PRESET_BY_NAME, find_preset
from f2llm_pipeline.sources.files import MANIFESTS
from f2llm_pipeline.sources.names import NO_IN_BATCH_FOLDER
from f2llm_pipeline.summary import Summary
from f2llm_pipeline.training import BuiltConfig

PathName = str | os.PathLike[str]

_REFUSED_SUFFIXES = (".parquet", ".json", ".ndjson", ".gz", ".zst", ".csv", ".tsv", ".arrow")


def build(names: str | Sequence[str] = (), *, out: PathName, **settings: Any) -> dict[str, Summary]:
    """Write configs to a `.jsonl` file or a dataset folder, and return each one's summary.

    >>> build("680k", source="sample", out="sample.jsonl")["680k"].rows_kept
    150
    """
    return {built.name: built.summary for built in build_configs(names, out=out, **settings)}


def build_configs(
    names: str | Sequence[str] = (),
    *,
    out: PathName,
    source: SourceName = None,
    format: str | None = None,
    config_name: str | None = None,
    recipe: PathName | None = None,
    streaming: bool = False,
    workers: int | None = None,
    executor: str = "local",
    ray_address: str | None = None,
    revision: str | None = None,
    token: Token = None,
    cache_dir: PathName | None = None,
    progress: bool = True,
    force: bool = False,
    **options: Any,
) -> list[BuiltConfig]:
    names = [names] if isinstance(names, str) else list(names)
    checksum = manifest = None
    with explaining_os_errors():
        destination = _destination(Path(out).expanduser(), force)
        if recipe is not None:
            if names or revision or not destination.is_dataset_folder:
                raise F2LLMError("--recipe takes no config name or revision, and builds a folder.")
            manifest = rebuild.find_manifest(Path(recipe).expanduser())
            names, checksum = [manifest.preset], manifest.rows_checksum
            format, config_name = format or manifest.format, config_name or manifest.config
            source, revision = rebuild.recorded_source(manifest, source)
            options = rebuild.recorded_options(manifest, options)
        configs = _configs(names, config_name, destination)

        with closing(make_executor(executor, workers, ray_address, progress)) as running:
            opener = Opener(source, revision, token, Cache.under(cache_dir), running)
            requests = []
            for config, name in configs.items():
                job = opener.open(name, options)
                if manifest:
                    rebuild.refuse_other_files(manifest, job)
                requests.append(Request(job, config, _format(format, job, destination), checksum))
            # Ray's nodes may not share this machine's Hub cache, so each reads its own ranges.
            return _build(
                requests, destination, running, download=not streaming and executor != "ray"
            )


def _build(
    requests: list[Request], destination: Destination, executor: Executor, download: bool
) -> list[BuiltConfig]:
    destination.refuse_unfit(requests)
    # Planning comes before the lock, so that a refused build leaves no trace.
    unbuilt = [request for request in requests if not destination.already_built(request)]
    plans = _plan(unbuilt, executor)
    with destination.locked():
        # Another build may have finished, or replaced a config, meanwhile.
        destination.refuse_unfit(requests)
        summaries = {request.config: destination.already_built(request) for request in requests}
        unbuilt = [request for request in requests if summaries[request.config] is None]
        plans |= _plan([request for request in unbuilt if request.config not in plans], executor)
        stagings = [Staging(plans[each.config], destination.target(each)) for each in unbuilt]
        if stagings:
            with closing(executor):  # no worker may outlive the lock
                require_room(destination.path, stagings, executor, download)
                convert_all(stagings, executor, download)
                sort_all(stagings, executor)
        for request, staging in zip(unbuilt, stagings, strict=True):
            destination.publish(request, staging)
            summaries[request.config] = staging.summary()
    return [
        BuiltConfig(
            request.config,
            destination.path,
            destination.is_dataset_folder,
            request.job.recipe,
            request.job.source.layout.is_scored,
            request.job.source.files[0].with_prompt,
            summary,
        )
        for request in requests
        if (summary := summaries[request.config])
    ]


def _plan(requests: list[Request], executor: Executor) -> dict[str, Plan]:
    plans = make_plans([request.job for request in requests], executor)
    return {request.config: plan for request, plan in zip(requests, plans, strict=True)}


def _destination(out: Path, force: bool) -> Destination:
    if out.suffix.lower() in _REFUSED_SUFFIXES:
        raise F2LLMError(
            f"--out {out} is not a kind of file that is written. Give a .jsonl file, or a folder "
            "(which holds Parquet)."
        )
    return (SingleFile if out.suffix.lower() == ".jsonl" else Folder)(out, force)


def _configs(names: list[str], config_name: str | None, destination: Destination) -> dict[str, str]:
    """The preset of each config to write."""
    presets = list(dict.fromkeys(find_preset(name).name for name in names)) or [
        find_preset(None).name
    ]
    if config_name is None:
        return {name: name for name in presets}
    if len(presets) > 1 or not destination.is_dataset_folder:
        raise F2LLMError("--config-name names one config in a folder. Give one name and a folder.")
    if (
        not CONFIG_NAME.fullmatch(config_name)
        or config_name.lower() == MANIFESTS
        or config_name.endswith(NO_IN_BATCH_FOLDER[1:])
    ):
        raise F2LLMError(
            f"{config_name!r} cannot name a config. Use up to 80 letters, digits, _ and -, "
            f"and neither {MANIFESTS!r} nor an ending of {NO_IN_BATCH_FOLDER[1:]!r}."
        )
    preset = PRESET_BY_NAME.get(config_name)
    return {preset.name if preset else config_name: presets[0]}


def _format(given: str | None, job: Job, destination: Destination) -> str:
    jsonl_only = job.recipe.schema == "flagembedding"
    if given is None:
        return "parquet" if destination.is_dataset_folder and not jsonl_only else "jsonl"
    if given not in WRITERS:
        raise F2LLMError(f"format={given!r} is not valid. Give {' or '.join(WRITERS)}.")
    if jsonl_only and given != "jsonl":
        raise F2LLMError("FlagEmbedding reads only JSONL. Leave --format out.")
    return given
