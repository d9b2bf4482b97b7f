"""`check`: a dataset folder against its manifests, or the rows of any file."""

import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tqdm.auto import tqdm

from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.disk import PathName, exists
from f2llm_pipeline.base.errors import F2LLMError, explaining_os_errors
from f2llm_pipeline.base.reports import Report, Section, counted
from f2llm_pipeline.commands.check_inputs import row_parts
from f2llm_pipeline.commands.check_rows import RowsReport, check_rows
from f2llm_pipeline.executors import LocalWorkers
from f2llm_pipeline.publish.folder import damage, finished_manifests, read_card
from f2llm_pipeline.storage.card_configs import README
from f2llm_pipeline.storage.manifest import WORK, read_manifests


@dataclass(frozen=True)
class FolderReport(Report):
    configs: list[str]
    files: int
    problems: list[str]

    def sections(self) -> list[Section]:
        outcome = "Build again to mend it." if self.problems else "All match their manifests."
        checked = f"Checked {counted(self.files, 'file')} of {', '.join(self.configs)}. {outcome}"
        return [*self.problems, checked]


def check(
    path: PathName,
    *,
    columns: Mapping[str, str] | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> FolderReport | RowsReport:
    """Verify a built folder's files, or find what in a file of rows would spoil training.

    The result's `problems` is empty if all is well.

    >>> from f2llm_tevatron import build
    >>> _ = build("680k", source="sample", out="checked", progress=False)
    >>> check("checked", progress=False).problems
    []
    """
    target = Path(path).expanduser()
    with explaining_os_errors():
        if not exists(target):
            raise F2LLMError(f"{path} does not exist. Give a built folder, or files of rows.")
        if (target / WORK).exists() or read_manifests(target):
            return _check_folder(target, progress)
        with (
            closing(LocalWorkers(workers, progress)) as executor,
            tempfile.TemporaryDirectory() as scratch,
        ):
            parts = row_parts(target, columns or {}, Cache(Path(scratch)), executor)
            return check_rows(parts, Path(scratch), executor)


def _check_folder(folder: Path, show_progress: bool) -> FolderReport:
    manifests = finished_manifests(folder)
    files = [file for manifest in manifests for file in manifest.files]
    with ThreadPoolExecutor() as pool:
        checking = pool.map(partial(damage, folder), files)
        faults = list(
            tqdm(checking, "Checking", len(files), unit=" files", disable=not show_progress)
        )
    problems = [f"{file.path} {fault}" for file, fault in zip(files, faults, strict=True) if fault]

    card, listed = read_card(folder), {folder / file.path for file in files}
    for manifest in manifests:
        if not card.describes(manifest):
            problems.append(f"{README} does not point at the files of {manifest.config}")
        patterns = {p for each in manifest.loadables for ps in each.patterns.values() for p in ps}
        strays = {path for pattern in patterns for path in folder.glob(pattern)} - listed
        problems += [
            f"{path.name} would be loaded but is in no manifest" for path in sorted(strays)
        ]
    return FolderReport([manifest.config for manifest in manifests], len(files), problems)
