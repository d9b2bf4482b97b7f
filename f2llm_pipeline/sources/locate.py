"""From what a user gives as the source to its data files."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.hub import Token
from f2llm_pipeline.formats import SUFFIXES, suffix_of
from f2llm_pipeline.recipe.presets import SAMPLE
from f2llm_pipeline.storage.files import list_local
from f2llm_pipeline.storage.hub_files import list_hub
from f2llm_pipeline.storage.manifest import MANIFESTS
from f2llm_pipeline.storage.origin import Origin
from f2llm_pipeline.storage.sample import sample_folder

SourceName = str | os.PathLike[str] | None

_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>.+))?")
_METADATA_FILES = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")


def data_paths(paths: Iterable[str]) -> list[str]:
    """The paths that hold rows, in source order."""
    found = sorted(p for p in paths if suffix_of(p) and not _is_metadata(PurePosixPath(p)))
    # Beside Parquet, a plain .json file describes the data; elsewhere it often is the data.
    has_parquet = ".parquet" in map(suffix_of, found)
    return [path for path in found if not (has_parquet and suffix_of(path) == ".json")]


def _is_metadata(path: PurePosixPath) -> bool:
    hidden = any(part.startswith((".", "__")) for part in path.parts)
    return hidden or path.name in _METADATA_FILES or path.parts[0] == MANIFESTS


def locate(
    source: str | os.PathLike[str],
    revision: str | None,
    token: Token,
    cache: Cache,
    scored_sample: bool,
) -> Origin:
    path = Path(source).expanduser()
    on_hub = None if path.exists() or source == SAMPLE else _HUB_ID.fullmatch(os.fspath(source))
    if on_hub and not suffix_of(os.fspath(source)):
        repo = on_hub["repo"]
        commit, files = list_hub(repo, revision or on_hub["revision"], token, cache, data_paths)
        origin = Origin(repo, commit, None, files)
    elif source != SAMPLE and not path.exists():
        raise F2LLMError(f'{source} does not exist. Give a folder, a file, a Hub id or "sample".')
    elif revision:
        raise F2LLMError(f"revision applies only to a Hub source, not to {source}. Leave it out.")
    elif source == SAMPLE:
        origin = Origin(
            SAMPLE, None, None, list_local(sample_folder(cache, scored_sample), data_paths)
        )
    elif not (path.is_dir() or suffix_of(path.name)):
        raise F2LLMError(f"{source} is not a data file. Give one of: {', '.join(SUFFIXES)}.")
    else:
        origin = Origin(None, None, path.resolve(), list_local(path, data_paths))
    if not origin.files:
        raise F2LLMError(f"{source} holds no Parquet or JSONL file. Give the folder that does.")
    return origin
