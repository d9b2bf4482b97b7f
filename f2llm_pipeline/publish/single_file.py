"""One JSONL file as the output, swapped in whole."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from f2llm_pipeline.base import disk
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.integrity import file_xxh3, read_json, stamp, write_json
from f2llm_pipeline.publish.destination import BuildRequest, Destination
from f2llm_pipeline.publish.inputs import refuse_touching_inputs
from f2llm_pipeline.rows.summary import Summary
from f2llm_pipeline.schemas.base import Stream
from f2llm_pipeline.storage.manifest import WORK
from f2llm_pipeline.write.staging import Staging


def _needing_a_folder(requests: Sequence[BuildRequest]) -> str | None:
    job = requests[0].job
    if len(requests) > 1:
        return "Several configs need"
    if requests[0].format != "jsonl":
        return "Parquet needs"
    if job.recipe.by_source:
        return "by_source needs"
    if len(job.splits) > 1:
        return "The validation split needs"
    tables = job.schema.side_tables
    return f'The {tables[0].name} of schema="{job.recipe.schema}" needs' if tables else None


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

    def refuse_unfit(self, requests: Sequence[BuildRequest]) -> None:
        if subject := _needing_a_folder(requests):
            raise F2LLMError(f"{subject} a folder, and {self.path} is one file. Change --out.")
        if self.path.is_dir():
            raise F2LLMError(f"{self.path} is a folder. Give --out another name.")
        refuse_touching_inputs(requests, [self.path])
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

    def already_built(self, request: BuildRequest) -> Summary | None:
        records = (each for each in self._record().values() if each["job"] == request.job.id)
        return next((Summary(**record["summary"]) for record in records), None)

    def publish(self, request: BuildRequest, staging: Staging) -> None:
        self._refuse_foreign()
        (whole,) = staging.files[Stream("train")]
        staged = staging.area.folder / whole.name
        record = {"job": request.job.id, "summary": asdict(staging.summary())}
        # The old note stays too, in case we are stopped before the file is swapped.
        write_json(self._records_path, {**self._record(), whole.xxh3: record})
        if self.path.exists():
            disk.sync(staged)
            disk.sync(self._records_path)
        disk.move_over(staged, self.path)
        shutil.rmtree(self.work / "staged")
