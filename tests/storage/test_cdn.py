"""Connections to the CDN: certificates, faults, proxies and a client of the user's own."""

import itertools
import sys

import pytest

from tests import reference
from tests.hub_client import CLI, NO_PAUSES

OWN_CLIENT = """
import httpx2, huggingface_hub
huggingface_hub.set_client_factory(lambda: httpx2.Client(verify=False, follow_redirects=True))
"""


def test_a_cdn_over_tls_is_read_through_its_faults(hub, client, f2llm):
    client.env |= hub.secure_cdn()
    faults = itertools.chain(["cut", None, "drop", None, 503, "html"], itertools.repeat(None))
    hub.fault = lambda method, path: next(faults) if "/cdn/" in path else None
    assert client.built("full") == reference.rows(f2llm, "full")
    assert hub.cdn_tokens == {None}


@pytest.mark.parametrize(("name", "is_trusted"), [("localhost", False), ("other.invalid", True)])
def test_a_false_certificate_gets_no_request(hub, client, name, is_trusted):
    trusting = hub.secure_cdn(name)
    client.env |= trusting if is_trusted else {}
    impatient = "from f2llm_pipeline.base import retrying; retrying.PATIENCE_SECONDS = 1\n"
    client.command = (sys.executable, "-c", NO_PAUSES + impatient + CLI)
    assert "kept failing" in client.cli("build", "full", out=client.home / "x").stderr
    assert hub.count("GET", "/cdn/") == 0


def test_a_proxy_is_not_skipped(hub, client, f2llm):
    hub.cdn_url = "http://localhost:9"  # nothing listens there, so only the proxy can answer
    client.env |= {"http_proxy": hub.url, "no_proxy": "127.0.0.1"}
    assert client.built("full") == reference.rows(f2llm, "full")


def test_the_users_own_client_is_not_skipped(hub, client, f2llm):
    hub.secure_cdn()
    client.command = (sys.executable, "-c", OWN_CLIENT + CLI)
    assert client.built("full") == reference.rows(f2llm, "full")
