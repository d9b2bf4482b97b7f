"""The client for the Hub's CDN.

httpx's own transport passes each TLS record of 16 KB through a parser in Python. That costs more
than converting the bytes does, and nearly four times what urllib3 takes.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from urllib.request import getproxies

import httpx2
import urllib3
from huggingface_hub.utils import _http, get_session

from f2llm_pipeline.storage.ranges import CONNECTIONS, PIECE_BYTES


def cdn_session() -> httpx2.Client:
    """A proxy, or a client from `set_client_factory`, is the user's choice and is never skipped."""
    factory = getattr(_http, "_GLOBAL_CLIENT_FACTORY", None)
    is_stock = getattr(factory, "__module__", "") == _http.__name__
    return (_direct_session(os.getpid()) if is_stock else None) or get_session()


@cache
def _direct_session(process: int) -> httpx2.Client | None:
    has_proxy = getproxies().keys() & {"http", "https", "all"}
    return None if has_proxy else httpx2.Client(transport=_Transport())


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except urllib3.exceptions.HTTPError as error:
        raise httpx2.TransportError(type(error).__name__) from error


class _Transport(httpx2.BaseTransport):
    def __init__(self) -> None:
        trusted = httpx2.create_ssl_context()
        self._pools = urllib3.PoolManager(maxsize=2 * CONNECTIONS, ssl_context=trusted)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        with _as_httpx_errors():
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
        return httpx2.Response(answer.status, headers=headers, stream=_Body(answer))


class _Body(httpx2.SyncByteStream):
    def __init__(self, answer: urllib3.BaseHTTPResponse) -> None:
        self._answer = answer

    def __iter__(self) -> Iterator[bytes]:
        with _as_httpx_errors():
            yield from self._answer.stream(2 * PIECE_BYTES, decode_content=False)

    def close(self) -> None:
        # A connection whose answer was read to its end is already back in the pool.
        self._answer.close()
        self._answer.release_conn()
