"""A build never writes over what it reads, whatever `--force` says."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.plan.job import Job
from f2llm_pipeline.storage.files import LocalFile


def _identity(path: Path) -> tuple[int, int]:
    """The same through every link and spelling of a path."""
    stat = path.stat()
    return stat.st_dev, stat.st_ino


def _local_inputs(job: Job) -> list[Path]:
    files = [*job.source.origin.files, *(f for each in job.evaluation_sets for f in each.files)]
    paths = [Path(file.location) for file in files if isinstance(file, LocalFile)]
    if job.tokenizer and job.tokenizer.is_local:
        paths += filter(Path.is_file, Path(job.tokenizer.name).iterdir())
    return paths


def refuse_touching_inputs(jobs: Sequence[Job], paths: Iterable[Path]) -> None:
    """`paths` are those that the build would write, replace or delete."""
    inputs = {_identity(path) for job in jobs for path in _local_inputs(job)}
    sources = {job.source.origin.path for job in jobs}
    for path in paths:
        if path.exists() and _identity(path) in inputs:
            raise F2LLMError(
                f"{path} is an input of this build, and inputs are never replaced. "
                "Give --out another place."
            )
        if sources.intersection(path.resolve().parents):
            raise F2LLMError(
                f"{path} would be within the source, and be read as input next time. "
                "Give --out another place."
            )
