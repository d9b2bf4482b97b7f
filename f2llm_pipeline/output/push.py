"""`push`: a dataset folder's configs to the Hub, in one commit."""

import hashlib
import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors

from f2llm_pipeline import hub
from f2llm_pipeline.errors import F2LLMError, explaining_os_errors
from f2llm_pipeline.output.card import README, Card
from f2llm_pipeline.output.folder import finished_manifests, read_card
from f2llm_pipeline.output.manifest import DataFile, Manifest, refuse_clashes
from f2llm_pipeline.sources.files import MANIFESTS
from f2llm_pipeline.sources.hub_files import Token

_HEAD_MOVED = 412


@dataclass(frozen=True)
class Push:
    """What a push did or, in a dry run, would do."""

    repo_id: str
    configs: list[str]
    creates_repo: bool
    private: bool
    added: list[str]
    added_bytes: int
    deleted: list[str]
    commit: str | None = None


def push(
    folder: str | os.PathLike[str],
    repo_id: str,
    *,
    public: bool = False,
    dry_run: bool = False,
    token: Token = None,
) -> Push:
    """Replace the folder's configs in a Hub dataset, and keep all else that the repo holds.

    A new repo is private unless `public`. An existing one keeps its visibility.
    """
    if repo_id.count("/") != 1:
        raise F2LLMError(f"{repo_id!r} is not a repo id. Give OWNER/NAME.")
    with explaining_os_errors(), hub.explained(repo_id):
        pusher = _Pusher(Path(folder).expanduser(), repo_id, token)
        head = pusher.head()
        planned, _ = pusher.changes(head)
        planned = replace(planned, private=head.private if head else not public)
        if dry_run:
            return planned
        if head is None:
            create = partial(pusher.api.create_repo, repo_id, repo_type="dataset", exist_ok=True)
            hub.retrying(partial(create, private=not public))
        pusher.upload(planned.added)
        return replace(planned, commit=hub.retrying(pusher.commit, also_on=(_HEAD_MOVED,)))


class _Pusher:
    def __init__(self, folder: Path, repo: str, token: Token) -> None:
        self.folder, self.repo = folder, repo
        self.api = huggingface_hub.HfApi(token=token)
        self.manifests = finished_manifests(folder)
        self.files = {file.path: file for manifest in self.manifests for file in manifest.files}
        self.additions = {path: self._addition(file) for path, file in self.files.items()}

    def _addition(self, file: DataFile) -> Any:
        path = self.folder / file.path
        addition = huggingface_hub.CommitOperationAdd(file.path, path) if path.is_file() else None
        if addition is None or addition.upload_info.sha256.hex() != file.sha256:
            raise F2LLMError(f"{path} is missing or differs from its manifest. Build it again.")
        return addition

    def head(self) -> Any:
        try:
            return hub.retrying(partial(self.api.dataset_info, self.repo))
        except errors.GatedRepoError:
            raise
        except errors.RepositoryNotFoundError:
            return None

    def _read(self, path: str, commit: str) -> bytes:
        download = partial(self.api.hf_hub_download, self.repo, path, repo_type="dataset")
        return Path(str(hub.retrying(partial(download, revision=commit)))).read_bytes()

    def changes(self, head: Any) -> tuple[Push, dict[str, bytes]]:
        """What differs from the repo at `head`, and the new content of the card and manifests."""
        remote = hub.list_files(self.api, self.repo, head.sha) if head else {}
        texts = {
            path: self._read(path, head.sha)
            for path in remote
            if path == README or (path.startswith(f"{MANIFESTS}/") and path.endswith(".json"))
        }
        parsed = (Manifest.parse(v, f"{self.repo}/{k}") for k, v in texts.items() if k != README)
        theirs = {manifest.config: manifest for manifest in parsed}
        configs = [manifest.config for manifest in self.manifests]
        others = [manifest for config, manifest in theirs.items() if config not in configs]

        if README in texts:
            card = Card(texts[README], f"{self.repo}/{README}")
        else:
            card = read_card(self.folder)
            card.remove(card.configs.keys() - {n for each in self.manifests for n in each.names})
        stale: set[str] = set()
        for manifest in self.manifests:
            refuse_clashes(manifest.config, manifest.names, manifest.format, others, self.repo)
            card.set_config(manifest, old := theirs.get(manifest.config))
            stale |= {file.path for file in (old.files if old else ())}
        card.refuse_other_formats(self.manifests[0].format, self.repo)

        wanted = {manifest.path: manifest.to_json().encode() for manifest in self.manifests}
        wanted[README] = str(card).encode()
        new_texts = {path: text for path, text in wanted.items() if text != texts.get(path)}
        added = [f for path, f in self.files.items() if not self._is_there(f, remote.get(path))]
        planned = Push(
            self.repo,
            configs,
            creates_repo=head is None,
            private=True,
            added=[*(file.path for file in added), *new_texts],
            added_bytes=sum(file.bytes for file in added) + sum(map(len, new_texts.values())),
            deleted=sorted(stale.intersection(remote).difference(self.files)),
        )
        return planned, new_texts

    def _is_there(self, file: DataFile, remote: Any) -> bool:
        if remote is None or remote.size != file.bytes:
            return False
        if remote.lfs:
            return bool(remote.lfs.sha256 == file.sha256)
        content = (self.folder / file.path).read_bytes()  # small, or it would be in LFS
        blob = hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False)
        return bool(remote.blob_id == blob.hexdigest())

    def upload(self, paths: list[str]) -> None:
        """Blobs change nothing until a commit names them, and the Hub skips those that it has."""
        for path in paths:
            if addition := self.additions.get(path):
                preupload = partial(self.api.preupload_lfs_files, self.repo, [addition])
                hub.retrying(partial(preupload, repo_type="dataset", free_memory=False))

    def commit(self) -> str:
        """Starts from the head each time: another commit, or our own lost one, may have landed."""
        head = hub.retrying(partial(self.api.dataset_info, self.repo))
        planned, texts = self.changes(head)
        operations = [
            *(self.additions[path] for path in planned.added if path in self.additions),
            *(huggingface_hub.CommitOperationAdd(path, text) for path, text in texts.items()),
            *(huggingface_hub.CommitOperationDelete(path) for path in planned.deleted),
        ]
        if not operations:
            return str(head.sha)
        commit = self.api.create_commit(
            self.repo,
            operations,
            commit_message=f"Update {', '.join(planned.configs)}",
            repo_type="dataset",
            parent_commit=head.sha,
        )
        return str(commit.oid)
