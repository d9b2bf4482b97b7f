import random
from contextlib import closing
from functools import partial

import loky
import pytest

from f2llm_pipeline.executors import LocalWorkers, Task, memory
from f2llm_pipeline.executors.base import start_order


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


@pytest.mark.parametrize(
    ("sizes", "order"),
    [([5] * 8, list(range(8))), ([1, 1, 1, 9], [3, 0, 1, 2]), ([1, 8, 1, 20, 1], [3, 1, 0, 2, 4])],
)
@pytest.mark.parametrize("is_joined", [False, True])
def test_tasks_start_in_source_order_but_stragglers_first(sizes, order, is_joined):
    assert start_order([Task(int, size, 1000 * size, is_joined) for size in sizes], 2) == order


@pytest.mark.parametrize("workers", [2, 4, 8])
def test_workers_end_together_on_files_of_uneven_sizes(workers):
    rng = random.Random(workers)
    for _ in range(50):
        sizes = [round(1000 * min(rng.lognormvariate(0, 1.4), 12)) for _ in range(62)]
        loads = [0] * workers
        for index in start_order([Task(int, size, size) for size in sizes], workers):
            loads[loads.index(min(loads))] += sizes[index]
        assert sum(loads) == sum(sizes)
        assert max(loads) <= 1.15 * max(sum(sizes) / workers, *sizes)


def test_shards_of_about_one_size_keep_their_order():
    sizes = random.Random(0).choices(range(970, 1030), k=32)
    assert start_order([Task(int, size, size) for size in sizes], 8) == list(range(32))


def test_results_come_back_in_the_order_of_their_tasks():
    tasks = [Task(partial(pow, 2, n), 1, 10**n) for n in range(9)]
    with closing(LocalWorkers(2, show_progress=False)) as workers:
        assert workers.all("Counting", tasks) == [2**n for n in range(9)]
