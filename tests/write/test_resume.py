"""Builds that are killed, starved of disk or run side by side."""

import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pyarrow.parquet as pq
import pytest
from datasets.data_files import EmptyDatasetError

from f2llm_pipeline.write import staging
from f2llm_tevatron import F2LLMError, build
from tests import data, reference, ways


def loads_as(folder):
    try:
        return [ways.stock(folder, "680k", split) for split in ("train", "validation")]
    except FileNotFoundError, EmptyDatasetError:
        return "unfinished"


@pytest.mark.parametrize("rebuild", [False, True])
@pytest.mark.parametrize(
    ("format", "shuffle"), [("parquet", {}), ("jsonl", {}), ("parquet", {"shuffle": True})]
)
def test_a_killed_build_is_whole_or_plainly_unfinished_and_resumes(
    f2llm, tmp_path, format, shuffle, rebuild
):
    options = {"source": f2llm, "size": 40, "holdout": 3, "format": format, **shuffle}
    (start := tmp_path / "start").mkdir()
    if rebuild:
        build("680k", out=start, seed=1, **options)
    old = loads_as(start)
    calm = shutil.copytree(start, tmp_path / "calm")
    changes = ways.count_changes("680k", out=calm, **options)
    allowed = [old, loads_as(calm)] + ["unfinished"] * (format == "jsonl")

    # The last few changes swap the new config in, which is where most can go wrong.
    late = range(changes - 14, changes + 1, 2)
    for moment in {*random.Random(0).sample(range(1, changes + 1), 4), *late}:
        folder = shutil.copytree(start, tmp_path / f"cut at {moment}")
        assert ways.cut_off(moment, signal.SIGKILL, "680k", out=folder, **options).returncode == -9
        assert loads_as(folder) in allowed
        build("680k", out=folder, **options)
        assert ways.contents(folder) == ways.contents(calm)
        assert not list(folder.rglob("*.part"))


def test_after_ctrl_c_only_unfinished_work_is_redone(f2llm, tmp_path):
    build("680k", source=f2llm, out=(out := tmp_path / "rows.jsonl"), size=3)
    earlier = out.read_text()
    halfway = ways.count_changes("full", source=f2llm, out=tmp_path / "calm" / "a.jsonl") * 2 // 3
    stopped = ways.cut_off(halfway, signal.SIGINT, "full", source=f2llm, out=out)
    assert (stopped.returncode, out.read_text()) == (130, earlier)
    assert "Traceback" not in stopped.stderr
    resumed = ways.cli("build", "full", source=f2llm, out=out)
    assert 0 < int(resumed.stderr.split("Converting")[-1].split("/")[1].split()[0]) < 600
    assert data.read_jsonl(out) == reference.rows(f2llm, "full")
    assert sum(path.stat().st_size for path in tmp_path.glob(".*/**/*")) < 2000


def test_a_full_disk_gives_a_message_and_the_build_resumes(f2llm, tmp_path):
    code = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000));"
        "from f2llm_pipeline.cli import main; main()"
    )
    out = tmp_path / "rows.jsonl"
    starved = ways.process(
        "build", "full", source=f2llm, out=out, command=(sys.executable, "-c", code)
    )
    assert (starved.returncode, out.exists()) == (1, False)
    assert "Make room" in starved.stderr
    build("full", source=f2llm, out=out)
    assert data.read_jsonl(out) == reference.rows(f2llm, "full")


def test_output_that_cannot_fit_is_refused_before_it_starts(f2llm, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=200_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(F2LLMError, match=r"needs at least .* has 200 kB free"):
        build("full", source=f2llm, out=tmp_path / "a.jsonl")
    assert list(tmp_path.iterdir()) == []
    assert build("full", source=f2llm, out=tmp_path / "b.jsonl", min_negatives=21, force=True)[
        "full"
    ].rows_kept


def started_worker(build_process):
    for _ in range(3000):
        for child in psutil.Process(build_process.pid).children():
            if "LokyProcess" in " ".join(child.cmdline()):
                return child
        time.sleep(0.01)
    raise AssertionError("no worker started")


@pytest.mark.parametrize("victim", ["worker", "parent"])
def test_a_dead_process_leaves_none_behind_and_the_build_resumes(f2llm, tmp_path, victim):
    line = [
        *ways.COMMAND,
        "build",
        "full",
        *ways.flags({"source": f2llm, "out": tmp_path, "workers": 2}),
    ]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as running:
        worker = started_worker(running)
        os.kill(worker.pid if victim == "worker" else running.pid, signal.SIGKILL)
        errors = running.communicate(timeout=60)[1]  # the pipe closes with the last worker
    if victim == "worker":
        assert running.returncode == 1
        assert "A worker died" in errors
    build("full", source=f2llm, out=tmp_path)
    assert ways.stock(tmp_path, "full") == reference.rows(f2llm, "full")


def test_builds_into_one_folder_take_turns(f2llm, tmp_path):
    def run(name):
        return ways.process("build", name, source=f2llm, out=tmp_path, size=30).returncode

    names = ["full", "680k", "680k", "lenbal6633_680k"]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, names)) == [0] * 4
    for name in names:
        assert ways.stock(tmp_path, name) == reference.rows(f2llm, name, size=30)
    assert ways.cli("check", tmp_path).returncode == 0


def test_a_swap_that_was_cut_off_does_not_outlast_a_build_of_the_old_recipe(f2llm, tmp_path):
    options = {"source": f2llm, "size": 9}
    build("680k", out=tmp_path / "old", **options)
    for moment in itertools.count(1):
        folder = shutil.copytree(tmp_path / "old", tmp_path / str(moment))
        ways.cut_off(moment, signal.SIGKILL, "680k", out=folder, seed=1, **options)
        if list(folder.rglob("publishing.json")):
            break
    assert "cut off" in ways.cli("check", folder).stderr
    build("680k", out=folder, **options)
    assert ways.contents(folder) == ways.contents(tmp_path / "old")


@pytest.fixture
def small_groups(owl, tmp_path):
    for path in owl.rglob("*.parquet"):
        data.write(tmp_path / "in" / path.relative_to(owl), pq.read_table(path), row_group_size=3)
    return tmp_path / "in"


@pytest.mark.parametrize("workers", [1, 2])
def test_jsonl_goes_straight_to_its_place_whoever_finishes_first(
    owl, small_groups, tmp_path, monkeypatch, workers
):
    monkeypatch.setattr(staging, "HELD_BYTES", 3000)
    build("owl_kd", source=small_groups, out=tmp_path / "x.jsonl", workers=workers)
    assert data.read_jsonl(tmp_path / "x.jsonl") == reference.rows(owl, "owl_kd")


def test_a_build_resumes_rightly_under_a_release_that_cuts_tasks_another_way(
    owl, small_groups, tmp_path, monkeypatch
):
    options = {"source": small_groups, "out": tmp_path / "x.jsonl", "workers": 1}
    halfway = ways.count_changes("owl_kd", **options | {"out": tmp_path / "calm.jsonl"}) * 2 // 3
    ways.cut_off(halfway, signal.SIGKILL, "owl_kd", **options)
    assert list(tmp_path.glob(".x.jsonl*/staged/*/*/task-*.json"))
    monkeypatch.setattr(staging, "HELD_BYTES", 3000)
    build("owl_kd", **options)
    assert data.read_jsonl(tmp_path / "x.jsonl") == reference.rows(owl, "owl_kd")
