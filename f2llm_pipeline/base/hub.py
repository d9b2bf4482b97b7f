"""Calls to the Hub, with their failures turned into messages with a remedy."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors, utils

from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.retrying import (
    asked_wait,
    caused_by,
    is_passing,
    retrying,
    status_of,
    unless_stalled,
)

type Token = str | bool | None

_FIRST_STALL_SECONDS = 10
_LONGEST_TIMEOUT_SECONDS = 2_000_000  # epoll's milliseconds must fit 31 bits

# Users of a mirror set these to years, meaning "never", which overflows when httpcore connects.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_TIMEOUT_SECONDS)
constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _LONGEST_TIMEOUT_SECONDS)


class UnreachableError(F2LLMError):
    """There is no network, offline mode is on, or the Hub stayed down."""


def checked_token(token: Token) -> Token:
    """The HTTP client would refuse a malformed token with an error that shows it."""
    token = token.strip() if isinstance(token, str) else token
    sent = huggingface_hub.get_token() if token in (None, True) else token
    if isinstance(sent, str) and not re.fullmatch("[!-~]*", sent):
        raise F2LLMError(
            "The Hub token has a space or an unusual character in it. Copy it again into "
            "`token`, HF_TOKEN or `hf auth login`."
        )
    return None if token == "" else token


@contextmanager
def explained(repo: str) -> Iterator[None]:
    try:
        yield
    except F2LLMError:
        raise
    except Exception as error:
        if (explanation := _explain(error, repo)) is None:
            raise
        raise explanation from error


def _explain(error: Exception, repo: str) -> F2LLMError | None:
    log_in = "run `hf auth login` or set HF_TOKEN"
    http, status = caused_by(error, errors.HfHubHTTPError), status_of(error)
    if isinstance(http, errors.GatedRepoError):
        return F2LLMError(f"{repo} is gated. Accept its terms on its Hub page, then {log_in}.")
    if isinstance(http, errors.RevisionNotFoundError):
        return F2LLMError(f"{repo} has no such revision. Check the branch, tag or commit.")
    if isinstance(http, errors.RepositoryNotFoundError):
        return F2LLMError(
            f"{repo} is neither a local path nor a Hub repo that you can see. Check the name; "
            f"if it is private, {log_in}."
        )
    if isinstance(error, errors.HFValidationError):
        return F2LLMError(f"{repo!r} is not a valid Hub id. Give OWNER/NAME.")
    reason = " ".join(str((http and http.server_message) or "no reason given").split())[:300]
    if status == 401 or isinstance(error, errors.LocalTokenNotFoundError):
        return F2LLMError(f"The Hub refused access to {repo}. With a token that has it, {log_in}.")
    if status == 403:
        return F2LLMError(
            f"The Hub refused access to {repo} ({reason}). If that is about your token, {log_in}."
        )
    again = "Run the same command again later: finished work is kept."
    if wait := asked_wait(error):
        return UnreachableError(
            f"The Hub asks us to wait {wait:,} s before more of {repo}. {again}"
        )
    if http:
        kind = UnreachableError if is_passing(error) else F2LLMError
        return kind(f"The Hub answered {status} for {repo} ({reason}). {again}")
    if is_offline(error):
        return UnreachableError(
            f"The Hub cannot be reached, and what is needed of {repo} is not cached. "
            "Connect (and unset HF_HUB_OFFLINE), or give a local folder."
        )
    if is_passing(error):
        return UnreachableError(f"The connection to the Hub kept failing for {repo}. {again}")
    return None


def is_offline(error: BaseException) -> bool:
    kinds = errors.OfflineModeIsEnabled, utils.httpx.ConnectError, utils.httpx.ConnectTimeout
    return bool(caused_by(error, *kinds))


def call[T](repo: str, request: Callable[[], T]) -> T:
    """For one of the client's calls that should not take long."""
    with explained(repo):
        return retrying(partial(unless_stalled, request))


def first_call[T](repo: str, request: Callable[[], T], can_do_without: bool = False) -> T:
    """With no network at all, or with a cached answer to fall back on, waiting helps nobody."""
    attempt = partial(unless_stalled, request, _FIRST_STALL_SECONDS if can_do_without else None)
    with explained(repo):
        return retrying(attempt, impatient=lambda error: can_do_without or is_offline(error))


def list_files(api: Any, repo: str, commit: str) -> dict[str, Any]:
    """A dataset's files at one commit, by path."""
    tree = partial(api.list_repo_tree, repo, recursive=True, revision=commit, repo_type="dataset")
    entries: list[Any] = []

    def list_all() -> None:
        entries.clear()
        # A page at a time, because a long listing is not a stalled one.
        remaining = iter(tree())
        while page := unless_stalled(lambda: list(islice(remaining, 1000))):
            entries.extend(page)

    with explained(repo):
        retrying(list_all)
    return {entry.path: entry for entry in entries if isinstance(entry, huggingface_hub.RepoFile)}


def checksum_of(entry: Any) -> str | None:
    """A listed file's SHA-256, or its Git id if it is small. A file only in Xet has neither."""
    return entry.lfs.sha256 if entry.lfs else None if entry.xet_hash else entry.blob_id


def has_checksum(path: Path, checksum: str) -> bool:
    is_git_id = len(checksum) == 40
    header = b"blob %d\0" % path.stat().st_size
    algorithm = hashlib.sha1(header, usedforsecurity=False) if is_git_id else hashlib.sha256()
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: algorithm).hexdigest() == checksum
