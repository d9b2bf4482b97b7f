"""Calls to the Hub: bounded retries, and failures turned into messages with a remedy."""

import hashlib
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import huggingface_hub
from huggingface_hub import errors, utils

from f2llm_pipeline.base.errors import F2LLMError

T = TypeVar("T")
Token = str | bool | None

ATTEMPTS = 6
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


class UnreachableError(F2LLMError):
    """There is no network, or offline mode is on."""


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


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and its causes: the client wraps a failed download or upload in its own."""
    while error is not None:
        yield error
        error = error.__cause__


def _is_a(error: BaseException, class_name: str) -> bool:
    # By name, because the client's releases are built on different HTTP packages.
    return any(base.__name__ == class_name for e in _chain(error) for base in type(e).__mro__)


def _http_error(error: BaseException) -> errors.HfHubHTTPError | None:
    return next((e for e in _chain(error) if isinstance(e, errors.HfHubHTTPError)), None)


def status_of(error: BaseException) -> int | None:
    http = _http_error(error)
    return http.response.status_code if http else None


def _wait_before_retry(error: Exception, attempt: int, statuses: tuple[int, ...]) -> float | None:
    backoff = min(8, 0.25 * 2.0**attempt)
    if (http := _http_error(error)) and http.response.status_code in statuses:
        limit = utils.parse_ratelimit_headers(http.response.headers)
        if limit and limit.remaining == 0:
            return limit.reset_in_seconds + 1
        asked = http.response.headers.get("Retry-After", "")
        return max(backoff, int(asked) if asked.isdecimal() else 0)
    return backoff if _is_a(error, "TransportError") else None


def retrying(call: Callable[[], T], also_on: tuple[int, ...] = ()) -> T:
    """For the calls that the client does not retry itself."""
    for attempt in range(ATTEMPTS - 1):
        try:
            return call()
        except Exception as error:
            if (wait := _wait_before_retry(error, attempt, _PASSING_STATUSES + also_on)) is None:
                raise
            time.sleep(wait)
    return call()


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
    http, status = _http_error(error), status_of(error)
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
    if status in (401, 403) or isinstance(error, errors.LocalTokenNotFoundError):
        return F2LLMError(f"The Hub refused access to {repo}. With a token that has it, {log_in}.")
    if http:
        return F2LLMError(
            f"The Hub answered {status} for {repo} ({http.server_message or 'no reason given'}). "
            "If that is a passing fault, run the same command again: finished work is kept."
        )
    if any(
        _is_a(error, name) for name in ("OfflineModeIsEnabled", "ConnectError", "ConnectTimeout")
    ):
        return UnreachableError(
            f"The Hub cannot be reached, and what is needed of {repo} is not cached. "
            "Connect (and unset HF_HUB_OFFLINE), or give a local folder."
        )
    if _is_a(error, "TransportError"):
        return F2LLMError(
            f"The connection to the Hub kept failing for {repo}. "
            "Run the same command again: finished work is kept."
        )
    return None


def call(repo: str, request: Callable[[], T]) -> T:
    with explained(repo):
        return retrying(request)


def list_files(api: Any, repo: str, commit: str) -> dict[str, Any]:
    """A dataset's files at one commit, by path."""
    tree = partial(api.list_repo_tree, repo, recursive=True, revision=commit, repo_type="dataset")
    entries = call(repo, lambda: list(tree()))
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
