"""Reading from a loopback Hub, with the real clients in their own processes."""

import itertools
import json
import random
import sys
import time

import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from f2llm_pipeline.storage.partial_file import PartialFile
from tests import data, loopback_hub, reference, ways
from tests.hub_client import CLI, F2LLM, NO_PAUSES, OURS, OWL, one_in_ten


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

    assert "are fetched" in client.ok("build", "680k", size=60, out=client.home / "x").stderr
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
    assert (hub.tokens, hub.cdn_tokens) == ({"Bearer hf_loopbackSecret"}, {None})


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
    assert hub.count("GET", "/cdn/") <= 30  # of up to 1,300 column chunks
    assert hub.count("HEAD", "/resolve/") + hub.count("GET", "/resolve/") == 1

    hub.served.clear()
    top = {"size": 999, "negatives": "top"}
    assert client.built("680k", source="me/big", streaming=True, **top) == reference.rows(
        path.parent, "680k", **top
    )
    assert hub.served.total() <= 0.45 * size + footer

    hub.served.clear()
    client.built("680k", size=5, source="me/big", min_negatives=2, seed=1)
    client.built("full", source="me/big")
    assert hub.served.total() <= 1.1 * size  # what planning fetched was kept
    assert client.downloaded() == {"paq.parquet"}


def test_jsonl_streams_by_ranges(hub, client, f2llm, tmp_path):
    rows = reference.rows(f2llm, "full")
    hub.serve_folder("me/lines", data.write_jsonl(tmp_path / "lines" / "a.jsonl", rows).parent)
    assert client.load(OURS, {"source": "me/lines", "name": "full", "streaming": True}) == [rows]


SMALL_GROUPS = """
from f2llm_pipeline.formats import json_lines, jsonl
json_lines.GROUP_BYTES, jsonl._ESTIMATED_BYTES = 100_000, 20_000
"""


@pytest.mark.parametrize("options", [{"neg_k": 2}, {"neg_k": "all", "schema": "flagembedding"}])
def test_a_large_jsonl_streams_without_a_pass_to_index_it(hub, client, tmp_path, options):
    rows = [{"query": f"q{n}", "pos": ["p" * 999], "neg": list("abcde")} for n in range(9000)]
    hub.serve_folder("me/lines", data.write_jsonl(tmp_path / "lines" / "a.jsonl", rows).parent)
    call = {"source": "me/lines", "streaming": True, **options}
    opening = (
        SMALL_GROUPS
        + "import f2llm_tevatron; f2llm_tevatron.load_dataset('me/lines', streaming=True)"
    )
    client.ok(command=(sys.executable, "-c", opening))
    assert hub.served.total() < 0.5 * (tmp_path / "lines" / "a.jsonl").stat().st_size
    assert client.load(SMALL_GROUPS + OURS, call) == [ways.built(tmp_path / "lines", **options)]


@pytest.mark.parametrize(
    "late", [{"hard_negatives": ["h"]}, {"pos_scores": None, "neg_scores": None}]
)
def test_such_a_stream_stops_at_a_row_unlike_its_first(hub, client, tmp_path, late):
    row = {"query": "q", "pos": ["p" * 999], "neg": ["n"], "pos_scores": [1], "neg_scores": [0]}
    path = data.write_jsonl(tmp_path / "lines" / "a.jsonl", [row] * 3000 + [row | late])
    hub.serve_folder("me/lines", path.parent)
    call = json.dumps([{"source": "me/lines", "streaming": True}])
    assert (
        "Build it once"
        in client.cli(call, command=(sys.executable, "-c", SMALL_GROUPS + OURS)).stderr
    )


def test_a_stream_outlasts_an_outage_of_ten_minutes_and_says_that_it_waits(hub, client, f2llm):
    # Pauses of up to 30 s make 28 failures last over ten minutes.
    failures = iter([503] * 28)
    hub.fault = lambda method, path: next(failures, None) if "/cdn/" in path else None
    call = json.dumps([{"name": "full", "streaming": True, "include": "banking77"}])
    outcome = client.ok(
        call, command=(sys.executable, "-c", NO_PAUSES + OURS + "print(sum(pauses))")
    )
    rows, waited = outcome.stdout.splitlines()
    assert (len(json.loads(rows)[0]) > 50, float(waited) > 600) == (True, True)
    assert "The Hub answered 503. Waiting" in outcome.stderr


def test_a_cached_build_needs_no_hub_and_no_unchanged_commit(hub, client, f2llm):
    client.built("full")
    hub.put(F2LLM, "README.md", b"A new card.")
    hub.served.clear()
    assert client.built("full", seed=1) == reference.rows(f2llm, "full", seed=1)
    assert hub.served == {}
    hub.fault = lambda *_: 503
    client.command = (sys.executable, "-c", NO_PAUSES + CLI)
    assert client.built("full", seed=2) == reference.rows(f2llm, "full", seed=2)


def test_stalls_are_tried_again_and_an_hours_wait_is_refused(hub, client):
    stalled = {"/tree/": "stall", "Pre_kd": "stall"}
    hub.fault = lambda method, path: next((stalled.pop(k) for k in [*stalled] if k in path), None)
    client.command = (sys.executable, "-c", NO_PAUSES + CLI)
    assert client.built("owl_kd")
    assert stalled == {}
    hub.fault, hub.retry_after = (lambda *_: 429), "3600"
    assert "asks us to wait 3,600 s" in client.cli("build", "full", out=client.home / "x").stderr


def test_timeouts_of_years_are_no_error(hub, client, f2llm):
    client.env |= dict.fromkeys(["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"], "1500000000")
    outcome = client.cli("build", "lenbalanced_680k", out=client.home / "x", tokenizer="no/such")
    assert "neither a folder nor a Hub model" in outcome.stderr
    # A file that the Hub serves itself, over a connection that has to be made anew.
    hub.put(F2LLM, "small.jsonl", b'{"query": "q", "positive": "p", "negative": "n"}\n')
    drops = ["drop"]
    hub.fault = lambda method, path: (
        drops.pop() if drops and method == "GET" and path.endswith("small.jsonl") else None
    )
    assert [row["query"] for row in client.built("full", include="small")] == ["q"]
    assert not drops


def test_refused_addresses_are_resolved_again_and_the_hubs_own_reason_is_kept(hub, client, f2llm):
    n = itertools.count()
    hub.fault = lambda method, path: 403 if "/cdn/" in path and next(n) % 3 == 0 else None
    assert client.built("full", streaming=True) == reference.rows(f2llm, "full")
    hub.fault = lambda *_: loopback_hub.Refusal(403, "Storage quota exceeded")
    assert "Storage quota exceeded" in client.cli("build", "owl_kd", out=client.home / "x").stderr


def test_downloads_do_not_depend_on_xet(hub, client, f2llm):
    hub.xet = hub.lists_only_xet = True
    del client.env["HF_HUB_DISABLE_XET"]
    assert client.built("full") == reference.rows(f2llm, "full")
    assert len(client.downloaded()) == 6


def test_an_ignored_range_is_refused_before_its_body_is_read(hub, client, tmp_path):
    (tmp_path / "huge").mkdir()
    with (tmp_path / "huge" / "a.parquet").open("wb") as file:
        file.truncate(200 << 20)
    hub.serve_folder("me/huge", tmp_path / "huge")
    hub.ignores_ranges = True
    assert "ignored a range" in client.cli("inspect", source="me/huge").stderr
    assert hub.served.total() < 50 << 20


def test_a_download_that_does_not_fit_is_read_by_ranges(client, f2llm):
    little_room = "import shutil; usage = shutil.disk_usage('.')._replace(free=150_000);"
    little_room += "shutil.disk_usage = lambda _: usage;"
    command = (sys.executable, "-c", little_room + CLI)
    outcome = client.ok("build", "680k", size=3, out=client.home / "x", command=command)
    assert "read by ranges and not kept" in outcome.stderr
    assert ways.stock(client.home / "x", "680k") == reference.rows(f2llm, "680k", size=3)
    assert not list(client.home.glob("hub/datasets--*/blobs/*"))


@pytest.fixture
def big(hub, tmp_path):
    """A repo whose one file takes several ranges."""
    rng = random.Random(0)
    rows = [
        data.f2llm_row("q", "p", [rng.randbytes(200).hex() for _ in range(24)]) for _ in range(1000)
    ]
    hub.serve_folder("me/big", folder := data.write(tmp_path / "big" / "paq.parquet", rows).parent)
    return folder


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize("after_requests", [2, 5])
def test_a_download_that_is_deleted_while_it_is_read_spoils_no_row_and_no_cache(
    hub, client, big, after_requests, restarted
):
    content, requests = (big / "paq.parquet").read_bytes(), itertools.count()

    def delete(method, path):
        if "/cdn/" in path and next(requests) == after_requests:
            time.sleep(0.5)  # so that the other ranges are on the disk
            (file,) = client.home.glob("hub/*/blobs/*.ranges.incomplete")
            file.unlink()
            if restarted:  # as by another build
                PartialFile(file, len(content)).start()

    hub.fault = delete
    assert client.built("full", source="me/big") == reference.rows(big, "full")
    assert next(requests) > after_requests
    client.built("full", source="me/big", seed=1)
    assert next(client.home.glob("hub/*big/snapshots/*/*")).read_bytes() == content


def test_a_download_is_whole_though_another_build_of_the_file_ends_meanwhile(
    hub, client, big, tmp_path
):
    (path := tmp_path / "feather" / "paq.arrow").parent.mkdir()
    feather.write_feather(pq.read_table(big), path)
    hub.serve_folder("me/feather", path.parent)
    stopped = []

    def stop(method, url):
        for file in client.home.glob("hub/*/blobs/*.ranges.incomplete"):
            if "/cdn/" in url and not stopped:
                stopped.append(PartialFile(file, path.stat().st_size).stop())

    hub.fault = stop
    client.built("full", source="me/feather")
    assert stopped
    assert next(client.home.glob("hub/*feather/snapshots/*/*")).read_bytes() == path.read_bytes()


def test_a_damaged_part_of_an_unfinished_download_is_fetched_again(client, big):
    for number, pattern in enumerate(["*.ranges.incomplete", "*.blocks.incomplete"]):
        client.built("full", source="me/big", negatives="top", seed=number)
        data.damage(next(client.home.glob(f"hub/*/blobs/{pattern}")), "zeroed tail")
    assert client.built("full", source="me/big") == reference.rows(big, "full")
    assert (
        next(client.home.glob("hub/*big/snapshots/*/*")).read_bytes()
        == (big / "paq.parquet").read_bytes()
    )


def test_damaged_downloads_and_listings_are_fetched_again(client, f2llm):
    client.built("full")
    for seed, how in enumerate(("zeroed block", "cut")):
        data.damage(next(client.home.glob("hub/datasets--*/snapshots/*/paq.parquet")), how)
        for kind in ("commits", "listings"):
            data.damage(next(client.home.glob(f"datasets/f2llm_pipeline/{kind}/*")), how)
        assert client.built("full", seed=seed) == reference.rows(f2llm, "full", seed=seed)
        assert len(client.downloaded()) == 6
