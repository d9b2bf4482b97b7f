"""`build`: from names and options to a finished file or folder."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Unpack

from tqdm.auto import tqdm

from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.disk import PathName
from f2llm_pipeline.base.errors import F2LLMError, explaining_os_errors
from f2llm_pipeline.base.hub import Token
from f2llm_pipeline.base.reports import Report, Section, byte_size
from f2llm_pipeline.commands import rebuild
from f2llm_pipeline.executors import Executor, make_executor
from f2llm_pipeline.plan.job import Job
from f2llm_pipeline.plan.opening import JobOpener
from f2llm_pipeline.plan.planner import Plan, make_plans, require_a_row
from f2llm_pipeline.publish.destination import BuildRequest, Destination
from f2llm_pipeline.publish.folder import Folder
from f2llm_pipeline.publish.single_file import SingleFile
from f2llm_pipeline.publish.space import require_room
from f2llm_pipeline.recipe.documenting import shows_options
from f2llm_pipeline.recipe.keywords import Options
from f2llm_pipeline.recipe.presets import PRESET_BY_NAME
from f2llm_pipeline.rows.summary import Summary
from f2llm_pipeline.schemas import find_schema
from f2llm_pipeline.schemas.flagembedding import NO_IN_BATCH
from f2llm_pipeline.schemas.training import BuiltConfig
from f2llm_pipeline.sources.fetching import files_to_read, prepare_stores
from f2llm_pipeline.sources.locate import SourceName
from f2llm_pipeline.storage.downloads import Downloads, missing_bytes
from f2llm_pipeline.storage.manifest import CONFIG_NAME, MANIFESTS
from f2llm_pipeline.write.staging import Staging, write_all
from f2llm_pipeline.write.writers import WRITERS

_REFUSED_SUFFIXES = (".parquet", ".json", ".ndjson", ".gz", ".zst", ".csv", ".tsv", ".arrow")


class Summaries(dict[str, Summary], Report):
    """The summary of each config that was built."""

    def __init__(self, built: list[BuiltConfig]) -> None:
        super().__init__((each.name, each.summary) for each in built)
        self._built = built

    def sections(self) -> list[Section]:
        sections: list[Section] = []
        for config, summary in self.items():
            sections += [f"{config}:", *summary.sections()]
        return sections

    def training_command(self, config: str) -> str:
        """Shell or Python that trains on the config, with MODEL standing for the model."""
        built = next(each for each in self._built if each.name == config)
        return find_schema(built.recipe.schema).training_command(built)


@shows_options
def build(
    names: str | Sequence[str] | None = None,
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
    **options: Unpack[Options],
) -> Summaries:
    """Write configs to a `.jsonl` file or a dataset folder, and return each one's summary.

    >>> build("680k", source="sample", out="sample.jsonl")["680k"].rows_kept
    150

    Args:
        names: The configs to write. Several share one pass over the source. With a source, the
            default is full.
        out: A file that ends in `.jsonl`, or a folder.
        source: A Hub id, a folder, a file or "sample". By default, each config's upstream.
        format: "parquet" or "jsonl", for a folder.
        config_name: Another name for the config in the folder.
        recipe: A manifest whose rows to rebuild.
        streaming: Keeps the download of a Hub source off the disk.
        workers: How many local processes to use. By default, the usable cores, up to 8.
        executor: "local", or "ray" for the cluster at `ray_address`.
        force: Replaces files that no build wrote. Inputs are never replaced.
    """
    given: Mapping[str, Any] = options
    names = [names] if isinstance(names, str) else list(names or ())
    checksum = manifest = None
    with explaining_os_errors():
        destination = _destination(Path(out).expanduser(), force)
        if recipe is not None:
            if names or revision or not destination.is_dataset_folder:
                raise F2LLMError("--recipe takes no config name or revision, and builds a folder.")
            manifest = rebuild.find_manifest(Path(recipe).expanduser())
            names, checksum = (
                [manifest.source.get("config") or manifest.preset],
                manifest.rows_checksum,
            )
            format, config_name = format or manifest.format, config_name or manifest.config
            source, revision = rebuild.recorded_source(manifest, source)
            given = rebuild.recorded_options(manifest, given)
        _check_config_name(config_name, destination)

        # Ray's nodes may not share this machine's Hub cache, so each reads its own ranges.
        downloads = Downloads(enabled=not streaming and executor != "ray")
        with downloads, closing(make_executor(executor, workers, ray_address, progress)) as running:
            opener = JobOpener(source, revision, token, Cache.under(cache_dir), running, downloads)
            asked: list[str | None] = [*names] or [None]
            jobs = {job.name: job for job in (opener.open(name, given) for name in asked)}
            if config_name and len(jobs) > 1:
                raise F2LLMError("--config-name names one config. Give one name.")
            requests = []
            for name, job in jobs.items():
                if manifest:
                    rebuild.refuse_other_files(manifest, job)
                config = config_name or name
                config = PRESET_BY_NAME[config].name if config in PRESET_BY_NAME else config
                requests.append(
                    BuildRequest(job, config, _format(format, job, destination), checksum)
                )
            built = _build(requests, destination, running, downloads)
    return Summaries(built)


def _build(
    requests: list[BuildRequest], destination: Destination, executor: Executor, downloads: Downloads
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
        stagings = [Staging(plans[each.config], destination.staging_area(each)) for each in unbuilt]
        if stagings:
            with closing(executor):  # no worker may outlive the lock
                _write(stagings, destination, executor, downloads)
        for request, staging in zip(unbuilt, stagings, strict=True):
            destination.publish(request, staging)
            summaries[request.config] = staging.summary()
    return [
        BuiltConfig(
            request.config,
            destination.path,
            destination.is_dataset_folder,
            request.job.recipe,
            request.job.writes_scores,
            request.job.source.optional_labels,
            summary,
        )
        for request in requests
        if (summary := summaries[request.config])
    ]


def _write(
    stagings: list[Staging], destination: Destination, executor: Executor, downloads: Downloads
) -> None:
    require_room(destination.path, stagings, downloads, destination.force)
    files = [task.selection.shard.file for staging in stagings for task in staging.conversions]
    if (size := missing_bytes(files_to_read(files))) and executor.show_progress:
        tqdm.write(f"Up to {byte_size(size)} are fetched while converting.", sys.stderr)
    prepare_stores((file.layout for file in files), executor)
    for staging in stagings:
        require_a_row(staging.plan, executor)
    write_all(stagings, executor)


def _plan(requests: list[BuildRequest], executor: Executor) -> dict[str, Plan]:
    plans = make_plans([request.job for request in requests], executor)
    return {request.config: plan for request, plan in zip(requests, plans, strict=True)}


def _destination(out: Path, force: bool) -> Destination:
    if out.suffix.lower() in _REFUSED_SUFFIXES:
        raise F2LLMError(
            f"--out {out} is not a kind of file that is written. Give a .jsonl file, or a folder "
            "(which holds Parquet)."
        )
    return (SingleFile if out.suffix.lower() == ".jsonl" else Folder)(out, force)


def _check_config_name(config_name: str | None, destination: Destination) -> None:
    if config_name is None:
        return
    if not destination.is_dataset_folder:
        raise F2LLMError("--config-name names a config in a folder. Give --out a folder.")
    if (
        not CONFIG_NAME.fullmatch(config_name)
        or config_name.lower() == MANIFESTS
        or config_name.endswith(NO_IN_BATCH)
    ):
        raise F2LLMError(
            f"{config_name!r} cannot name a config. Use up to 80 letters, digits, _ and -, "
            f"and neither {MANIFESTS!r} nor an ending of {NO_IN_BATCH!r}."
        )


def _format(given: str | None, job: Job, destination: Destination) -> str:
    formats = job.recipe.traits.formats
    if given is None:
        return formats[0] if destination.is_dataset_folder else "jsonl"
    if given not in WRITERS:
        raise F2LLMError(f"format={given!r} is not valid. Give {' or '.join(WRITERS)}.")
    if given not in formats:
        raise F2LLMError(
            f'The trainer of schema="{job.recipe.schema}" reads only {formats[0].upper()}. '
            "Leave --format out."
        )
    return given
