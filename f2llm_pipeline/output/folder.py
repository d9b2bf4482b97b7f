"""A dataset folder. Stock loading reads what the card names, so swapping the card commits."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from f2llm_pipeline.cache import file_sha256, read_json, write_json, write_text
from f2llm_pipeline.errors import F2LLMError
from f2llm_pipeline.output.card import README, Card
from f2llm_pipeline.output.describe import config_names, describe, jsonl_name
from f2llm_pipeline.output.destinations import WORK, Destination, Request
from f2llm_pipeline.output.manifest import (
    DataFile,
    Manifest,
    read_manifests,
    refuse_clashes,
)
from f2llm_pipeline.output.staging import Staging
from f2llm_pipeline.summary import Summary

JOURNAL = f"{WORK}/publishing.json"


def read_card(folder: Path) -> Card:
    path = folder / README
    return Card(path.read_bytes() if path.exists() else None, path)


def finished_manifests(folder: Path) -> list[Manifest]:
    if (folder / JOURNAL).exists():
        raise F2LLMError(f"A build of {folder} was cut off. Run the same build again to finish it.")
    if not (manifests := read_manifests(folder)):
        raise F2LLMError(f"{folder} holds no finished build. Run `build --out` with it first.")
    return list(manifests.values())


def damage(folder: Path, file: DataFile, trusted_until_ns: int = -1) -> str | None:
    """What is wrong with a file. One that has not been touched since the given time is not read."""
    path = folder / file.path
    if not path.is_file():
        return "is missing"
    if (stat := path.stat()).st_size != file.bytes:
        return f"has {stat.st_size:,} bytes, not {file.bytes:,}"
    if stat.st_mtime_ns >= trusted_until_ns and file_sha256(path) != file.sha256:
        return "has other content (its SHA-256 differs)"
    return None


class Folder(Destination):
    is_dataset_folder = True

    def __init__(self, path: Path) -> None:
        if path.is_file():
            raise F2LLMError(
                f"{path} is a file. Give --out a folder, or a name that ends in .jsonl."
            )
        super().__init__(path, path / WORK)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with super().locked():
            write_text(self.work / ".gitignore", "*\n")
            if (self.path / JOURNAL).exists():
                self._carry_out_journal()
            yield

    def refuse_unfit(self, requests: Sequence[Request]) -> None:
        if (self.path / JOURNAL).exists():
            return  # files are on the move; this is asked again under the lock
        read_card(self.path)
        manifests = read_manifests(self.path)
        rebuilt = {request.config for request in requests}
        others = [manifest for config, manifest in manifests.items() if config not in rebuilt]
        for request in requests:
            names = [name for names in config_names(request.config, request.job) for name in names]
            refuse_clashes(request.config, names, request.format, others, self.path)
            if request.format == "jsonl" and request.job.recipe.schema != "flagembedding":
                self._refuse_foreign([jsonl_name(request.config, "train")], request.config)

    def _refuse_foreign(self, paths: Iterable[str], config: str) -> None:
        old = read_manifests(self.path).get(config)
        for path in sorted(set(paths) - {file.path for file in (old.files if old else ())}):
            if (self.path / path).exists():
                raise F2LLMError(
                    f"{self.path / path} is in the way, and no build of {config} wrote it. "
                    "Move it, or give --out another folder."
                )

    def already_built(self, request: Request) -> Summary | None:
        manifest = read_manifests(self.path).get(request.config)
        if manifest is None or manifest.build_id != request.build_id:
            return None
        written = (self.path / manifest.path).stat().st_mtime_ns
        whole = not any(damage(self.path, file, written) for file in manifest.files)
        expected = request.expected_checksum in (None, manifest.rows_checksum)
        fine = whole and expected and read_card(self.path).describes(manifest)
        return manifest.summary if fine else None

    def publish(self, request: Request, staging: Staging) -> None:
        manifest, staged = describe(staging, request.config, request.build_id)
        if request.expected_checksum not in (None, manifest.rows_checksum):
            shutil.rmtree(staging.target.folder.parent)
            raise F2LLMError(
                "These are not the rows that the manifest records, so nothing was written. "
                "Give --source the same files as the first build had."
            )
        self._refuse_foreign(staged, request.config)
        old = read_manifests(self.path).get(request.config)
        journal = {
            "new": manifest.to_json(),
            "old": old and old.to_json(),
            "staged": {path: file.name for path, file in staged.items()},
        }
        write_json(self.path / JOURNAL, journal)
        self._carry_out_journal()

    def _carry_out_journal(self) -> None:
        """Every step can be repeated, so whichever build comes next finishes a cut-off swap."""
        journal = read_json(self.path / JOURNAL)
        new = Manifest.parse(journal["new"], JOURNAL)
        old = Manifest.parse(journal["old"], JOURNAL) if journal["old"] else None
        old_files = {file.path: file.sha256 for file in (old.files if old else ())}
        staged = self.work / "staged" / new.config

        card = read_card(self.path)
        overwrites = any(old_files.get(f.path, f.sha256) != f.sha256 for f in new.files)
        # With no configs in the card, stock loading would take whatever shards it finds.
        if overwrites or not card.configs:
            card.set_unfinished(new.names)
            write_text(self.path / README, str(card), self.work)
        for path, name in journal["staged"].items():
            if (staged / new.build_id / name).exists():
                (self.path / path).parent.mkdir(exist_ok=True)
                (staged / new.build_id / name).replace(self.path / path)
        write_text(self.path / new.path, new.to_json(), self.work)
        card.set_config(new, old)
        write_text(self.path / README, str(card), self.work)

        for path in old_files.keys() - journal["staged"].keys():
            (self.path / path).unlink(missing_ok=True)
            with suppress(OSError):
                (self.path / path).parent.rmdir()
        shutil.rmtree(staged, ignore_errors=True)
        (self.path / JOURNAL).unlink()
