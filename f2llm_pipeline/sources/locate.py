"""From what a user gives as the source to its files."""

import os
import re
from collections.abc import Iterable, Sized
from dataclasses import replace
from pathlib import Path

from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.disk import exists
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.hub import Token
from f2llm_pipeline.formats import SUFFIXES, suffix_of
from f2llm_pipeline.recipe.presets import SAMPLE
from f2llm_pipeline.sources.in_memory import in_memory_origin
from f2llm_pipeline.storage.card_configs import README
from f2llm_pipeline.storage.files import LocalFile, SourceFile, list_local
from f2llm_pipeline.storage.hub_files import list_hub
from f2llm_pipeline.storage.manifest import JOURNAL, MANIFESTS, read_manifests
from f2llm_pipeline.storage.origin import Origin
from f2llm_pipeline.storage.sample import sample_folder

# `Sized` stands for a Dataset, a DatasetDict, a DataFrame, an Arrow table, or several sources.
type SourceName = str | os.PathLike[str] | Sized | None
# Likely to be data, so their being left out is reported.
UNREAD_SUFFIXES = (
    ".xlsx",
    ".xls",
    ".zip",
    ".tar",
    ".tar.gz",
    ".bz2",
    ".xz",
    ".pkl",
    ".orc",
    ".avro",
)

_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>.+))?")
# What `datasets` keeps beside its rows, including the results of `map`.
_NOT_ROWS = re.compile(r"(dataset_infos?|dataset_dict|state)\.json|cache-[\w-]+\.arrow")


def _is_data(path: str) -> bool:
    in_manifests = path.startswith(f"{MANIFESTS}/")
    return bool(suffix_of(path)) and not (
        in_manifests or _NOT_ROWS.fullmatch(path.rpartition("/")[2])
    )


def _of_interest(paths: Iterable[str]) -> list[str]:
    visible = (p for p in paths if not any(part[0] in "._" for part in p.split("/")))
    return sorted(
        p for p in visible if suffix_of(p) or p == README or p.lower().endswith(UNREAD_SUFFIXES)
    )


def _origin(
    name: str | None, commit: str | None, path: Path | None, files: list[SourceFile]
) -> Origin:
    others = [file for file in files if not (_is_data(file.path) or _NOT_ROWS.fullmatch(file.path))]
    return Origin(name, commit, path, [file for file in files if _is_data(file.path)], others)


def local_origin(path: Path) -> Origin:
    if (path / JOURNAL).exists() and not read_manifests(path):
        raise F2LLMError(f"Writing {path} was cut off. Run the same command again to finish it.")
    if path.is_dir():
        return _origin(None, None, path.resolve(), list_local(path, _of_interest))
    if not suffix_of(path.name):
        raise F2LLMError(
            f"{path} is not a data file. Give one of: {', '.join(SUFFIXES[:5])}, .jsonl, .json."
        )
    return Origin(None, None, path.resolve(), [LocalFile.at(path, path.name)], is_one_file=True)


def is_sample(source: SourceName) -> bool:
    return isinstance(source, str) and source == SAMPLE


def locate(
    source: SourceName, revision: str | None, token: Token, cache: Cache, scored_sample: bool
) -> Origin:
    given = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    path = Path(given or "").expanduser()
    on_hub = given and not (exists(path) or suffix_of(given)) and _HUB_ID.fullmatch(given)
    if on_hub:
        repo = on_hub["repo"]
        commit, files = list_hub(repo, revision or on_hub["revision"], token, cache, _of_interest)
        origin = _origin(repo, commit, None, files)
    elif given is not None and not (is_sample(source) or exists(path)):
        raise F2LLMError(f'{given} does not exist. Give a folder, a file, a Hub id or "sample".')
    elif revision:
        raise F2LLMError("revision applies only to a Hub source. Leave it out.")
    elif given is None:
        origin = in_memory_origin(source, cache)
    elif is_sample(source):
        origin = replace(local_origin(sample_folder(cache, scored_sample)), name=SAMPLE, path=None)
    else:
        origin = local_origin(path)
    if not origin.files:
        raise F2LLMError(
            f"{given} holds no Parquet, JSON, CSV, TSV or Arrow file. Give the folder that does."
        )
    return origin
