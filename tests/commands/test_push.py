"""Pushing to a loopback Hub, with the real clients in their own processes."""

import fnmatch
import itertools
import re
import sys

import pytest

from f2llm_tevatron import build
from tests import loopback_hub, reference, ways
from tests.hub_client import CLI, NO_PAUSES, STOCK, one_in_ten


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


def test_what_the_hub_would_ignore_or_refuse_is_found_before_the_upload(hub, client, folder):
    owners_repo(hub, {".gitignore": b"*.parquet\n"})
    assert "The .gitignore of me/data covers" in client.cli("push", folder, "me/data").stderr
    card = folder / "README.md"
    card.write_text(card.read_text().replace("---\n", "---\nlicense: nonsense\n", 1))
    assert '"license" is not valid' in client.cli("push", folder, "me/new").stderr
    assert (hub.count("PUT", ""), hub.count("POST", "/commit/"), "me/new" in hub.repos) == (
        0,
        0,
        False,
    )


def test_a_push_survives_pages_of_html_and_a_stalled_commit(hub, client, folder):
    faults = {
        "validate-yaml": ["html", None, "html"],
        "/commit/": ["stall", "html"],
        "preupload": ["html"],
    }
    hub.fault = lambda method, path: next(
        (v.pop(0) for k, v in faults.items() if v and k in path), None
    )
    client.ok("push", folder, "me/data", command=(sys.executable, "-c", NO_PAUSES + CLI))
    assert not any(faults.values())
    assert hub.repos["me/data"].files.keys() == ways.contents(folder).keys()


def test_a_push_goes_on_without_xet_when_that_fails(hub, client, folder):
    del client.env["HF_HUB_DISABLE_XET"]
    client.env |= {
        "HF_XET_CLIENT_RETRY_MAX_ATTEMPTS": "1",
        "HF_XET_CLIENT_RETRY_BASE_DELAY": "10ms",
    }
    assert "goes on without it" in client.ok("push", folder, "me/data").stderr
    assert hub.repos["me/data"].files.keys() == ways.contents(folder).keys()


def test_files_that_are_listed_only_by_xet_are_known_by_their_manifest(hub, client, folder):
    client.ok("push", folder, "me/data")
    hub.lists_only_xet, hub.log = True, []
    client.ok("push", folder, "me/data")
    assert (hub.count("POST", "/commit/"), hub.count("GET", "/cdn/")) == (0, 0)


def test_a_large_push_takes_several_commits_of_which_one_switches(hub, client, f2llm, tmp_path):
    few = NO_PAUSES + "from f2llm_pipeline.commands import push; push._FILES_A_COMMIT = 3;" + CLI
    for seed in (1, 2):
        build("full", source=f2llm, out=tmp_path / "built", shuffle=True, seed=seed)
        client.ok("push", tmp_path / "built", "me/data", command=(sys.executable, "-c", few))
        assert hub.repos["me/data"].files.keys() == ways.contents(tmp_path / "built").keys()
    commits = list(hub.repos["me/data"].commits.values())[1:]
    assert max(len(a.keys() ^ b.keys()) for a, b in itertools.pairwise(commits)) <= 4
    for files in commits:
        card = files["README.md"].path.read_text()
        if "UNFINISHED" not in card:
            (pattern,) = re.findall(r"full/train-\S+", card)
            assert len(fnmatch.filter(files, pattern)) == 8
