"""`push`: a dataset folder's configs to the Hub. One commit switches from the old to the new."""

import hashlib
import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors

from f2llm_pipeline.base import hub
from f2llm_pipeline.base.disk import PathName
from f2llm_pipeline.base.errors import F2LLMError, explaining_os_errors
from f2llm_pipeline.base.hub import Token
from f2llm_pipeline.base.retrying import caused_by, retrying, unless_stalled
from f2llm_pipeline.publish.card import Card
from f2llm_pipeline.publish.folder import finished_manifests, read_card
from f2llm_pipeline.publish.repo_data import keep_loading
from f2llm_pipeline.publish.uploading import Uploader
from f2llm_pipeline.storage.card_configs import README
from f2llm_pipeline.storage.hub_ranges import fetch_range
from f2llm_pipeline.storage.manifest import MANIFESTS, DataFile, Manifest, refuse_clashes

_HEAD_MOVED = 412
# The Hub times out on commits of over about 100 files.
_FILES_A_COMMIT = 80
_SHARD = re.compile(r"[\w-]+/[\w.]+-\d{5}-of-\d{5}-[0-9a-f]{8}\.parquet")


@dataclass(frozen=True)
class Push:
    """What a push did or, in a dry run, would do."""

    repo_id: str
    configs: list[str]
    creates_repo: bool
    private: bool
    added: list[str]
    added_bytes: int
    replaced: list[str]  # those of `added` that the repo already had
    deleted: list[str]
    commit: str | None = None


def push(
    folder: PathName,
    repo_id: str,
    *,
    public: bool = False,
    dry_run: bool = False,
    force: bool = False,
    token: Token = None,
) -> Push:
    """Replace the folder's configs in a Hub dataset, and keep all else that the repo holds.

    A new repo is private unless `public`. An existing one keeps its visibility, and if that is
    public, our first push to it needs `public`. `force` replaces data that no build wrote.
    """
    if repo_id.count("/") != 1:
        raise F2LLMError(f"{repo_id!r} is not a repo id. Give OWNER/NAME.")
    with explaining_os_errors(), hub.explained(repo_id):
        pusher = _Pusher(Path(folder).expanduser(), repo_id, token, public, force)
        head = pusher.head()
        planned, texts = pusher.changes(head)
        planned = replace(planned, private=head.private if head else not public)
        if dry_run:
            return planned
        uploader = Uploader(pusher.api, repo_id)
        if README in texts:
            uploader.validate(texts[README])
        if head is None:
            create = partial(pusher.api.create_repo, repo_id, repo_type="dataset", exist_ok=True)
            hub.call(repo_id, partial(create, private=not public))
        uploader.refuse_ignored(planned.added)
        uploader.upload([pusher.additions[path] for path in planned.added if path not in texts])
        while not (commit := retrying(pusher.next_commit, also_on=[_HEAD_MOVED])):
            pass
        return replace(planned, commit=commit)


class _Pusher:
    def __init__(self, folder: Path, repo: str, token: Token, public: bool, force: bool) -> None:
        self.folder, self.repo, self.public, self.force = folder, repo, public, force
        self.api = huggingface_hub.HfApi(token=hub.checked_token(token))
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
            return hub.first_call(self.repo, partial(self.api.dataset_info, self.repo))
        except F2LLMError as error:
            if caused_by(error, errors.GatedRepoError) or not caused_by(
                error, errors.RepositoryNotFoundError
            ):
                raise
        return None

    def _read(self, entry: Any, commit: str) -> bytes:
        """For small files only."""
        url = huggingface_hub.hf_hub_url(
            self.repo, entry.path, repo_type="dataset", revision=commit
        )
        return fetch_range(url, self.api.token, 0, entry.size, entry.size) if entry.size else b""

    def changes(self, head: Any) -> tuple[Push, dict[str, bytes]]:
        """What differs from the repo at `head`, and the new content of the card and manifests."""
        remote = hub.list_files(self.api, self.repo, head.sha) if head else {}
        texts = {
            path: self._read(remote[path], head.sha)
            for path in remote
            if path == README or (path.startswith(f"{MANIFESTS}/") and path.endswith(".json"))
        }
        parsed = (Manifest.parse(v, f"{self.repo}/{k}") for k, v in texts.items() if k != README)
        theirs = {manifest.config: manifest for manifest in parsed}
        configs = [manifest.config for manifest in self.manifests]
        others = [manifest for config, manifest in theirs.items() if config not in configs]

        if head and not (head.private or theirs or self.public):
            raise F2LLMError(
                f"{self.repo} is public, and this is the first push to it. Add --public to publish "
                "the rows, or name a private or new repo."
            )

        if README in texts:
            card = Card(texts[README], f"{self.repo}/{README}")
        else:
            card = read_card(self.folder)
            card.remove(card.configs.keys())
        old = {f.path: f for config in configs if config in theirs for f in theirs[config].files}
        added = [
            f for path, f in self.files.items() if not self._is_there(f, remote.get(path), old)
        ]
        # What a large push that was cut off has left behind.
        strays = {
            p for p in remote if _SHARD.fullmatch(p) and p.partition("/")[0] in configs
        } - old.keys()
        deleted = sorted((old.keys() | strays) & remote.keys() - self.files.keys())
        for path in sorted(
            {*(file.path for file in added if file.path in remote), *deleted} - strays
        ):
            if not (
                self.force or (path in old and self._is_as_built(old[path], remote[path], head))
            ):
                raise F2LLMError(
                    f"{self.repo} has a {path} that no build wrote, or that has changed since. "
                    "Build with another --config-name, or add --force to replace it."
                )
        self._keep_their_data(card, remote.keys() - strays, list(theirs.values()))
        self._waiting_card = (
            None if card.configs else card.unfinished([n for m in self.manifests for n in m.names])
        )
        for manifest in self.manifests:
            refuse_clashes(manifest.config, manifest.names, manifest.format, others, self.repo)
            card.set_config(manifest, theirs.get(manifest.config))

        wanted = {manifest.path: manifest.to_json().encode() for manifest in self.manifests}
        wanted[README] = str(card).encode()
        new_texts = {path: text for path, text in wanted.items() if text != texts.get(path)}
        planned = Push(
            self.repo,
            configs,
            creates_repo=head is None,
            private=True,
            added=[*(file.path for file in added), *new_texts],
            added_bytes=sum(file.bytes for file in added) + sum(map(len, new_texts.values())),
            replaced=[path for path in (*(f.path for f in added), *new_texts) if path in remote],
            deleted=deleted,
        )
        return planned, new_texts

    def _keep_their_data(self, card: Card, remote: set[str], built: list[Manifest]) -> None:
        def paths(manifests: list[Manifest]) -> set[str]:
            return {path for m in manifests for path in (m.path, *(f.path for f in m.files))}

        def names(manifests: list[Manifest]) -> set[str]:
            return {name for manifest in manifests for name in manifest.names}

        ours = names(self.manifests), paths(self.manifests), self.manifests[0].format
        their_paths = remote - paths(built) - paths(self.manifests)
        if problem := keep_loading(
            card, their_paths, names(built) | card.unfinished_names, *ours, self.force
        ):
            raise F2LLMError(f"{self.repo} {problem}, use another repo, or add --force.")

    def _is_there(self, file: DataFile, remote: Any, old: dict[str, DataFile]) -> bool:
        if remote is None or remote.size != file.bytes:
            return False
        if (checksum := hub.checksum_of(remote)) is None:
            return old.get(file.path) == file
        return checksum == file.sha256 or (
            not remote.lfs and hub.has_checksum(self.folder / file.path, checksum)
        )

    def _is_as_built(self, file: DataFile, remote: Any, head: Any) -> bool:
        if remote.size != file.bytes:
            return False
        if remote.lfs or remote.xet_hash:
            return hub.checksum_of(remote) in (file.sha256, None)
        return hashlib.sha256(self._read(remote, head.sha)).hexdigest() == file.sha256

    def next_commit(self) -> str | None:
        """Make one commit, and return it if it was the last.

        Each starts from the head: another commit, or our own lost one, may have landed.
        """
        head = hub.call(self.repo, partial(self.api.dataset_info, self.repo))
        planned, texts = self.changes(head)
        files = [path for path in planned.added if path in self.additions]
        unseen = [path for path in files if path not in planned.replaced]
        if len(files) > _FILES_A_COMMIT and unseen:
            # Nothing loads a new file until the card names it, in the commit that switches.
            files, deleted, is_last = unseen[:_FILES_A_COMMIT], [], False
            texts = {README: self._waiting_card.encode()} if self._waiting_card else {}
        else:
            deleted = planned.deleted[: max(0, _FILES_A_COMMIT - len(files))]
            # Only a shard's name tells later that it is ours.
            deleted += [
                path for path in planned.deleted[len(deleted) :] if not _SHARD.fullmatch(path)
            ]
            is_last = len(deleted) == len(planned.deleted)
        operations = [
            *(self.additions[path] for path in files),
            *(huggingface_hub.CommitOperationAdd(path, text) for path, text in texts.items()),
            *(huggingface_hub.CommitOperationDelete(path) for path in deleted),
        ]
        if not operations:
            return str(head.sha)
        message = f"Update {', '.join(planned.configs)}"
        commit = partial(self.api.create_commit, self.repo, operations, commit_message=message)
        made = unless_stalled(partial(commit, repo_type="dataset", parent_commit=head.sha))
        return str(made.oid) if is_last else None
