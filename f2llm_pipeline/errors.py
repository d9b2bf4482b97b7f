"""The package's exception type."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager


class F2LLMError(Exception):
    """Bad input or a failed step. The message names the cause and the remedy."""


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
