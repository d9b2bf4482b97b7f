"""Reading from a loopback Hub, with the real clients in their own processes."""

import random
import time

import pyarrow.parquet as pq
import pytest

from tests import data, reference, ways
from tests.hub_client import F2LLM, OURS, OWL, one_in_ten


def test_all_configs_from_their_default_upstreams(client, configs):
    expected = [
        reference.rows(source, name, **options) for name, (source, options) in configs.items()
    ]
    calls = [{"name": name, **options} for name, (_, options) in configs.items()]
    assert client.load(OURS, *({**call, "streaming": True} for call in calls)) == expected
    assert client.downloaded() == set()
    assert client.load(OURS, *calls) == expected


def test_a_build_downloads_only_what_it_needs_and_then_works_offline(hub, client, f2llm):
    assert "Too few eligible rows" in client.cli("build", "680k", out=client.home / "x").stderr
    assert client.built("680k", size=50, streaming=True) == reference.rows(f2llm, "680k", size=50)
    assert client.downloaded() == set()

    assert (
        "Downloading 4 files" in client.ok("build", "680k", size=60, out=client.home / "x").stderr
    )
    assert client.downloaded() == {
        f"{n}.parquet" for n in ("msmarco", "paq", "paq_part2", "own C#+")
    }
    hub.served.clear()
    assert client.built("680k", size=7, streaming=True) == reference.rows(f2llm, "680k", size=7)
    assert hub.served == {}

    hub.log.clear()
    client.env["HF_HUB_OFFLINE"] = "1"
    assert client.built("lenbalanced", size=9) == reference.rows(f2llm, "lenbalanced_680k", size=9)
    assert "cannot be reached" in client.cli("build", "owl_kd", out=client.home / "x").stderr
    assert hub.log == []
    stored = (path for path in client.home.rglob("*") if path.is_file())
    assert not any(b"loopbackSecret" in path.read_bytes() for path in stored)
    assert hub.tokens == {"Bearer hf_loopbackSecret"}


def test_one_commit_a_build_and_a_recipe_returns_to_it(hub, client, f2llm, tmp_path):
    newer, first = data.make_f2llm(tmp_path / "newer", seed=1, rows=20), hub.repos[F2LLM].head

    def move_on(method, path):
        if "/resolve/" in path and hub.repos[F2LLM].head == first:
            hub.serve_folder(F2LLM, newer)

    hub.fault = move_on
    client.ok("build", "full", out=tmp_path / "a")
    assert ways.stock(tmp_path / "a", "full") == reference.rows(f2llm, "full")
    assert client.built("full") == reference.rows(newer, "full")
    client.ok("build", recipe=tmp_path / "a/manifests/full.json", out=tmp_path / "b")
    assert ways.contents(tmp_path / "a") == ways.contents(tmp_path / "b")


def test_refusals_come_with_a_remedy(hub, client):
    hub.repos[OWL].gated = True
    for options, message in (
        ({"source": OWL}, "is gated. Accept its terms"),
        ({"source": "no/such"}, "neither a local path nor a Hub repo"),
        ({"revision": "v9"}, "no such revision"),
    ):
        outcome = client.cli("build", "full", out=client.home / "x", **options)
        assert outcome.returncode == 1
        assert message in outcome.stderr
        assert "Traceback" not in outcome.stderr


@pytest.mark.parametrize("streaming", [{}, {"streaming": True}])
def test_reads_survive_one_failure_in_ten(hub, client, f2llm, streaming):
    hub.fault = one_in_ten([503, "drop", 429, "cut", 500])
    assert client.built("680k", size=50, **streaming) == reference.rows(f2llm, "680k", size=50)


def test_a_rate_limit_is_waited_out(hub, client):
    times, hub.retry_after = [], "2"
    hub.fault = lambda *_: times.append(time.monotonic()) or (429 if len(times) == 1 else None)
    client.built("owl_kd")
    assert times[1] - times[0] >= 2


@pytest.mark.parametrize("group_rows", [20, 10_000])
def test_a_pass_fetches_little_more_than_its_columns(hub, client, tmp_path, group_rows):
    rng = random.Random(0)
    texts = [[rng.randbytes(200).hex() for _ in range(26)] for _ in range(1000)]
    rows = [data.f2llm_row(query, passage, rest) for query, passage, *rest in texts]
    path = data.write(tmp_path / "big" / "paq.parquet", rows, row_group_size=group_rows)
    hub.serve_folder("me/big", path.parent)
    footer, size = pq.read_metadata(path).serialized_size + 2**16, path.stat().st_size
    client.ok("inspect", "680k", source="me/big")
    assert hub.served.total() <= 1.2 * size * 3 / 26 + footer
    hub.served.clear()
    hub.log.clear()
    assert len(client.built("680k", size=999, source="me/big", streaming=True)) == 999
    assert hub.served.total() <= 1.2 * size
    assert hub.count("GET", "/resolve/") <= 15  # of up to 1,300 column chunks


def test_jsonl_streams_by_ranges(hub, client, f2llm, tmp_path):
    rows = reference.rows(f2llm, "full")
    hub.serve_folder("me/lines", data.write_jsonl(tmp_path / "lines" / "a.jsonl", rows).parent)
    assert client.load(OURS, {"source": "me/lines", "name": "full", "streaming": True}) == [rows]


def test_damaged_downloads_and_listings_are_fetched_again(client, f2llm):
    client.built("full")
    for seed, how in enumerate(("zeroed block", "cut")):
        data.damage(next(client.home.glob("hub/datasets--*/snapshots/*/paq.parquet")), how)
        for kind in ("commits", "listings"):
            data.damage(next(client.home.glob(f"datasets/f2llm_pipeline/{kind}/*")), how)
        assert client.built("full", seed=seed) == reference.rows(f2llm, "full", seed=seed)
        assert len(client.downloaded()) == 6
