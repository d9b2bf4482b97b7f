"""Real training steps and data loaders on a CPU. These need PyTorch: `make test-training`."""

import re
import sys
from pathlib import Path

import datasets
import nbformat
import pytest
from nbclient import NotebookClient
from torch.utils.data import DataLoader

from f2llm_tevatron import build, load_dataset, split_by_rank
from tests import reference, ways

EXAMPLES = Path(__file__).parents[2] / "examples"
TORCHRUN = (sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1")


IMPROVES = "results['after'].loc['cosine_ndcg@10'] > results['before'].loc['cosine_ndcg@10']"
CLAIMS = {
    "length_study": "sources['control'] == sources['balanced'] != sources['natural']"
    " and by_length.notna().all(axis=None) and scores.mean().nunique() == 4",
    "your_own_pairs": IMPROVES,
    "distil_owl": f"losses.iloc[-1] < losses.iloc[0] and {IMPROVES}",
}


@pytest.mark.parametrize("name", CLAIMS)
def test_a_notebook_shows_what_it_claims(tmp_path, name):
    notebook = nbformat.read(EXAMPLES / f"{name}.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(f"bool({CLAIMS[name]})"))
    NotebookClient(notebook, timeout=1200, resources={"metadata": {"path": tmp_path}}).execute()
    assert notebook.cells[-1].outputs[-1].data["text/plain"] == "True"


@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
def test_two_ranks_with_two_workers_each_get_equal_shares(start_method):
    outcome = ways.process(
        "--nproc-per-node=2", EXAMPLES / "multi_gpu.py", command=TORCHRUN, start_method=start_method
    )
    epochs = re.findall(r"rows by rank \[(\d+), (\d+)\], (\d+) distinct", outcome.stdout)
    assert (outcome.returncode, len(epochs)) == (0, 2), outcome.stderr
    for first, second, distinct in (map(int, epoch) for epoch in epochs):
        assert first == second
        assert 148 <= distinct == first + second <= 150


@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize("name", ["full", "owl_kd"])
def test_loader_workers_see_each_row_once(configs, name, start_method):
    source = configs[name][0]
    rows = load_dataset(source, name=name, split="train", streaming=True)
    next(iter(rows))  # a peek must not upset the workers
    loader = DataLoader(rows, batch_size=None, num_workers=2, multiprocessing_context=start_method)
    assert sorted(map(str, loader)) == sorted(map(str, reference.rows(source, name)))


def test_a_built_folder_splits_evenly_and_resumes_exactly(f2llm, tmp_path):
    build("full", source=f2llm, out=tmp_path, shuffle=True)

    def stream():
        return datasets.load_dataset(str(tmp_path), name="full", split="train", streaming=True)

    def batches(rank):
        loader = DataLoader(split_by_rank(stream(), rank, 2), 7, num_workers=2, collate_fn=list)
        return [[row["query_id"] for row in batch] for batch in loader]

    first, second = batches(0), batches(1)
    assert list(map(len, first)) == list(map(len, second))
    seen = [query_id for batch in first + second for query_id in batch]
    assert len(set(seen)) == len(seen) >= len(list(stream())) - 2

    started, resumed = split_by_rank(stream(), 1, 2), split_by_rank(stream(), 1, 2)
    rows = iter(started)
    head = [next(rows) for _ in range(77)]
    resumed.load_state_dict(started.state_dict())
    assert head + list(resumed) == list(split_by_rank(stream(), 1, 2))


def test_ranks_with_different_seeds_get_an_error(tmp_path):
    script = tmp_path / "by_rank.py"
    script.write_text(
        (EXAMPLES / "multi_gpu.py").read_text().replace("seed=0", "seed=dist.get_rank()")
    )
    outcome = ways.process("--nproc-per-node=2", script, command=TORCHRUN)
    assert outcome.returncode != 0
    assert "The ranks have different seeds" in outcome.stderr
