"""A source's files on the Hub, all at one commit."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants, utils
from tqdm.auto import tqdm

from f2llm_pipeline.base import hub
from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.errors import F2LLMError, logger, printable
from f2llm_pipeline.base.hub import Token
from f2llm_pipeline.base.integrity import stamp, verify_once, write_json
from f2llm_pipeline.base.reports import byte_size, counted
from f2llm_pipeline.storage.files import PathPicker, SourceFile

_INFO_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class HubFile(SourceFile):
    repo: str
    commit: str
    blob: str
    checksum: str | None
    cache: Cache = field(compare=False)
    token: Token = field(repr=False, compare=False)

    @property
    def version(self) -> dict[str, str | int]:
        return {"path": self.path, "size": self.size, "blob": self.blob}

    @property
    def fingerprint(self) -> object:
        return [self.repo, self.version]

    @property
    def _address(self) -> dict[str, Any]:
        return {
            "repo_id": self.repo,
            "filename": self.path,
            "revision": self.commit,
            "repo_type": "dataset",
        }

    def local_path(self) -> str | None:
        path = huggingface_hub.try_to_load_from_cache(**self._address)
        if not isinstance(path, str):
            return None
        if self._verify(Path(path), partial(self._is_whole, Path(path))):
            return path
        Path(path).resolve().unlink(missing_ok=True)  # or a download would take it for done
        return None

    def local_copy(self) -> Path:
        return Path(path) if (path := self.local_path()) else self.download(force=False)

    def _is_whole(self, path: Path) -> bool:
        if path.stat().st_size != self.size:
            return False
        return self.checksum is None or hub.has_checksum(path, self.checksum)

    def _verify(self, path: Path, is_whole: Callable[[], bool]) -> bool:
        return verify_once(self.cache.root / "downloads", stamp([path]), is_whole)

    def fetch(self, start: int, stop: int) -> bytes:
        headers = {
            **utils.build_hf_headers(token=self.token),
            "Range": f"bytes={start}-{stop - 1}",
            "Accept-Encoding": "identity",
        }
        with hub.explained(self.repo):
            response = utils.http_backoff(
                "GET",
                huggingface_hub.hf_hub_url(**self._address),
                headers=headers,
                timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
            )
            utils.hf_raise_for_status(response)
        if len(response.content) != stop - start:
            raise F2LLMError(
                f"The server ignored a range request for {self.path}. Build without streaming "
                "after `hf download`, or check the proxy and HF_ENDPOINT."
            )
        return response.content

    def download(self, force: bool) -> Path:
        options = {**self._address, "token": self.token, "force_download": force}
        started = time.time()
        path = Path(str(hub.call(self.repo, partial(huggingface_hub.hf_hub_download, **options))))
        # What has only just arrived has had no time to be damaged.
        self._verify(path, lambda: path.stat().st_mtime >= started)
        return path


def list_hub(
    repo: str, revision: str | None, token: Token, cache: Cache, pick: PathPicker
) -> tuple[str, list[SourceFile]]:
    """The commit that `revision` names now, and its data files."""
    token = hub.checked_token(token)
    api = huggingface_hub.HfApi(token=token)
    last_commit = cache.path("commits", constants.ENDPOINT, repo, revision or "main")
    ask = partial(api.dataset_info, repo, revision=revision, timeout=_INFO_TIMEOUT_SECONDS)
    try:
        commit = str(hub.call(repo, lambda: ask().sha))
        write_json(last_commit, commit)
    except hub.UnreachableError:
        if not (commit := cache.get(last_commit) or revision or ""):
            raise
        logger.warning(
            "The Hub cannot be reached; using %s as cached at %s.", repo, printable(commit)
        )

    listing = cache.path("listings", constants.ENDPOINT, repo, commit)
    if (entries := cache.get(listing)) is None:
        files = hub.list_files(api, repo, commit)
        entries = {
            path: {"size": file.size, "blob": file.blob_id, "checksum": hub.checksum_of(file)}
            for path, file in files.items()
        }
        write_json(listing, entries)
    return commit, [
        HubFile(path, repo=repo, commit=commit, cache=cache, token=token, **entries[path])
        for path in pick(entries)
    ]


def download(files: Sequence[HubFile], force: bool, show_progress: bool) -> None:
    if not files:
        return
    total = sum(file.size for file in files)
    label = f"Downloading {counted(len(files), 'file')}, {byte_size(total)}"
    with tqdm(desc=label, total=total, unit="B", unit_scale=True, disable=not show_progress) as bar:
        for file in files:
            file.download(force)
            bar.update(file.size)
