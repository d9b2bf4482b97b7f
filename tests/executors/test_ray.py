"""Ray, on a cluster of two nodes on this machine."""

import os
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
from huggingface_hub import constants

from f2llm_tevatron import build
from tests import data, ways

# Only exit hooks would hold these. A forked worker drops those, and freeing a node crashes it.
STOPPED_NODES = []


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    # Without this file in HOME, Ray asks the cloud metadata addresses where it is running.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HF_HOME", constants.HF_HOME)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps Ray on loopback
    # The import reads those variables.
    cluster = pytest.importorskip("ray.cluster_utils", reason="Ray is not installed").Cluster()
    for _ in range(2):
        node = {"num_cpus": 1, "object_store_memory": 100 << 20, "include_dashboard": False}
        cluster.add_node(node_ip_address="127.0.0.1", **node)
    yield cluster
    STOPPED_NODES.extend(cluster.list_all_nodes())
    cluster.shutdown()


def kill_a_busy_worker(running):
    while running.poll() is None:
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if any(word.startswith("ray::_run_on_ray") for word in child.cmdline()):
                    os.kill(child.pid, signal.SIGKILL)
                    return True
        time.sleep(0.005)
    return False


def test_ray_writes_the_same_shards_as_local_workers(cluster, configs, tmp_path):
    on_ray = {"executor": "ray", "ray_address": cluster.address, "cache_dir": tmp_path / "cache"}
    for name, more in (("lenbalanced_680k", {"shuffle": True}), ("owl_kd", {})):
        source, options = configs[name]
        options = {"source": source, **options, **more}
        build(name, out=tmp_path / "local", workers=2, **options)
        line = [
            *ways.COMMAND,
            "build",
            name,
            *ways.flags({**options, **on_ray, "out": tmp_path / "ray"}),
        ]
        with subprocess.Popen(line) as running:
            assert kill_a_busy_worker(running)
        assert running.returncode == 0
    assert ways.contents(tmp_path / "ray") == ways.contents(tmp_path / "local")

    bad = {"query_id": "q", "document_ids": ["d", "lost"], "scores": [0.9, 0.1]}
    source = data.write_owl(data.make_owl(tmp_path / "bad"), "rust", {"q": "q"}, {"d": "t"}, [bad])
    outcome = ways.process("build", "owl_kd", source=source, out=tmp_path / "ray", **on_ray)
    assert outcome.returncode == 1
    assert "'lost' is missing" in outcome.stderr
    assert "Traceback" not in outcome.stderr
