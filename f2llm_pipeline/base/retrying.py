"""Outlasting the Hub's bad minutes, and saying so."""

import json
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from huggingface_hub import errors, utils

from f2llm_pipeline.base.errors import logger
from f2llm_pipeline.base.threads import settle

# A training run should survive an outage, but a script should not wait for ever.
PATIENCE_SECONDS = 30 * 60
STALL_SECONDS = 75  # the Hub itself gives up on a commit after 60
_LONGEST_PAUSE = 30
_QUIET_SECONDS = 3
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_last_warning = -math.inf


class PassingError(Exception):
    """A failure that may well not happen again."""


def chain_of(error: BaseException | None) -> Iterator[BaseException]:
    """The error and its causes: the client wraps a failed download or upload in its own."""
    while error is not None:
        yield error
        error = error.__cause__


def caused_by(error: BaseException, *kinds: type[BaseException]) -> Any:
    return next((each for each in chain_of(error) if isinstance(each, kinds)), None)


def status_of(error: BaseException) -> int | None:
    http = caused_by(error, errors.HfHubHTTPError)
    return int(http.response.status_code) if http else None


def is_passing(error: BaseException, also_on: Sequence[int] = ()) -> bool:
    if (status := status_of(error)) is not None:
        return status in (*_PASSING_STATUSES, *also_on)
    # A proxy's page of HTML fails to parse before the client has looked at its status.
    return bool(caused_by(error, PassingError, utils.httpx.TransportError, json.JSONDecodeError))


def asked_wait(error: BaseException) -> int:
    if not (http := caused_by(error, errors.HfHubHTTPError)):
        return 0
    limit = utils.parse_ratelimit_headers(http.response.headers)
    if limit and limit.remaining == 0:
        return limit.reset_in_seconds + 1
    asked = http.response.headers.get("Retry-After", "")
    return int(asked) if asked.isdecimal() else 0


def retrying[T](
    call: Callable[[], T],
    also_on: Sequence[int] = (),
    impatient: Callable[[Exception], bool] = lambda _: False,
) -> T:
    """Try again after each passing failure, for half an hour or, if `impatient`, a moment."""
    spent, pause = 0.0, 0.1
    while True:
        started = time.monotonic()
        try:
            return call()
        except Exception as error:
            wait = max(pause, asked_wait(error))
            spent += time.monotonic() - started + wait
            patience = _QUIET_SECONDS if impatient(error) else PATIENCE_SECONDS
            if not is_passing(error, also_on) or spent > patience:
                raise
            if spent > _QUIET_SECONDS:
                _warn(error, wait, patience - spent)
        time.sleep(wait)
        pause = min(2 * pause, _LONGEST_PAUSE)


def _warn(error: Exception, wait: float, left: float) -> None:
    """Once a minute is enough, however many requests are waiting."""
    global _last_warning
    if time.monotonic() - _last_warning > 60:
        _last_warning = time.monotonic()
        cause = f"answered {status}" if (status := status_of(error)) else "is not answering"
        message = "The Hub %s. Waiting %.0f s, and trying for up to %.0f more minutes."
        logger.warning(message, cause, wait, left / 60)


def unless_stalled[T](call: Callable[[], T], seconds: float | None = None) -> T:
    """For the client's calls that have no timeout. A stalled one is left to its thread."""
    outcome: Future[T] = Future()
    thread = threading.Thread(target=settle, args=(outcome, call), daemon=True)
    thread.start()
    thread.join(seconds or STALL_SECONDS)
    if not outcome.done():
        raise PassingError("it gave no answer")
    return outcome.result()
