"""The package's exception type."""

import errno
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger("f2llm_tevatron")

# Control characters, changes of writing direction, and bytes of a name that is not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Users' text with escapes written out, so that it cannot command a terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


class F2LLMError(Exception):
    """Bad input or a failed step. The message names the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class NoMatchError(F2LLMError):
    """One value of an option names nothing in a source, though it may in another of a mix."""

    def __init__(self, message: str, option: str = "", value: str = "") -> None:
        super().__init__(message)
        self.option, self.value = option, value


@contextmanager
def explaining_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
        remedy = "Make room" if full else "Check the path and its permissions"
        raise F2LLMError(
            f"{error}. {remedy}, then run the same command again: finished work is kept."
        ) from error
