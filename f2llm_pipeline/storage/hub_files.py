"""A source's files on the Hub, all at one commit."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import huggingface_hub
import numpy as np
from huggingface_hub import constants

from f2llm_pipeline.base import hub
from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.errors import logger, printable
from f2llm_pipeline.base.hub import Token
from f2llm_pipeline.base.integrity import stamp, verify_once, write_json
from f2llm_pipeline.storage.files import PathPicker, SourceFile
from f2llm_pipeline.storage.hub_ranges import fetch_range
from f2llm_pipeline.storage.partial_file import BLOCK_BYTES, PartialFile
from f2llm_pipeline.storage.ranges import PIECE_BYTES, in_background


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
    def _repo_folder(self) -> Path:
        """The Hub cache's documented layout, so that other tools share our downloads."""
        return Path(constants.HF_HUB_CACHE, "datasets--" + self.repo.replace("/", "--"))

    @property
    def _blob_path(self) -> Path:
        return self._repo_folder / "blobs" / (self.checksum or self.blob)

    @property
    def unfinished(self) -> PartialFile:
        return PartialFile(self._blob_path.with_suffix(".ranges.incomplete"), self.size)

    def local_path(self) -> str | None:
        # By content first, so that a commit that changes another file hides nothing.
        for path in (self._blob_path, self._repo_folder / "snapshots" / self.commit / self.path):
            if path.exists():
                if self._verify(path, partial(self._is_whole, path)):
                    return str(path)
                path.resolve().unlink(missing_ok=True)
        return None

    def local_copy(self, is_fresh: bool = False) -> Path:
        """Blocks that an earlier run left are verified. `is_fresh` says that there are none."""
        with self.cache.lock(self.fingerprint):
            return Path(self.local_path() or self._download(is_fresh))

    def _download(self, is_fresh: bool) -> Path:
        """Fetch what is missing, and give the file its place in the Hub cache."""
        while not self._fill(is_fresh):
            pass
        os.truncate(self.unfinished.path, self.size)
        self.unfinished.path.replace(self._blob_path)
        self.unfinished.remove()
        self._verify(self._blob_path, lambda: True)
        link = self._repo_folder / "snapshots" / self.commit / self.path
        link.parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):  # it is there already, or this system has no links
            link.symlink_to(os.path.relpath(self._blob_path, link.parent))
        return self._blob_path

    def _fill(self, is_fresh: bool) -> bool:
        """Returns whether all was kept. Another build of this file stops that when it ends."""
        self.unfinished.start()
        starts: Iterable[int] = range(0, self.size, PIECE_BYTES)
        if is_fresh:
            offsets = self.unfinished.missing_blocks() * BLOCK_BYTES
            starts = np.unique(offsets - offsets % PIECE_BYTES).tolist()
        for job in [in_background(partial(self._secure, start)) for start in starts]:
            job.result()
        return self.unfinished.is_growing() and not self.unfinished.missing_bytes()

    def _secure(self, start: int) -> None:
        self.fetch(start, min(start + PIECE_BYTES, self.size))

    def _is_whole(self, path: Path) -> bool:
        if path.stat().st_size != self.size:
            return False
        return self.checksum is None or hub.has_checksum(path, self.checksum)

    def _verify(self, path: Path, is_whole: Callable[[], bool]) -> bool:
        return verify_once(self.cache.root / "downloads", stamp([path]), is_whole)

    def fetch(self, start: int, stop: int) -> bytes:
        url = huggingface_hub.hf_hub_url(
            self.repo, self.path, repo_type="dataset", revision=self.commit
        )
        with hub.explained(self.repo):
            return self.unfinished.read(
                start, stop, partial(fetch_range, url, self.token, size=self.size)
            )

    def is_downloading(self) -> bool:
        return self.unfinished.is_growing()

    def download(self, start: int, stop: int) -> bytes | memoryview:
        return self.unfinished.mapped(start, self.fetch(start, stop))


def list_hub(
    repo: str, revision: str | None, token: Token, cache: Cache, pick: PathPicker
) -> tuple[str, list[SourceFile]]:
    """The commit that `revision` names now, and its data files."""
    token = hub.checked_token(token)
    api = huggingface_hub.HfApi(token=token)
    last_commit = cache.path("commits", constants.ENDPOINT, repo, revision or "main")
    ask = partial(api.dataset_info, repo, revision=revision)
    known = cache.get(last_commit) or revision
    known = known if cache.holds(cache.path("listings", constants.ENDPOINT, repo, known)) else None
    try:
        commit = str(hub.first_call(repo, ask, can_do_without=bool(known)).sha)
        write_json(last_commit, commit)
    except hub.UnreachableError:
        if not (commit := known or ""):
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
