"""Every config, through every way in, against the reference."""

import hashlib
import json

import datasets
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from f2llm_tevatron import F2LLMError, F2LLMTevatron, build, load_dataset, summarize
from tests import data, reference, ways
from tests.ways import NAMES

GOLDEN = {
    "full": "4d55252771f63c1b",
    "680k": "2c678f102b29273a",
    "lenbalanced_680k": "86d600e1496585ed",
    "lenbal6633_680k": "427129c127b416b4",
    "owl_kd": "816d68c39e345911",
}


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("name", NAMES)
def test_every_way_in_gives_the_reference_rows(configs, tmp_path, name, workers):
    source, options = configs[name]
    expected = reference.rows(source, name, **options)

    def cold(way):
        return {**options, "cache_dir": tmp_path / way}

    out = tmp_path / "rows.jsonl"
    assert (
        ways.cli("build", name, source=source, out=out, workers=workers, **cold("a")).returncode
        == 0
    )
    assert data.read_jsonl(out) == expected
    assert ways.prepared(source, name, num_proc=workers, **cold("b")) == expected
    assert ways.streamed(source, name, num_proc=workers, **cold("c")) == expected

    builder = F2LLMTevatron(config_name=name, source=source, num_proc=workers, **options)
    (split,) = builder._split_generators(datasets.StreamingDownloadManager())
    keys, rows = zip(*builder._generate_examples(**split.gen_kwargs), strict=True)
    assert list(rows) == expected
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize("name", NAMES)
def test_rows_never_change(configs, name):
    source, options = configs[name]
    rows = json.dumps(ways.built(source, name, **options))
    assert hashlib.sha256(rows.encode()).hexdigest()[:16] == GOLDEN[name]


@settings(max_examples=30)
@given(
    scored=st.booleans(),
    options=st.fixed_dictionaries(
        {},
        optional={
            "seed": st.integers(0, 2**63 - 1),
            "size": st.integers(1, 8),
            "neg_k": st.sampled_from([1, 3, 30, "all"]),
            "negatives": st.sampled_from(["random", "top"]),
            "min_negatives": st.integers(1, 9),
            "instruction": st.sampled_from(["keep", "strip"]),
            "metadata": st.booleans(),
            "shuffle": st.booleans(),
            "dedupe": st.booleans(),
            "holdout": st.integers(0, 5),
            "max_per_source": st.integers(15, 120),
        },
    ),
    threshold=st.sampled_from(["off", 0.8, 0.99, 1]),
)
def test_any_options_give_the_reference_rows_and_counts(f2llm, owl, scored, options, threshold):
    source = owl if scored else f2llm
    options = {**options, "nv_threshold": threshold, "score_scale": 50} if scored else options
    splits, dropped = reference.build(source, "full", **options)
    loaded = load_dataset(source, name="full", **options)
    assert {split: rows.to_list() for split, rows in loaded.items()} == splits

    summary = summarize(source, name="full", **options)
    assert (summary.rows_kept, summary.dropped) == (len(splits["train"]), dropped)
    assert summary.rows_read == sum(map(len, splits.values())) + sum(dropped.values())
    neg_k = options.get("neg_k", 7)
    negatives = [len(row["negative_passages"]) for rows in splits.values() for row in rows]
    assert summary.short_rows == sum(neg_k != "all" and count < neg_k for count in negatives)


def test_a_row_keeps_its_id_and_negatives_in_every_config(configs, f2llm):
    by_id = {row["query_id"]: row for row in ways.built(f2llm)}
    samples = [ways.built(f2llm, name, size=50) for name in NAMES[1:4]]
    samples.append(ways.built(f2llm, include=["paq_part2", "own*"]))
    for row in (row for sample in samples for row in sample):
        assert row == by_id[row["query_id"]]


def test_several_configs_in_one_build_equal_each_alone(f2llm, tmp_path):
    summaries = build(NAMES[1:4], source=f2llm, out=tmp_path, size=50, workers=2)
    for name in NAMES[1:4]:
        assert ways.stock(tmp_path, name) == reference.rows(f2llm, name, size=50)
    assert summaries["lenbalanced_680k"].bins == {"<100": 17, "100-299": 17, ">=300": 17}
    assert summaries["lenbal6633_680k"].bins == {"<100": 34, ">=100": 17}


def test_texts_that_only_look_alike_are_all_kept(tmp_path):
    alike = [f"same start {n} and the very same middle {n} and same end" for n in range(9)]
    data.write(tmp_path / "a.parquet", [data.f2llm_row("q", alike[0], [*alike, alike[3]])])
    (row,) = ways.built(tmp_path, neg_k="all", negatives="top")
    assert [passage["text"] for passage in row["negative_passages"]] == alike[1:]


def test_white_space_is_what_python_calls_so(tmp_path):
    characters = [chr(point) for point in (*range(0x3100), 0xFEFF)]
    data.write(tmp_path / "a.parquet", [data.f2llm_row(2 * each) for each in characters])
    kept = [row["query"][0] for row in ways.built(tmp_path)]
    assert kept == [each for each in characters if not each.isspace()]


def kept_scores(tmp_path, scores, **options):
    documents = {f"d{n}": f"text {n}" for n in range(len(scores))}
    row = {"query_id": "q", "document_ids": list(documents), "scores": scores}
    data.write_owl(tmp_path, "go", {"q": "query"}, documents, [row])
    (built,) = ways.built(tmp_path, "owl_kd", **options)
    return [passage["score"] for passage in built["negative_passages"]]


@pytest.mark.parametrize(
    ("scores", "options", "kept"),
    [
        ([1.0, 0.99, 0.9899999, -1.0], {}, [0.9899999]),
        ([0.5, 0.25, 0.2499], {"nv_threshold": 0.5}, [0.2499]),
        ([-2.0, -2.5, -3.0, -3.01], {"nv_threshold": 0.5}, [-3.01]),
        ([0.5, 0.9, -1.0, float("nan"), None], {"nv_threshold": "off"}, [0.9]),
        ([1.0, 0.1, 0.3, 0.2, 0.3], {"neg_k": 3}, [0.3, 0.2, 0.3]),
    ],
)
def test_the_threshold_at_its_edges(tmp_path, scores, options, kept):
    assert kept_scores(tmp_path, scores, **options) == kept


def test_a_positive_that_the_teacher_missed_drops_its_row(tmp_path):
    with pytest.raises(F2LLMError, match="no usable rows \\(missing score: 1\\)"):
        kept_scores(tmp_path, [-1.0, -5.0])


def test_real_data(real):
    assert ways.built(real / "scored", "owl_kd") == reference.rows(real / "scored", "owl_kd")
    assert len(ways.streamed(real / "f2llm")) == 60
    assert len(ways.prepared(real / "f2llm", "680k", size=30)) == 30
    assert len(ways.built(real / "f2llm", "lenbalanced", size=9, length_edges=[30, 33])) == 9
    assert len(ways.built(real / "f2llm", "lenbal6633", size=9, length_edges=[30])) == 9
    for name in NAMES[1:4]:
        with pytest.raises(F2LLMError, match=r"Too few eligible rows for size=680000 \(.*: 30 for"):
            ways.built(real / "f2llm", name)


def test_task_types_are_those_of_the_f2llm_trainer(real, tmp_path):
    lines = (real.parent / "f2llm_task_types.tsv").read_text().splitlines()[1:]
    tasks = dict(line.split("\t")[:2] for line in lines)
    for name, task in tasks.items():
        misleading = "Classify" if task == "retrieval" else "Retrieve"
        row = data.f2llm_row(f"Instruct: {misleading} it.\nQuery: q", passage=name)
        data.write(tmp_path / f"{name}.parquet", [row])
    rows = ways.built(tmp_path, metadata=True)
    assert {row["positive_passages"][0]["text"]: row["task_type"] for row in rows} == tasks


def test_task_types_override_a_file(f2llm):
    rows = ways.built(f2llm, task_types={"imdb": "retrieval"}, tasks=["retrieval"], metadata=True)
    assert {row["source"] for row in rows} == {"imdb", "msmarco", "paq", "own C#+"}
