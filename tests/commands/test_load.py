"""The builder as `datasets` sees it: caches and streams."""

import doctest
import json
import os
import pickle
import shutil
import sys
from itertools import islice
from pathlib import Path

import datasets
import pytest

from f2llm_tevatron import F2LLMError, load_dataset, split_by_rank, summarize
from scripts.dataset_infos import dataset_infos
from tests import data, reference, ways

ROOT = Path(__file__).parents[2]


def by_id(rows):
    return sorted(rows, key=lambda row: int(row["query_id"]))


@pytest.fixture
def stream(f2llm):
    return load_dataset(f2llm, name="full", split="train", streaming=True)


def test_results_are_real_datasets_objects(f2llm):
    assert type(load_dataset(f2llm, name="full")) is datasets.DatasetDict
    assert type(load_dataset(f2llm, name="full", streaming=True)) is datasets.IterableDatasetDict
    head = load_dataset(f2llm, name="full", split="train[:5]")
    assert type(head) is datasets.Dataset
    assert head.to_list() == reference.rows(f2llm, "full")[:5]


def test_dataset_infos_is_current():
    assert json.loads((ROOT / "dataset_infos.json").read_text()) == dataset_infos()


def files_of(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.stat().st_size)
    return {path: path.stat().st_mtime_ns for path in paths}


def test_repeating_a_call_or_using_the_other_name_does_no_work(f2llm, tmp_path):
    options = {"size": 30, "cache_dir": tmp_path}
    first = ways.prepared(f2llm, "lenbalanced_680k", **options)
    before = files_of(tmp_path)
    assert ways.prepared(f2llm, "lenbalanced", **options) == first
    assert summarize(f2llm, "lenbalanced", **options).rows_kept == 30
    assert files_of(tmp_path) == before
    assert ways.prepared(f2llm, "lenbalanced", download_mode="force_redownload", **options) == first
    assert not files_of(tmp_path).items() & {
        (p, t) for p, t in before.items() if "statistics" in p.parts
    }


def test_another_seed_size_or_binning_measures_nothing_again(f2llm, tmp_path):
    ways.built(f2llm, "lenbalanced", size=30, cache_dir=tmp_path)
    facts = files_of(tmp_path / "f2llm_pipeline" / "statistics")
    ways.built(f2llm, "lenbal6633", size=9, seed=1, length_edges=[50], cache_dir=tmp_path)
    assert files_of(tmp_path / "f2llm_pipeline" / "statistics") == facts != {}


@pytest.mark.parametrize("way", [ways.prepared, ways.streamed, ways.built])
@pytest.mark.parametrize(
    ("name", "make", "options"),
    [("lenbalanced_680k", data.make_f2llm, {"size": 9}), ("owl_kd", data.make_owl, {})],
)
def test_a_changed_source_or_option_is_never_served_from_a_cache(
    tmp_path, way, name, make, options
):
    for source_seed, seed in ((1, 1), (2, 1), (2, 2)):
        if seed == 1:
            make(tmp_path, source_seed, rows=20)
        expected = reference.rows(tmp_path, name, seed=seed, negatives="random", **options)
        assert way(tmp_path, name, seed=seed, negatives="random", **options) == expected


def test_an_edit_that_keeps_the_size_is_noticed(tmp_path):
    for time, query in enumerate(("one", "two")):
        path = data.write(tmp_path / "a.parquet", [data.f2llm_row(query)])
        os.utime(path, ns=(time, time))
        assert ways.prepared(tmp_path)[0]["query"] == query


def test_a_changed_tokenizer_folder_is_noticed(f2llm, tmp_path):
    samples = []
    for name in ("answerdotai/ModernBERT-base", "sentence-transformers/all-MiniLM-L6-v2"):
        shutil.rmtree(tmp_path)
        reference.load_tokenizer(name).save_pretrained(tmp_path)
        options = {"size": 60, "length_edges": [24, 130]}
        samples.append(ways.prepared(f2llm, "lenbalanced", tokenizer=tmp_path, **options))
        assert samples[-1] == reference.rows(f2llm, "lenbalanced_680k", tokenizer=name, **options)
    assert samples[0] != samples[1]


def test_a_file_that_changes_under_a_stream_is_refused(tmp_path):
    data.write(tmp_path / "a.parquet", [data.f2llm_row("old")])
    stream = load_dataset(tmp_path, name="full", split="train", streaming=True)
    data.write(tmp_path / "a.parquet", [data.f2llm_row("newer")])
    with pytest.raises(F2LLMError, match="changed while it was in use"):
        list(stream)


def test_a_stream_declares_its_features_and_can_be_pickled(stream, f2llm):
    assert stream.features == load_dataset(f2llm, name="full", split="train").features
    assert list(pickle.loads(pickle.dumps(stream))) == list(stream)


def test_take_skip_and_shard(stream):
    rows = list(stream)
    assert list(stream.skip(150).take(20)) == rows[150:170]
    assert stream.num_shards >= 6
    assert [row for index in range(4) for row in stream.shard(4, index)] == rows


def test_shuffle_and_set_epoch_reorder_all_rows_once(stream):
    shuffled = stream.shuffle(seed=1, buffer_size=20)
    first = list(shuffled)
    assert first == list(shuffled)
    shuffled.set_epoch(1)
    second = list(shuffled)
    assert first != second
    assert by_id(first) == by_id(second) == list(stream)


@pytest.mark.parametrize("seen", [0, 1, 83, 250])
def test_state_dict_resumes_exactly(stream, f2llm, seen):
    rows = list(stream)
    iterator = iter(stream)
    head = [next(iterator), *islice(iterator, seen)]
    resumed = load_dataset(f2llm, name="full", split="train", streaming=True)
    resumed.load_state_dict(json.loads(json.dumps(stream.state_dict())))
    assert head + list(resumed) == rows


def test_ranks_get_equal_shares_and_no_row_twice(stream):
    shuffled = stream.shuffle(seed=3, buffer_size=50)
    shares = [list(split_by_rank(shuffled, rank, 4)) for rank in range(4)]
    assert {len(share) for share in shares} == {len(list(stream)) // 4}
    assert len({row["query_id"] for share in shares for row in share}) == 4 * len(shares[0])
    assert split_by_rank(shuffled, 0, 4).features == stream.features


def test_an_abandoned_iterator_lets_python_exit_cleanly(f2llm):
    code = (
        "import sys, f2llm_tevatron as f;"
        "stream = f.load_dataset(sys.argv[1], 'full', split='train', streaming=True);"
        "rows = iter(stream.shuffle(buffer_size=9));"
        "next(rows)"
    )
    outcome = ways.process(f2llm, command=(sys.executable, "-c", code))
    said = [line for line in outcome.stderr.splitlines() if not line.startswith("Left out")]
    assert (outcome.returncode, said) == (0, [])


@pytest.mark.parametrize(
    "module",
    [
        "f2llm_tevatron",
        "f2llm_pipeline.commands.build",
        "f2llm_pipeline.commands.ranks",
        "f2llm_pipeline.commands.check",
        "f2llm_pipeline.commands.inspect",
    ],
)
def test_the_examples_in_docstrings_run(tmp_path, monkeypatch, module):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(sys.modules[module])
    assert results.attempted > results.failed == 0


def test_a_stream_with_no_seed_cannot_be_split(stream):
    mixed = datasets.interleave_datasets([stream, stream], probabilities=[0.5, 0.5])
    for unseeded in (stream.shuffle(), stream.shuffle().map(dict).shuffle(seed=1), mixed):
        with pytest.raises(F2LLMError, match="no seed"):
            split_by_rank(unseeded, 0, 2)
    assert by_id(split_by_rank(stream.shuffle(), 0, 1)) == list(stream)


HANDLES_SIGTERM = """
import os, signal, sys, f2llm_tevatron
signal.signal(signal.SIGTERM, lambda *_: print("handled", flush=True))
for seed in range(3):
    f2llm_tevatron.load_dataset(sys.argv[1], num_proc=2, seed=seed, cache_dir=sys.argv[2])
os.kill(os.getpid(), signal.SIGTERM)
if not os.fork():
    os.kill(os.getpid(), signal.SIGTERM)
    os._exit(0)
os.wait()
"""


def test_a_programs_sigterm_handler_runs_in_its_own_processes_and_not_in_workers(f2llm, tmp_path):
    outcome = ways.process(f2llm, tmp_path, command=(sys.executable, "-c", HANDLES_SIGTERM))
    assert (outcome.returncode, outcome.stdout.split()) == (0, ["handled"] * 2)
