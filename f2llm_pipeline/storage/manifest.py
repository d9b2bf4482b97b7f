"""A built config's record: how it was made, and its files. `docs/folders.md` has the format."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.rows.summary import Summary

FORMAT_VERSION = 2
MANIFESTS = "manifests"
WORK = ".f2llm-tevatron"
# It exists while new files take the place of old ones.
JOURNAL = f"{WORK}/publishing.json"
CONFIG_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,79}")


@dataclass(frozen=True)
class DataFile:
    path: str
    rows: int
    bytes: int
    data_bytes: int
    sha256: str


@dataclass(frozen=True)
class CardConfig:
    """What stock `load_dataset` sees as one config, under each of these names, if it has any."""

    names: list[str]
    features: list[dict[str, Any]]
    patterns: dict[str, list[str]]  # by split
    files: dict[str, list[DataFile]]


@dataclass(frozen=True)
class Manifest:
    format_version: int
    built_with: str
    config: str
    preset: str
    build_id: str
    format: str
    recipe: dict[str, Any]
    source: dict[str, Any]
    tokenizer: dict[str, Any] | None
    evaluation_sets: list[dict[str, str]]
    summary: Summary
    rows_checksum: str
    loadables: list[CardConfig]
    # For the tables of `mine` and `score`: the teacher, its settings, and what it read.
    teacher: dict[str, Any] | None = None

    @property
    def path(self) -> str:
        return manifest_path(self.config)

    @property
    def files(self) -> list[DataFile]:
        return [
            f for loadable in self.loadables for split in loadable.files.values() for f in split
        ]

    @property
    def names(self) -> list[str]:
        return [name for loadable in self.loadables for name in loadable.names]

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"

    @classmethod
    def parse(cls, text: str | bytes, origin: object) -> Manifest:
        try:
            kept = json.loads(text)
            if kept["format_version"] > FORMAT_VERSION:
                raise F2LLMError(f"{origin} is from a later release. Upgrade f2llm-tevatron.")
            kept = _migrated(kept)
            for loadable in kept["loadables"]:
                splits = loadable["files"].items()
                loadable["files"] = {
                    split: [DataFile(**f) for f in files] for split, files in splits
                }
            kept["loadables"] = [CardConfig(**loadable) for loadable in kept["loadables"]]
            manifest = cls(**{**kept, "summary": Summary(**kept["summary"])})
            # These paths are deleted and uploaded, so none may lead out of the folder.
            if not CONFIG_NAME.fullmatch(manifest.config) or not all(
                _stays_inside(file.path) for file in manifest.files
            ):
                raise ValueError("a path leads out of the folder")
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise F2LLMError(
                f"{origin} is not a valid manifest ({type(error).__name__}: {error}). "
                "Restore it, or remove it with its files and build again."
            ) from None
        return manifest

    @classmethod
    def load(cls, path: Path) -> Manifest:
        return cls.parse(path.read_bytes(), path)


def _migrated(kept: dict[str, Any]) -> dict[str, Any]:
    if kept["format_version"] < 2:
        kept["summary"] |= {"tasks": {}, "columns": {}, "skipped_files": {}, "evaluation_files": {}}
        kept["summary"]["task_types"] = {}
        if kept["recipe"]["holdout"]:  # one seed drew both splits
            kept["recipe"]["holdout_seed"] = kept["recipe"]["seed"]
    return {**kept, "format_version": FORMAT_VERSION}


def _stays_inside(path: str) -> bool:
    return not (
        path.startswith("/") or ".." in PurePosixPath(path).parts or {"\\", ":"} & set(path)
    )


def content_digest(sha256s: Iterable[str]) -> str:
    return hashlib.sha256("".join(sha256s).encode()).hexdigest()[:32]


def manifest_path(config: str) -> str:
    return f"{MANIFESTS}/{config}.json"


def read_manifests(folder: Path) -> dict[str, Manifest]:
    manifests = map(Manifest.load, sorted((folder / MANIFESTS).glob("[!.]*.json")))
    return {manifest.config: manifest for manifest in manifests}


def refuse_clashes(
    config: str, names: list[str], format: str, others: Iterable[Manifest], where: object
) -> None:
    for other in others:
        if shared := {name.lower() for name in names} & {name.lower() for name in other.names}:
            raise F2LLMError(
                f"In {where}, the name {min(shared)} belongs to the config {other.config}. "
                f"Give {config} another --config-name."
            )
        if other.format != format:
            raise F2LLMError(
                f"{where} holds {other.config} as {other.format}, and `datasets` cannot load "
                f"{format} beside it. Use one format, or another folder or repo."
            )
