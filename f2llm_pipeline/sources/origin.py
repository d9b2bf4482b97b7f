"""Where a source is: a local path, the Hub or the embedded sample."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from f2llm_pipeline.cache import Cache
from f2llm_pipeline.errors import F2LLMError
from f2llm_pipeline.hub import Token
from f2llm_pipeline.recipe import SAMPLE
from f2llm_pipeline.sources import hub_files
from f2llm_pipeline.sources.files import DATA_SUFFIXES, SourceFile, list_local
from f2llm_pipeline.sources.sample import sample_folder

_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>.+))?")


@dataclass(frozen=True)
class Origin:
    """Where a source is, and all of its data files."""

    name: str | None  # a Hub id or "sample"; a local path is never published
    commit: str | None
    path: Path | None
    files: list[SourceFile]


def locate(
    source: str | os.PathLike[str],
    revision: str | None,
    token: Token,
    cache: Cache,
    scored_sample: bool,
) -> Origin:
    path = Path(source).expanduser()
    on_hub = None if path.exists() or source == SAMPLE else _HUB_ID.fullmatch(os.fspath(source))
    if on_hub and not os.fspath(source).lower().endswith(DATA_SUFFIXES):
        repo = on_hub["repo"]
        commit, files = hub_files.list_hub(repo, revision or on_hub["revision"], token, cache)
        origin = Origin(repo, commit, None, files)
    elif source != SAMPLE and not path.exists():
        raise F2LLMError(f'{source} does not exist. Give a folder, a file, a Hub id or "sample".')
    elif revision:
        raise F2LLMError(f"revision applies only to a Hub source, not to {source}. Leave it out.")
    elif source == SAMPLE:
        origin = Origin(SAMPLE, None, None, list_local(sample_folder(cache, scored_sample)))
    else:
        origin = Origin(None, None, path.resolve(), list_local(path))
    if not origin.files:
        raise F2LLMError(f"{source} holds no Parquet or JSONL file. Give the folder that does.")
    return origin
