"""A build never writes over what it reads, whatever `--force` says."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.publish.destination import BuildRequest
from f2llm_pipeline.storage.files import LocalFile


def _identity(path: Path) -> tuple[int, int]:
    """The same through every link and spelling of a path."""
    stat = path.stat()
    return stat.st_dev, stat.st_ino


def _local_inputs(request: BuildRequest) -> list[Path]:
    job = request.job
    files = [file for origin in request.origins for file in origin.files]
    files += [file for each in job.evaluation_sets for file in each.files]
    paths = [Path(file.location) for file in files if isinstance(file, LocalFile)]
    if job.tokenizer and job.tokenizer.is_local:
        paths += filter(Path.is_file, Path(job.tokenizer.name).iterdir())
    return paths


def refuse_touching_inputs(requests: Sequence[BuildRequest], paths: Iterable[Path]) -> None:
    """`paths` are those that the build would write, replace or delete."""
    inputs = {_identity(path) for request in requests for path in _local_inputs(request)}
    sources = {origin.path for request in requests for origin in request.origins}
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
