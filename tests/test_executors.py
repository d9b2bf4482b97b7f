import loky
import pytest

from f2llm_pipeline.executors import LocalWorkers, memory


@pytest.mark.parametrize(
    ("membership", "limits", "workers"),
    [
        ("0::/", {"memory.max": 2 << 30}, 2),
        ("0::/job/step", {"job/memory.max": 3 << 30, "job/step/memory.max": "max"}, 3),
        ("5:cpu:/\n4:memory:/docker/1", {"memory/memory.limit_in_bytes": 1 << 29}, 1),
    ],
)
def test_workers_fit_a_containers_memory(tmp_path, monkeypatch, membership, limits, workers):
    for name, content in {"membership": membership, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(loky, "cpu_count", lambda: 64)
    assert LocalWorkers().workers == workers
