"""A dataset folder. Stock loading reads what the card names, so swapping the card commits."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from f2llm_pipeline.base import disk
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.integrity import file_sha256, read_json, with_checksum
from f2llm_pipeline.publish.card import Card
from f2llm_pipeline.publish.describe import describe
from f2llm_pipeline.publish.destination import BuildRequest, Destination
from f2llm_pipeline.publish.inputs import refuse_touching_inputs
from f2llm_pipeline.rows.summary import Summary
from f2llm_pipeline.storage.card_configs import README
from f2llm_pipeline.storage.manifest import (
    JOURNAL,
    WORK,
    DataFile,
    Manifest,
    manifest_path,
    read_manifests,
    refuse_clashes,
)
from f2llm_pipeline.write.staging import Staging


def read_card(folder: Path) -> Card:
    path = folder / README
    return Card(path.read_bytes() if path.exists() else None, path)


def finished_manifests(folder: Path) -> list[Manifest]:
    if (folder / JOURNAL).exists():
        raise F2LLMError(f"A build of {folder} was cut off. Run the same build again to finish it.")
    if not (manifests := read_manifests(folder)):
        raise F2LLMError(f"{folder} holds no finished build. Run `build --out` with it first.")
    return list(manifests.values())


def damage(folder: Path, file: DataFile) -> str | None:
    """What is wrong with a file."""
    path = folder / file.path
    if not path.is_file():
        return "is missing"
    if (stat := path.stat()).st_size != file.bytes:
        return f"has {stat.st_size:,} bytes, not {file.bytes:,}"
    if file_sha256(path) != file.sha256:
        return "has other content (its SHA-256 differs)"
    return None


class Folder(Destination):
    is_dataset_folder = True

    def __init__(self, path: Path, force: bool) -> None:
        if path.is_file():
            raise F2LLMError(
                f"{path} is a file. Give --out a folder, or a name that ends in .jsonl."
            )
        super().__init__(path, path / WORK, force)
        self._verified: set[str] = set()

    @contextmanager
    def locked(self) -> Iterator[None]:
        with super().locked():
            (self.work / ".gitignore").write_text("*\n")
            if journal := read_json(self.path / JOURNAL):
                self._swap(journal, after_a_stop=True)
            (self.path / JOURNAL).unlink(missing_ok=True)
            yield

    def refuse_unfit(self, requests: Sequence[BuildRequest]) -> None:
        manifests = read_manifests(self.path)
        rebuilt = {request.config for request in requests}
        others = [manifest for config, manifest in manifests.items() if config not in rebuilt]
        foreseen = {r.config: r.globs for r in requests}
        touched = [README, *map(manifest_path, rebuilt)]
        touched += [
            path
            for c in rebuilt
            for path in (*foreseen[c], *self._matching(foreseen[c]), *self._own_paths(c))
        ]
        refuse_touching_inputs(requests, (self.path / path for path in touched))
        if not (self.force or read_card(self.path).is_ours):
            raise F2LLMError(
                f"{self.path / README} is not a card that a build wrote. Give --out a folder of "
                "its own, or add --force to make it the dataset's card, which `push` publishes."
            )
        for request in requests:
            refuse_clashes(request.config, request.names, request.format, others, self.path)
            self._refuse_foreign(self._matching(foreseen[request.config]), request.config)

    def _matching(self, globs: list[str]) -> list[str]:
        found = (path for pattern in globs for path in self.path.glob(pattern))
        return [path.relative_to(self.path).as_posix() for path in found]

    def _own_paths(self, config: str) -> set[str]:
        """The files of the config's last build, and of one whose swap was cut off."""
        journal = read_json(self.path / JOURNAL) or {}
        manifests = [Manifest.parse(journal[k], JOURNAL) for k in ("old", "new") if journal.get(k)]
        manifests += read_manifests(self.path).values()
        return {file.path for each in manifests if each.config == config for file in each.files}

    def _refuse_foreign(self, paths: Iterable[str], config: str) -> None:
        for path in sorted(set(paths) - self._own_paths(config)):
            if not self.force and (self.path / path).exists():
                raise F2LLMError(
                    f"{self.path / path} is in the way, and no build of {config} wrote it. "
                    "Move it, give --out another folder, or add --force to write there anyway."
                )

    def _is_whole(self, manifest: Manifest) -> bool:
        """Reads every byte, since damage need not change a size or a time. Once is enough."""
        if manifest.to_json() not in self._verified:
            with ThreadPoolExecutor() as pool:
                if any(pool.map(partial(damage, self.path), manifest.files)):
                    return False
            self._verified.add(manifest.to_json())
        return True

    def already_built(self, request: BuildRequest) -> Summary | None:
        manifest = read_manifests(self.path).get(request.config)
        if manifest is None or manifest.build_id != request.build_id:
            return None
        expected = request.expected_checksum in (None, manifest.rows_checksum)
        fine = expected and read_card(self.path).describes(manifest) and self._is_whole(manifest)
        return manifest.summary if fine else None

    def publish(self, request: BuildRequest, staging: Staging) -> None:
        manifest, staged = describe(staging, request.config, request.build_id)
        if request.expected_checksum not in (None, manifest.rows_checksum):
            shutil.rmtree(staging.area.folder.parent)
            raise F2LLMError(
                "These are not the rows that the manifest records, so nothing was written. Give "
                "--source the same files as the first build had. If they are the same, "
                "CHANGELOG.md lists the faults whose mending changed rows."
            )
        self.swap_in(manifest, staged)

    def swap_in(self, manifest: Manifest, staged: dict[str, Path]) -> None:
        """`staged` has the file that belongs at each of the manifest's paths."""
        old = read_manifests(self.path).get(manifest.config)
        self._refuse_foreign(staged, manifest.config)
        if old or any((self.path / path).exists() for path in staged):
            for file in staged.values():
                disk.sync(file)
        journal = {
            "new": manifest.to_json(),
            "old": old and old.to_json(),
            "staged": {path: file.name for path, file in staged.items()},
        }
        disk.write_durably(self.path / JOURNAL, with_checksum(json.dumps(journal).encode()))
        self._swap(journal, after_a_stop=False)
        (self.path / JOURNAL).unlink()

    def _write(self, path: str, text: object) -> None:
        disk.write_durably(self.path / path, str(text).encode(), self.work)

    def _swap(self, journal: dict[str, Any], after_a_stop: bool) -> None:
        """Every step can be repeated, so whichever build comes next finishes a cut-off swap."""
        new = Manifest.parse(journal["new"], JOURNAL)
        old = Manifest.parse(journal["old"], JOURNAL) if journal["old"] else None
        old_files = {file.path: file.sha256 for file in (old.files if old else ())}
        staged = self.work / "staged" / new.config

        card = read_card(self.path)
        overwrites = any(old_files.get(f.path, f.sha256) != f.sha256 for f in new.files)
        # With no configs in the card, stock loading would take whatever shards it finds.
        if overwrites or after_a_stop or not card.configs:
            card.set_unfinished(new.names)
            self._write(README, card)
        # A shard with a new name takes its permissions from one that it stands in for.
        model = next(filter(Path.exists, (self.path / path for path in old_files)), None)
        for path, name in journal["staged"].items():
            if (file := staged / new.build_id / name).exists():
                (self.path / path).parent.mkdir(parents=True, exist_ok=True)
                if model:
                    shutil.copymode(model, file)
                disk.move_over(file, self.path / path)
        for folder in {(self.path / path).parent for path in journal["staged"]}:
            if folder.exists():
                disk.sync(folder)
        self._write(new.path, new.to_json())
        # Files that were damaged while they waited stay unloadable until their config is rebuilt.
        if not after_a_stop or self._is_whole(new):
            card.set_config(new, old)
            self._write(README, card)

        for path in old_files.keys() - journal["staged"].keys():
            (self.path / path).unlink(missing_ok=True)
            with suppress(OSError):
                (self.path / path).parent.rmdir()
        shutil.rmtree(staged, ignore_errors=True)
