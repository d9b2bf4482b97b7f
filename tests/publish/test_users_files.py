"""A build replaces only what a build wrote, and never what it reads."""

import os
import shutil
import stat
import subprocess

import pytest
from filelock import FileLock

from f2llm_tevatron import F2LLMError, build
from tests import data, reference, ways


def refused(folder, message, *arguments, **options):
    before = ways.everything(folder)
    outcome = ways.cli(*arguments, **options)
    assert (outcome.returncode, ways.everything(folder)) == (1, before)
    assert message in outcome.stderr


def test_a_file_that_no_build_wrote_is_replaced_only_by_force(f2llm, tmp_path):
    (out := tmp_path / "train.jsonl").write_text('{"query": "mine"}\n')
    refused(tmp_path, "--force", "build", "full", source=f2llm, out=out)
    build("full", source=f2llm, out=out, force=True)
    assert data.read_jsonl(out) == reference.rows(f2llm, "full")

    out.write_bytes(out.read_bytes().replace(b"river", b"RIVER"))
    refused(tmp_path, "has changed since", "build", "full", source=f2llm, out=out)


def test_our_own_file_is_known_with_another_cache_and_in_another_place(f2llm, tmp_path):
    build("full", source=f2llm, out=tmp_path / "a" / "x.jsonl")
    out = shutil.copytree(tmp_path / "a", tmp_path / "b") / "x.jsonl"
    build("680k", source=f2llm, out=out, size=5, cache_dir=tmp_path / "cache")
    assert data.read_jsonl(out) == reference.rows(f2llm, "680k", size=5)


@pytest.mark.parametrize(
    ("evaluation", "out", "options"),
    [
        ("x.jsonl", "x.jsonl", {}),
        ("x.jsonl", "link.jsonl", {}),
        ("f2llm_train.jsonl", ".", {"format": "jsonl"}),
        ("full/msmarco.jsonl", ".", {"schema": "flagembedding"}),
        ("README.md", ".", {}),
    ],
)
def test_an_evaluation_file_is_never_replaced(f2llm, tmp_path, evaluation, out, options):
    path = data.write_jsonl(tmp_path / evaluation, [{"text": "a query"}])
    (tmp_path / "link.jsonl").symlink_to(path)
    given = {"source": f2llm, "out": tmp_path / out, "decontaminate": path, **options}
    refused(tmp_path, "inputs are never replaced", "build", "full", force=True, **given)


def test_a_source_is_never_replaced_or_added_to(f2llm, tmp_path):
    build("full", source=f2llm, out=(out := tmp_path / "data"))
    shard = next(out.glob("full/*"))
    (links := tmp_path / "links").mkdir()
    (links / "a.parquet").symlink_to(shard)
    shutil.copytree(f2llm, out / "680k")
    for name, source, message in (
        ("full", out / "full", "within the source"),
        ("full", shard, "inputs are never replaced"),
        ("full", links, "inputs are never replaced"),
        ("680k", out / "680k", "within the source"),
    ):
        refused(tmp_path, message, "build", name, source=source, out=out, size=3, force=True)
    build("680k", source=out / "full", out=out, size=3, config_name="small")
    assert len(ways.stock(out, "small")) == 3


def test_a_projects_readme_is_not_made_a_card_unasked(f2llm, tmp_path):
    (tmp_path / "README.md").write_text("# Our unpublished project\n")
    refused(
        tmp_path, "is not a card that a build wrote", "build", "full", source=f2llm, out=tmp_path
    )
    refused(tmp_path, "--force", "demo", out=tmp_path)
    build("full", source=f2llm, out=tmp_path, force=True)
    build("full", source=f2llm, out=tmp_path, seed=1)
    assert "# Our unpublished project" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("f2llm_validation.jsonl", {"format": "jsonl", "holdout": 3}),
        ("f2llm_corpus.jsonl", {"format": "jsonl", "schema": "tevatron-ids"}),
        ("full/paq.jsonl", {"schema": "flagembedding"}),
    ],
)
def test_a_file_in_the_way_is_refused_before_any_work(f2llm, tmp_path, path, options):
    data.write_jsonl(tmp_path / path, [{"mine": 1}])
    refused(tmp_path, "is in the way", "build", "full", source=f2llm, out=tmp_path, **options)
    build("full", source=f2llm, out=tmp_path, force=True, **options)
    assert ways.cli("check", tmp_path).returncode == 0


@pytest.mark.parametrize("suffix", ["png", "svg", "pdf"])
def test_a_plot_replaces_only_a_plot(owl, tmp_path, suffix):
    (path := tmp_path / f"figure.{suffix}").write_text("the paper's figure")
    refused(tmp_path, "--force", "inspect", "full", source=owl, plot=path)
    for force in ({"force": True}, {}):
        assert ways.cli("inspect", "full", source=owl, plot=path, **force).returncode == 0


@pytest.mark.parametrize(("out", "format"), [("x.jsonl", "jsonl"), ("", "jsonl"), ("", "parquet")])
def test_rewritten_files_keep_their_permissions(f2llm, tmp_path, out, format):
    build("full", source=f2llm, out=tmp_path / out, format=format)
    for name in ways.contents(tmp_path):
        (tmp_path / name).chmod(0o600)
    build("full", source=f2llm, out=tmp_path / out, format=format, seed=1)
    modes = {stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ways.contents(tmp_path)}
    assert modes == {0o600}


@pytest.mark.parametrize("out", ["x.jsonl", "folder"])
def test_new_files_are_synced_before_an_earlier_output_goes(f2llm, tmp_path, monkeypatch, out):
    build("full", source=f2llm, out=tmp_path / out)
    synced, replace = set(), os.replace

    def replace_if_synced(new, path):
        if tmp_path in path.parents and not ways.is_hidden(path.relative_to(tmp_path)):
            assert new.stat().st_ino in synced
        replace(new, path)

    monkeypatch.setattr(os, "fsync", lambda file: synced.add(os.fstat(file).st_ino))
    monkeypatch.setattr(os, "replace", replace_if_synced)
    build("full", source=f2llm, out=tmp_path / out, seed=1)
    assert {(tmp_path / name).stat().st_ino for name in ways.contents(tmp_path)} <= synced


def test_a_second_build_of_one_file_waits_even_if_the_first_fails(f2llm, tmp_path):
    out, work = tmp_path / "x.jsonl", tmp_path / ".x.jsonl.f2llm-tevatron"
    line = [*ways.COMMAND, "build", "full", *ways.flags({"source": f2llm, "out": out})]
    with FileLock(work / "lock"):
        waiting = [subprocess.Popen(line, stderr=subprocess.PIPE, text=True) for _ in range(2)]
        for process in waiting:
            assert any("Waiting for another build" in said for said in process.stderr)
        shutil.rmtree(work)
    assert [(p.communicate(), p.returncode)[1] for p in waiting] == [0, 0]
    assert data.read_jsonl(out) == reference.rows(f2llm, "full")


def test_a_config_cannot_be_named_so_that_flagembedding_misreads_it(f2llm, tmp_path):
    with pytest.raises(F2LLMError, match="cannot name a config"):
        build("full", source=f2llm, out=tmp_path, config_name="a-no_in_batch_neg")
