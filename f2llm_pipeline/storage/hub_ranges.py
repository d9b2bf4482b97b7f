"""One range of a file on the Hub. Resolve calls are rate-limited, so each file needs just one."""

import os
import threading
from collections import defaultdict
from functools import partial
from typing import Any
from urllib.parse import urljoin, urlsplit

from huggingface_hub import constants, utils

from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.hub import Token
from f2llm_pipeline.base.retrying import PassingError, retrying
from f2llm_pipeline.storage.cdn import cdn_session

_MOST_REDIRECTS = 5
_TIMEOUT_SECONDS = 30
# Where each file's address has led, in this process. Such an address is signed, and expires.
_locations: dict[str, str] = {}
_resolving: dict[tuple[int, str], threading.Lock] = defaultdict(threading.Lock)


def fetch_range(url: str, token: Token, start: int, stop: int, size: int) -> bytes:
    return retrying(partial(_attempt, url, token, range(start, stop), size))


def _attempt(url: str, token: Token, span: range, size: int) -> bytes:
    if url not in _locations:
        with _resolving[os.getpid(), url]:
            if url not in _locations:
                _locations[url] = _resolve(url, token)
    location = _locations.get(url, url)
    with _get(location, url, token, span) as response:
        if response.is_redirect or (
            response.status_code in (401, 403, 410) and not _is_hub(location, url)
        ):
            if _locations.get(url) == location:
                _locations.pop(url, None)
            raise PassingError("the address of a download was refused")
        _raise_for_status(response)
        # Looked at before the body is read, which could be the whole file.
        if response.status_code != 206 and len(span) != size:
            raise F2LLMError(
                "The server ignored a range request. Check the proxy and HF_ENDPOINT, or run "
                "`hf download` first."
            )
        content = b"".join(response.iter_raw())
    if len(content) != len(span):
        raise PassingError("a download was cut short")
    return content


def _is_hub(location: str, url: str) -> bool:
    return urlsplit(location)[:2] == urlsplit(url)[:2]


def _get(location: str, url: str, token: Token, span: range) -> Any:
    on_hub = _is_hub(location, url)
    headers = utils.build_hf_headers(token=token if on_hub else False)
    headers |= {"Range": f"bytes={span.start}-{span.stop - 1}", "Accept-Encoding": "identity"}
    timeout = max(_TIMEOUT_SECONDS, constants.HF_HUB_DOWNLOAD_TIMEOUT)
    session = utils.get_session() if on_hub else cdn_session()
    return session.stream("GET", location, headers=headers, follow_redirects=False, timeout=timeout)


def _raise_for_status(response: Any) -> None:
    if response.is_error:
        response.read()
        utils.hf_raise_for_status(response)


def _resolve(url: str, token: Token) -> str:
    """Follow the Hub's redirects until one leaves it. A small file is served by the Hub itself."""
    location = url
    for _ in range(_MOST_REDIRECTS):
        session, headers = utils.get_session(), utils.build_hf_headers(token=token)
        response = session.head(
            location, headers=headers, follow_redirects=False, timeout=_TIMEOUT_SECONDS
        )
        _raise_for_status(response)
        if response.is_redirect:
            location = urljoin(location, response.headers["Location"])
        if not (response.is_redirect and _is_hub(location, url)):
            break
    return location
