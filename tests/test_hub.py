"""Reading from and pushing to a loopback Hub, with the real clients in their own processes."""

import itertools
import json
import random
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

from f2llm_tevatron import build
from tests import data, loopback_hub, reference, ways

F2LLM, OWL = "codefuse-ai/F2LLM", "Shuu12121/owl_code_search_hard_negative_datasets-Pre_kd"
TOKENIZER = "models--answerdotai--ModernBERT-base"
OURS = """
import json, sys, f2llm_tevatron
calls = json.loads(sys.argv[1])
print(json.dumps([list(f2llm_tevatron.load_dataset(split="train", **call)) for call in calls]))
"""
STOCK = """
import json, sys
sys.modules["f2llm_tevatron"] = sys.modules["f2llm_pipeline"] = None
import datasets
datasets.config.USE_PARQUET_EXPORT = False
calls = json.loads(sys.argv[1])
print(json.dumps([list(datasets.load_dataset(split="train", **call)) for call in calls]))
"""


class Client:
    def __init__(self, hub, home):
        self.home, self.env = home, hub.environment(home)
        reference.token_count("so that the tokenizer is cached")
        ways.built("sample", "lenbalanced")
        (home / "hub").mkdir(parents=True)
        (home / "hub" / TOKENIZER).symlink_to(Path(constants.HF_HUB_CACHE, TOKENIZER))

    def cli(self, *arguments, **options):
        return ways.process(*arguments, env=self.env, **options)

    def ok(self, *arguments, **options):
        outcome = self.cli(*arguments, **options)
        assert outcome.returncode == 0, outcome.stderr
        return outcome

    def load(self, code, *calls):
        return json.loads(self.ok(json.dumps(calls), command=(sys.executable, "-c", code)).stdout)

    def built(self, name, **options):
        self.ok("build", name, out=self.home / "rows.jsonl", **options)
        return data.read_jsonl(self.home / "rows.jsonl")

    def downloaded(self):
        return {path.name for path in self.home.glob("hub/datasets--*/snapshots/**/*.parquet")}


@pytest.fixture
def hub(tmp_path, f2llm, owl):
    with loopback_hub.running(tmp_path / "server") as hub:
        hub.serve_folder(F2LLM, f2llm)
        hub.serve_folder(OWL, owl)
        yield hub


@pytest.fixture
def client(hub, tmp_path):
    return Client(hub, tmp_path / "home")


def one_in_ten(faults):
    numbers, kinds = itertools.count(), itertools.cycle(faults)
    return lambda method, path: next(kinds) if next(numbers) % 10 == 0 else None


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


@pytest.fixture
def folder(f2llm, tmp_path):
    build(["full", "680k"], source=f2llm, out=tmp_path / "built", size=40)
    return tmp_path / "built"


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_push_then_stock_loading(hub, client, configs, tmp_path, format):
    folder, calls, expected = tmp_path / "built", [], []
    for name, (source, options) in configs.items():
        build(name, source=source, out=folder, format=format, **options)
        for path, streaming in itertools.product(("me/data", str(folder)), (False, True)):
            calls.append({"path": path, "name": name, "streaming": streaming})
            expected.append(reference.rows(source, name, **options))
    (folder / "secrets.txt").write_text("not listed")
    client.ok("push", folder, "me/data")
    assert hub.repos["me/data"].private
    assert hub.repos["me/data"].files.keys() == ways.contents(folder).keys() - {"secrets.txt"}
    assert client.load(STOCK, *calls) == expected

    source = configs["680k"][0]
    build("680k", source=source, out=folder, format=format, size=50, seed=7)
    client.ok("push", folder, "me/data")
    assert client.load(STOCK, *calls[4:8]) == [reference.rows(source, "680k", size=50, seed=7)] * 4
    client.ok("push", folder, "me/data")
    assert hub.count("POST", "/commit/") == 2


def test_a_push_keeps_all_else_in_the_repo(hub, client, folder, f2llm, tmp_path):
    client.ok("push", folder, "me/data", public=True)
    hub.put("me/data", "README.md", hub.text("me/data", "README.md").encode() + b"\nOur paper.\n")
    hub.put("me/data", "680k/notes.txt", b"mine")
    before = hub.repos["me/data"].files
    build("680k", source=f2llm, out=tmp_path / "other", size=5)

    assert (
        "delete 680k/train-"
        in client.ok("push", tmp_path / "other", "me/data", dry_run=True).stdout
    )
    assert hub.repos["me/data"].files == before
    client.ok("push", tmp_path / "other", "me/data")
    kept = {path for path in before if not path.startswith("680k/train-")}
    assert hub.repos["me/data"].files.keys() == kept | ways.contents(tmp_path / "other").keys()
    assert not hub.repos["me/data"].private
    assert "Our paper." in hub.text("me/data", "README.md")
    loaded = client.load(STOCK, *({"path": "me/data", "name": name} for name in ("full", "680k")))
    assert loaded == [reference.rows(f2llm, "full", size=40), reference.rows(f2llm, "680k", size=5)]


def test_a_dry_run_or_a_damaged_folder_creates_nothing(hub, client, folder):
    assert (
        "would create me/data (private)"
        in client.ok("push", folder, "me/data", dry_run=True).stdout
    )
    next(folder.glob("full/*")).write_bytes(b"damaged")
    assert "differs from its manifest" in client.cli("push", folder, "me/data").stderr
    assert {method for method, _ in hub.log} == {"GET"}


def test_a_failed_push_changes_nothing_and_its_rerun_uploads_nothing(hub, client, folder, f2llm):
    client.ok("push", folder, "me/data")
    head = hub.repos["me/data"].head
    build("680k", source=f2llm, out=folder, size=40, seed=1)
    hub.fault = lambda method, path: 403 if "/commit/" in path else None
    assert "refused access" in client.cli("push", folder, "me/data").stderr
    assert hub.repos["me/data"].head == head
    hub.fault, hub.log = lambda *_: None, []
    client.ok("push", folder, "me/data")
    assert (hub.count("PUT", ""), hub.count("POST", "/commit/")) == (0, 1)


def test_a_push_survives_failures_a_rival_and_a_lost_answer(hub, client, folder):
    flaky, commits = one_in_ten([503, "drop", 429, 500]), itertools.count()

    def fault(method, path):
        if "/commit/" not in path:
            return flaky(method, path)
        if (attempt := next(commits)) == 0:
            hub.put("me/data", "README.md", b"A rival's card.\n")
        return {1: 502, 2: "lose the answer"}.get(attempt)

    hub.fault = fault
    client.ok("push", folder, "me/data")
    files = {path: blob.path.read_bytes() for path, blob in hub.repos["me/data"].files.items()}
    assert b"A rival's card." in files.pop("README.md")
    assert files == {
        path: content for path, content in ways.contents(folder).items() if path != "README.md"
    }
    assert len(hub.repos["me/data"].commits) == 3


def test_push_to_hub_of_a_loaded_dataset(client, owl):
    code = (
        "import f2llm_tevatron as f; f.load_dataset(name='owl_kd').push_to_hub('me/own', 'owl_kd')"
    )
    client.ok(command=(sys.executable, "-c", code))
    assert client.load(STOCK, {"path": "me/own", "name": "owl_kd"}) == [
        reference.rows(owl, "owl_kd")
    ]


def owners_repo(hub, files, private=True):
    hub.repos["me/data"] = loopback_hub.Repo(private)
    hub.repos["me/data"].commit({path: hub.store(text, False) for path, text in files.items()})


def refused_push(hub, client, folder, message, **options):
    hub.log.clear()
    outcome = client.cli("push", folder, "me/data", **options)
    assert outcome.returncode == 1
    assert message in outcome.stderr
    assert {method for method, _ in hub.log} <= {"GET", "HEAD"}


@pytest.fixture
def jsonl_folder(f2llm, tmp_path):
    build("full", source=f2llm, out=tmp_path / "built", size=4, format="jsonl")
    return tmp_path / "built"


THEIRS = b'{"text": "theirs"}\n'


def card_with(data_files, name="main"):
    return f"---\nconfigs:\n- config_name: {name}\n  data_files: '{data_files}'\n---\n".encode()


@pytest.mark.parametrize(
    "files",
    [
        {"train.jsonl": THEIRS, "test.jsonl": THEIRS * 2},
        {"rows [1].jsonl": THEIRS, "README.md": b"# Ours\n", "make.py": b""},
        {"a.jsonl": THEIRS, "b.jsonl": THEIRS, "README.md": card_with("a.jsonl")},
    ],
)
def test_the_owners_data_loads_as_before(hub, client, jsonl_folder, f2llm, files):
    owners_repo(hub, files)
    for _ in range(2):
        client.ok("push", jsonl_folder, "me/data")
    loaded = client.load(STOCK, {"path": "me/data"}, {"path": "me/data", "name": "full"})
    assert loaded == [[{"text": "theirs"}], reference.rows(f2llm, "full", size=4)]
    assert hub.count("POST", "/commit/") == 1


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"f2llm_train.jsonl": THEIRS}, "f2llm_train.jsonl that no build wrote"),
        ({"train.csv": b"a,b\n1,2\n"}, "cannot load jsonl beside it"),
        (
            {"a.jsonl": THEIRS, "README.md": card_with("a.jsonl", "full")},
            "config full that no build",
        ),
        ({"a.jsonl": THEIRS, "README.md": card_with("*.jsonl")}, "into its config main"),
    ],
)
def test_a_push_that_would_upset_the_owners_data_needs_force(
    hub, client, jsonl_folder, files, message
):
    owners_repo(hub, files)
    refused_push(hub, client, jsonl_folder, message)
    planned = client.ok("push", jsonl_folder, "me/data", force=True, dry_run=True).stdout
    assert f"{'replace' if 'f2llm_train.jsonl' in files else 'add'} f2llm_train.jsonl" in planned
    client.ok("push", jsonl_folder, "me/data", force=True)
    assert (
        hub.text("me/data", "f2llm_train.jsonl") == (jsonl_folder / "f2llm_train.jsonl").read_text()
    )


def test_our_file_that_the_owner_has_edited_is_theirs(hub, client, jsonl_folder):
    client.ok("push", jsonl_folder, "me/data")
    edited = hub.text("me/data", "f2llm_train.jsonl").replace("river", "RIVER")
    hub.put("me/data", "f2llm_train.jsonl", edited.encode())
    refused_push(hub, client, jsonl_folder, "has changed since")


def test_only_the_first_push_to_a_public_repo_needs_consent(hub, client, folder, f2llm):
    owners_repo(hub, {}, private=False)
    for options in ({}, {"force": True}, {"dry_run": True}):
        refused_push(hub, client, folder, "Add --public", **options)
    client.ok("push", folder, "me/data", public=True)
    build("680k", source=f2llm, out=folder, size=3)
    client.ok("push", folder, "me/data")
    assert hub.count("POST", "/commit/") == 2


def test_a_token_is_tidied_or_refused_and_never_shown(hub, client, folder):
    code = (
        "import sys, f2llm_tevatron as f; token = sys.argv[2];"
        "f.push(sys.argv[1], 'me/data', token=token); f.load_dataset(name='owl_kd', token=token)"
    )
    client.ok(folder, "hf_secret\r\n", command=(sys.executable, "-c", code))
    assert hub.tokens - {None} == {"Bearer hf_secret"}
    outcome = client.cli(folder, "hf_sec\nret", command=(sys.executable, "-c", code))
    assert "Copy it again" in outcome.stderr
    assert "hf_sec" not in outcome.stderr


def test_damaged_downloads_and_listings_are_fetched_again(client, f2llm):
    client.built("full")
    for seed, how in enumerate(("zeroed block", "cut")):
        data.damage(next(client.home.glob("hub/datasets--*/snapshots/*/paq.parquet")), how)
        for kind in ("commits", "listings"):
            data.damage(next(client.home.glob(f"datasets/f2llm_pipeline/{kind}/*")), how)
        assert client.built("full", seed=seed) == reference.rows(f2llm, "full", seed=seed)
        assert len(client.downloaded()) == 6
