"""The client for the Hub's CDN.

httpx's own transport passes each TLS record of 16 KB through a parser in Python. That costs more
than converting the bytes does, and nearly four times what urllib3 takes.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from urllib.request import getproxies

import urllib3
from huggingface_hub.utils import _http, get_session, httpx

from f2llm_pipeline.base.retrying import PassingError
from f2llm_pipeline.storage.ranges import CONNECTIONS, LARGEST_PIECE_BYTES

# A reader's first ranges start together, and each would load the certificates for itself.
_opening: dict[int, threading.Lock] = defaultdict(threading.Lock)


def cdn_session() -> httpx.Client:
    """A proxy, or a client from `set_client_factory`, is the user's choice and is never skipped."""
    factory = getattr(_http, "_GLOBAL_CLIENT_FACTORY", None)
    is_stock = getattr(factory, "__module__", "") == _http.__name__
    with _opening[process := os.getpid()]:
        direct = _direct_session(process) if is_stock else None
    return direct or get_session()


@cache
def _direct_session(process: int) -> httpx.Client | None:
    has_proxy = getproxies().keys() & {"http", "https", "all"}
    return None if has_proxy else httpx.Client(transport=_Transport())


@contextmanager
def _as_passing_errors() -> Iterator[None]:
    try:
        yield
    except urllib3.exceptions.HTTPError as error:
        raise PassingError("the connection to the CDN failed") from error


class _Transport(httpx.BaseTransport):
    def __init__(self) -> None:
        trusted = httpx.create_ssl_context()
        self._pools = urllib3.PoolManager(maxsize=2 * CONNECTIONS, ssl_context=trusted)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        with _as_passing_errors():
            answer = self._pools.urlopen(
                request.method,
                str(request.url),
                headers=dict(request.headers),
                timeout=request.extensions["timeout"]["read"],
                redirect=False,
                retries=False,
                preload_content=False,
            )
        headers = list(answer.headers.items())
        return httpx.Response(answer.status, headers=headers, stream=_Body(answer))


class _Body(httpx.SyncByteStream):
    def __init__(self, answer: urllib3.BaseHTTPResponse) -> None:
        self._answer = answer

    def __iter__(self) -> Iterator[bytes]:
        with _as_passing_errors():
            yield from self._answer.stream(LARGEST_PIECE_BYTES, decode_content=False)

    def close(self) -> None:
        # A connection whose answer was read to its end is already back in the pool.
        self._answer.close()
        self._answer.release_conn()
