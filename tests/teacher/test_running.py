"""Resuming, the cache, devices and Ray, and the folder that results."""

import sys
from contextlib import suppress

import pytest
from sentence_transformers import SentenceTransformer

from f2llm_tevatron import F2LLMError, build, check, mine
from tests import data, ways
from tests.executors.test_ray import cluster  # noqa: F401
from tests.teacher import models

# Killed as it is about to put its Nth file in place, in the cache or in the output.
KILLED = """
import os, signal, sys, traceback
import sentence_transformers
from f2llm_pipeline.teacher import outputs
from f2llm_tevatron import mine
outputs.CHUNK_TEXTS = 16
source, teacher, folder = sys.argv[1:]
for limit in range(1, 1000, 3):
    if not (child := os.fork()):
        def count(event, _, moves=[]):
            if event == "os.rename" and len(moves := moves.append(0) or moves) == limit:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(count)
        try:
            own = f"{folder}/{limit}"
            mine(source, teacher=teacher, out=f"{own}/out", cache_dir=own)
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    if not os.waitpid(child, 0)[1]:
        break
"""


def test_a_kill_at_any_point_loses_no_finished_chunk(
    source, encoder, tmp_path, embedded, monkeypatch
):
    monkeypatch.setattr("f2llm_pipeline.teacher.outputs.CHUNK_TEXTS", 16)
    summary = mine(source, teacher=encoder, out=tmp_path / "whole", cache_dir=tmp_path)
    total, rows = sum(summary.texts.values()), ways.built(tmp_path / "whole")
    outcome = ways.process(
        source, encoder, tmp_path / "runs", command=(sys.executable, "-c", KILLED)
    )
    assert "Traceback" not in outcome.stderr
    left = set()
    for folder in (tmp_path / "runs").iterdir():
        with suppress(F2LLMError):  # it may not be there yet, and then says so
            assert ways.built(folder / "out") == rows
        finished = len(list(folder.glob("f2llm_pipeline/vectors/[!.]*")))
        embedded.clear()
        mine(source, teacher=encoder, out=folder / "out", cache_dir=folder)
        assert ways.contents(folder / "out") == ways.contents(tmp_path / "whole")
        assert len(embedded) <= max(0, total - 16 * (finished - 2))  # two chunks are not full
        left.add(len(embedded))
    assert {0, total} < left


def test_vectors_are_reused_just_when_they_would_be_the_same(source, tmp_path, embedded):
    teacher = models.save_bert(tmp_path / "teacher")

    def run(**options):
        embedded.clear()
        summary = mine(
            source, out=tmp_path / "out", cache_dir=tmp_path, **{"teacher": teacher, **options}
        )
        return summary.texts, len(embedded)

    texts, count = run()
    assert count == sum(texts.values())
    for options in ({"nv_threshold": 0.9}, {"depth": 3}, {"skip_top": 1}, {"max_score": 0.9}):
        assert run(**options)[1] == 0
    assert run(query_prompt="w1 ")[1] == texts["queries"]
    assert run(document_prompt="w1 ")[1] == texts["documents"]
    assert run(max_length=9)[1] == count
    models.save_bert(teacher, seed=1)
    assert run()[1] == count
    model = SentenceTransformer(str(teacher))
    next(model.parameters()).data[5] += 1
    assert run(teacher=model)[1] == count
    model[1].pooling_mode = "cls"
    assert run(teacher=model)[1] == count


@pytest.mark.parametrize("how", data.DAMAGES)
def test_damage_to_the_cache_is_mended(source, encoder, tmp_path, small_steps, how):
    options = {"teacher": encoder, "cache_dir": tmp_path / "cache"}
    mine(source, out=tmp_path / "first", **options)
    for kind in ("vectors/*", "teacher_inputs/*/text", "teacher_inputs/*/*.numbers"):
        for path in (tmp_path / "cache").glob(f"*/{kind}"):
            data.damage(path, how)
        mine(source, out=(out := tmp_path / str(len(kind))), **options)
        assert ways.contents(out) == ways.contents(tmp_path / "first")


def test_two_devices_give_the_same_rows(source, encoder, tmp_path, small_steps):
    options = {"teacher": encoder, "precision": "float32", "depth": 4}
    mine(source, out=tmp_path / "two", devices=["cpu", "cpu"], cache_dir=tmp_path, **options)
    mine(source, out=tmp_path / "one", **options)
    assert models.same_rows(tmp_path / "two", tmp_path / "one")


@pytest.mark.parametrize("offers_a_gpu", [False, True])
def test_ray_gives_the_same_rows(source, encoder, tmp_path, cluster, offers_a_gpu):  # noqa: F811
    if offers_a_gpu:  # where there is none, its tasks find the CPU
        node = {"num_cpus": 1, "num_gpus": 1, "object_store_memory": 100 << 20}
        cluster.add_node(node_ip_address="127.0.0.1", **node)
    options = {"teacher": encoder, "precision": "float32", "depth": 4}
    on_ray = {"executor": "ray", "ray_address": cluster.address, "cache_dir": tmp_path}
    outcome = ways.process("mine", source, out=tmp_path / "ray", **options, **on_ray)
    assert outcome.returncode == 0, outcome.stderr
    mine(source, out=tmp_path / "one", **options)
    assert models.same_rows(tmp_path / "ray", tmp_path / "one")


def test_the_folder_checks_pushes_and_builds_from_the_hub(source, encoder, tmp_path, hub, client):
    out = tmp_path / "out"
    for depth in (9, 3):
        assert ways.cli("mine", source, teacher=encoder, out=out, depth=depth).returncode == 0
        client.ok("push", out, "me/mined")
    assert hub.repos["me/mined"].files.keys() == ways.contents(out).keys()
    assert not any(str(tmp_path.parent).encode() in each for each in ways.contents(out).values())
    assert client.built("owl_kd", source="me/mined") == ways.built(out, "owl_kd")
    assert len(ways.stock(out, "scores")) == 40
    assert not check(out).problems
    with pytest.raises(F2LLMError, match="Run `mine`"):
        build(recipe=out / "manifests" / "scores.json", out=tmp_path / "again")
    data.damage(next(out.glob("scores/*")), "zeroed block")
    assert check(out).problems
    mine(source, teacher=encoder, out=out, depth=3)
    assert not check(out).problems
