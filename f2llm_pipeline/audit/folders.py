"""`check FOLDER`: a dataset folder against its manifests."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tqdm.auto import tqdm

from f2llm_pipeline.output.card import README
from f2llm_pipeline.output.folder import damage, finished_manifests, read_card


@dataclass(frozen=True)
class FolderReport:
    configs: list[str]
    files: int
    problems: list[str]


def check_folder(folder: Path, show_progress: bool) -> FolderReport:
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
