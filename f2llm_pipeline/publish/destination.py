"""What the two kinds of output share: a lock, and a place for unfinished work."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from f2llm_pipeline.base.cache import digest
from f2llm_pipeline.base.errors import logger, printable
from f2llm_pipeline.plan.job import Job
from f2llm_pipeline.publish.describe import claimed_globs, config_names
from f2llm_pipeline.rows.summary import Summary
from f2llm_pipeline.storage.origin import Origin
from f2llm_pipeline.write.staging import Staging
from f2llm_pipeline.write.tasks import StagingArea


@dataclass(frozen=True)
class BuildRequest:
    """One config to build."""

    job: Job
    config: str
    format: str
    expected_checksum: str | None = None

    @property
    def build_id(self) -> str:
        origins = [(origin.name, origin.commit) for origin in self.origins]
        named = [self.job.preset.name, self.job.recipe.as_dict(), origins]
        return digest(self.job.id, self.config, self.format, named)

    @property
    def names(self) -> list[str]:
        return config_names(self.config, self.job)

    @property
    def globs(self) -> list[str]:
        return claimed_globs(self.config, self.job, self.format)

    @property
    def origins(self) -> list[Origin]:
        return [part.origin for part in self.job.source.parts.values()]


class Destination(ABC):
    is_dataset_folder: bool

    def __init__(self, path: Path, work: Path, force: bool) -> None:
        self.path, self.work, self.force = path, work, force

    @abstractmethod
    def refuse_unfit(self, requests: Sequence[BuildRequest]) -> None:
        """Raise, before any work, if the requests cannot be written here."""

    @abstractmethod
    def already_built(self, request: BuildRequest) -> Summary | None: ...

    @abstractmethod
    def publish(self, request: BuildRequest, staging: Staging) -> None: ...

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock, waiting = FileLock(self.work / "lock"), False
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0.2 * waiting)
            except FileNotFoundError:
                pass  # a build that failed has just cleared the folder away
            except Timeout:
                if not waiting:
                    logger.warning("Waiting for another build of %s.", printable(self.path))
                waiting = True
        try:
            yield
        finally:
            lock.release()

    def staging_area(self, request: BuildRequest) -> StagingArea:
        """Where to stage the request. Unfinished work on other recipes of its config goes."""
        folder = self.work / "staged" / request.config / request.build_id
        for other in folder.parent.glob("*"):
            if other != folder:
                shutil.rmtree(other)
        return StagingArea(folder.absolute(), request.format, self.is_dataset_folder)
