"""The two kinds of output, one JSONL file or a dataset folder, and how each is swapped in whole."""

import logging
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from f2llm_pipeline import disk
from f2llm_pipeline.cache import digest
from f2llm_pipeline.errors import F2LLMError, printable
from f2llm_pipeline.integrity import file_xxh3, read_json, stamp, write_json
from f2llm_pipeline.job import Job
from f2llm_pipeline.output.inputs import refuse_touching_inputs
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

    def __init__(self, path: Path, work: Path, force: bool) -> None:
        self.path, self.work, self.force = path, work, force

    @abstractmethod
    def refuse_unfit(self, requests: Sequence[Request]) -> None:
        """Raise, before any work, if the requests cannot be written here."""

    @abstractmethod
    def already_built(self, request: Request) -> Summary | None: ...

    @abstractmethod
    def publish(self, request: Request, staging: Staging) -> None: ...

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

    def target(self, request: Request) -> Target:
        """Where to stage the request. Unfinished work on other recipes of its config goes."""
        folder = self.work / "staged" / request.config / request.build_id
        for other in folder.parent.glob("*"):
            if other != folder:
                shutil.rmtree(other)
        return Target(folder.absolute(), request.format, self.is_dataset_folder)


class SingleFile(Destination):
    """A hidden folder beside the file holds the digests by which we know it for our own."""

    is_dataset_folder = False

    def __init__(self, path: Path, force: bool) -> None:
        path = path.resolve() if path.is_symlink() else path
        super().__init__(path, path.with_name(f".{path.name}{WORK}"), force)
        self._records_path = self.work / "outputs"
        self._digests: dict[str, str] = {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        with super().locked():
            try:
                yield
            finally:
                if not (self._records_path.exists() or any(self.work.glob("staged/*/*/*.json"))):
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
        refuse_touching_inputs([requests[0].job], [self.path])
        self._refuse_foreign()

    def _refuse_foreign(self) -> None:
        if (
            not self.force
            and self.path.exists()
            and self.path.stat().st_size
            and not self._record()
        ):
            raise F2LLMError(
                f"{self.path} is not what a build wrote there, or has changed since. "
                "Give --out another name, or add --force to replace it."
            )

    def _record(self) -> dict[str, dict[str, Any]]:
        """The note of the build that wrote the file as it is now, under the file's digest."""
        if not (self.path.exists() and self._records_path.exists()):
            return {}
        if (current := stamp([self.path])) not in self._digests:
            self._digests[current] = file_xxh3(self.path)
        records = read_json(self._records_path) or {}
        return {key: record for key, record in records.items() if key == self._digests[current]}

    def already_built(self, request: Request) -> Summary | None:
        records = (each for each in self._record().values() if each["job"] == request.job.id)
        return next((Summary(**record["summary"]) for record in records), None)

    def publish(self, request: Request, staging: Staging) -> None:
        self._refuse_foreign()
        (whole,) = staging.streams["train"]
        staged = staging.target.folder / whole.file
        record = {"job": request.job.id, "summary": asdict(staging.summary())}
        # The old note stays too, in case we are stopped before the file is swapped.
        write_json(self._records_path, {**self._record(), whole.xxh3: record})
        if self.path.exists():
            disk.sync(staged)
            disk.sync(self._records_path)
        disk.move_over(staged, self.path)
        shutil.rmtree(self.work / "staged")
