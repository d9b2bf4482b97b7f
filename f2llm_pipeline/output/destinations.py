"""The two kinds of output, one JSONL file or a dataset folder, and how each is swapped in whole."""

import logging
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from f2llm_pipeline.cache import digest, write_json
from f2llm_pipeline.errors import F2LLMError
from f2llm_pipeline.job import Job
from f2llm_pipeline.output.sink import Target
from f2llm_pipeline.output.staging import Staging
from f2llm_pipeline.summary import Summary

WORK = ".f2llm-tevatron"
logger = logging.getLogger("f2llm_tevatron")


@dataclass(frozen=True)
class Request:
    """One config to build."""

    job: Job
    config: str
    format: str
    expected_checksum: str | None = None

    @property
    def build_id(self) -> str:
        origin = self.job.source.origin
        named = [self.job.preset.name, self.job.recipe.as_dict(), origin.name, origin.commit]
        return digest(self.job.id, self.config, self.format, named)


class Destination(ABC):
    is_dataset_folder: bool

    def __init__(self, path: Path, work: Path) -> None:
        self.path, self.work = path, work

    @abstractmethod
    def refuse_unfit(self, requests: Sequence[Request]) -> None:
        """Raise, before any work, if the requests cannot be written here."""

    @abstractmethod
    def already_built(self, request: Request) -> Summary | None: ...

    @abstractmethod
    def publish(self, request: Request, staging: Staging) -> None: ...

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.work / "lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            logger.warning("Waiting for another build of %s to finish.", self.path)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def target(self, request: Request) -> Target:
        """Where to stage the request. Unfinished work on other recipes of its config goes."""
        folder = self.work / "staged" / request.config / request.build_id
        for other in folder.parent.glob("*"):
            if other != folder:
                shutil.rmtree(other)
        return Target(folder.absolute(), request.format, self.is_dataset_folder)


class SingleFile(Destination):
    is_dataset_folder = False

    def __init__(self, path: Path) -> None:
        super().__init__(path, path.with_name(f".{path.name}{WORK}"))

    @contextmanager
    def locked(self) -> Iterator[None]:
        with super().locked():
            try:
                yield
            finally:
                # Nothing stays beside the file, unless there is work to resume.
                if not any(self.work.glob("staged/*/*/*.json")):
                    shutil.rmtree(self.work, ignore_errors=True)

    def refuse_unfit(self, requests: Sequence[Request]) -> None:
        recipe = requests[0].job.recipe
        needs_folder = {
            "Several configs need": len(requests) > 1,
            "Parquet needs": requests[0].format != "jsonl",
            "The validation split of holdout needs": recipe.holdout,
            'The corpus of schema="tevatron-ids" needs': recipe.schema == "tevatron-ids",
        }
        for subject, applies in needs_folder.items():
            if applies:
                raise F2LLMError(f"{subject} a folder, and {self.path} is one file. Change --out.")
        if self.path.is_dir():
            raise F2LLMError(f"{self.path} is a folder. Give --out another name.")

    def _record(self, request: Request) -> Path:
        """Where the cache notes that the file, as it is now, is the request's output."""
        stat = self.path.stat()
        file = [str(self.path.resolve()), stat.st_size, stat.st_mtime_ns]
        return request.job.cache.path("outputs", request.job.id, file)

    def already_built(self, request: Request) -> Summary | None:
        kept = self.path.exists() and request.job.cache.get(self._record(request))
        return Summary(**kept) if kept else None

    def publish(self, request: Request, staging: Staging) -> None:
        (whole,) = staging.streams["train"]
        (staging.target.folder / whole.file).replace(self.path)
        write_json(self._record(request), asdict(staging.summary()))
        shutil.rmtree(self.work / "staged")
