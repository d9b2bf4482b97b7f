"""A guess is shown, and a doubt is refused with a remedy that works as it is typed."""

import logging
import re
import shlex

import datasets
import pandas as pd
import pytest

from f2llm_tevatron import F2LLMError, build, check, inspect, load_dataset, summarize
from tests import data, shapes, ways


def triplet(query="q", negative="n", **more):
    return {"query": query, "positive": "p", "negative": negative, **more}


def write(folder, files):
    for path, rows in files.items():
        data.write_jsonl(folder / path, rows if isinstance(rows, list) else [rows])
    return folder


def queries(source, **options):
    return [row["query"] for row in ways.built(source, **options)]


def named(folder, *paths):
    return write(folder, {f"{path}.jsonl": triplet(path) for path in paths})


CARD = (
    "---\nconfigs:\n- {config_name: a, data_files: a/*}\n- {config_name: b, data_files: b/*}\n---\n"
)
DOUBTS = [
    {"cooking.jsonl": triplet(), "web dev.jsonl": triplet()},
    {"a.jsonl": {"question": "q", "context": "c", "answer": "a", "negative": "n"}},
    {"a.jsonl": triplet(), "a.json": triplet()},
    {"a.jsonl": {"query": "q", "positive": "p"}},
    {"a.jsonl": triplet(negative=7)},
    {"a.jsonl": triplet(split="test")},
    {"a.jsonl": triplet(label=[0.5])},
    {"a.jsonl": [{"query": "q", "passage": f"p{n}", "score": n} for n in (0, 1)]},
    {"a.jsonl": {"query": "q", "passage": "p", "label": "entailment"}},
    {"a/x.jsonl": triplet(), "b/y.jsonl": triplet(), "README.md": None},
]


@pytest.mark.parametrize("files", DOUBTS)
def test_every_remedy_works_as_typed(tmp_path, files):
    source = write(tmp_path / "in", files)
    if "README.md" in files:
        (source / "README.md").write_text(CARD)

    def follow(*flags):
        outcome = ways.cli("build", *flags, source=source, out=tmp_path / "x.jsonl", quiet=True)
        word = r"(?:'[^']*'|[\w=]+(?:\.\w+)*)"
        remedies = re.findall(rf"(?:[Aa]dd|or|as in) (--[a-z-]+ (?:'\*' )?{word})", outcome.stderr)
        assert outcome.returncode == 0 or (remedies and len(flags) < 4), outcome.stderr
        for remedy in (each for each in remedies if "NAME" not in each):
            follow(*flags, *shlex.split(remedy))
        return outcome

    assert follow().returncode == 1


@pytest.mark.parametrize(
    ("held_out", "sibling"),
    [
        ("test_data", "train_data"),
        ("dev-v1.1", "train-v1.1"),
        ("split=test/a", "split=train/a"),
        ("partial-test/0000", "partial-train/0000"),
        ("full.validation/a", "full/a"),
        ("nq/Eval2", "nq/Training"),
        ("fiqa_dev", "fiqa"),
    ],
)
def test_held_out_files_stay_out_unless_named_outright(tmp_path, held_out, sibling):
    named(tmp_path, held_out, sibling, "contest")
    assert sorted(queries(tmp_path)) == sorted(["contest", sibling])
    assert sorted(queries(tmp_path, include=["*a*", "contest"])) == sorted(["contest", sibling])
    summary = summarize(tmp_path)
    assert (list(summary.skipped_files), summary.dropped) == (
        [f"{held_out}.jsonl"],
        {"evaluation_split": 1},
    )
    assert (
        queries(tmp_path, include=held_out) == queries(tmp_path / f"{held_out}.jsonl") == [held_out]
    )


@pytest.mark.parametrize(
    ("paths", "sources"),
    [
        (["nq/triplets", "fiqa/triplets"], {"nq": 1, "fiqa": 1}),
        (["all/nq", "all/fiqa"], {"nq": 1, "fiqa": 1}),
        (
            ["nq_0", "nq_1", "sts12", "sts22", "wiki_2020"],
            {"nq": 2, "sts12": 1, "sts22": 1, "wiki_2020": 1},
        ),
        (["nq/chunk-7", "nq/part-00001-5b1e-c000.snappy", "_tmp/a", ".b"], {"nq": 2}),
    ],
)
def test_source_names(tmp_path, paths, sources):
    assert summarize(named(tmp_path, *paths)).sources == sources


def test_sources_within_a_file_count_for_include_caps_and_inspect(tmp_path):
    subsets = ["nq"] * 5 + ["fiqa"] * 3 + [None]
    write(tmp_path, {"all.jsonl": [triplet(f"q{n}", subset=s) for n, s in enumerate(subsets)]})
    assert summarize(tmp_path).sources == {"nq": 5, "fiqa": 3, "all": 1}
    assert summarize(tmp_path, max_per_source=2).sources == {"nq": 2, "fiqa": 2, "all": 1}
    only = summarize(tmp_path, include="fi*")
    assert (only.sources, only.dropped) == ({"fiqa": 3}, {"excluded_source": 6})
    kept = {entry["source"]: entry["kept"] for entry in inspect(tmp_path, exclude="nq").sources}
    assert kept == {"nq": 0, "fiqa": 3, "all": 1}
    with pytest.raises(F2LLMError, match=r"matches nothing.*fiqa, nq"):
        summarize(tmp_path, include="msmarco")


def test_a_source_column_of_addresses_and_a_type_of_questions_go_unused(tmp_path):
    write(tmp_path, {"a.jsonl": [triplet(source=f"url{n}", type="bridge") for n in range(600)]})
    summary = summarize(tmp_path)
    assert (summary.sources, summary.columns["unused"]) == ({"a": 600}, ["source", "type"])


def test_the_summary_and_the_commands_show_every_guess(tmp_path):
    write(tmp_path, {"a.jsonl": triplet(Passage="x"), "stats.json": {"rows": 1}, "a.xlsx": {}})
    (tmp_path / "meta.json").write_text('{\n "rows": 1\n}')
    (tmp_path / "notes.csv").write_text("name,count\na,1,2\n")
    summary = summarize(tmp_path)
    assert summary.columns == {
        "query": ["query"],
        "positives": ["positive"],
        "negatives": ["negative"],
        "unused": ["Passage"],
    }
    assert summary.skipped_files.keys() == {"stats.json", "meta.json", "notes.csv", "a.xlsx"}
    for command in (["inspect"], ["build", "--out", tmp_path.with_suffix(".jsonl")]):
        shown = ways.cli(*command, source=tmp_path).stdout
        assert re.search(r"positives +positive\b.*stats.json +it has no query column", shown, re.S)


@pytest.mark.parametrize("way", [ways.prepared, ways.streamed])
def test_a_load_warns_once_of_what_no_option_dropped(tmp_path, caplog, way):
    def warnings(**options):
        caplog.clear()
        way(tmp_path, **options)
        return [
            r.message
            for r in caplog.records
            if r.name == "f2llm_tevatron" and r.levelno == logging.WARNING
        ]

    write(tmp_path, {"train.jsonl": [triplet(), triplet("r")]})
    assert warnings(size=1) == []
    write(tmp_path, {f"{name}.jsonl": [triplet(), triplet(" ")] for name in ("train", "more")})
    (said,) = warnings()
    assert "unusable query" in said
    (said,) = warnings() if named(tmp_path, "test") else ()
    assert "1 file (test.jsonl)" in said


def test_scores_are_kept_for_all_rows_or_none(tmp_path):
    rows = [triplet(f"q{n}", **({"scores": [0.9, 0.1]} if n < 2 else {})) for n in range(9)]
    source = data.write(tmp_path / "a.parquet", rows)
    assert {len(row["negative_passages"][0]) for row in ways.built(source)} == {3}
    assert summarize(source).columns["incomplete_scores"] == ["scores"]
    needed = summarize(source, nv_threshold=0.5)
    assert (needed.rows_kept, needed.dropped) == (2, {"missing_score": 7})
    rows = ways.built(source, nv_threshold=0.5, scores="drop", schema="sentence-transformers")
    assert rows == [{"query": f"q{n}", "positive": "p", "negative_1": "n"} for n in (0, 1)]


def test_grouping_keeps_all_passages_across_a_sources_files(tmp_path):
    first = [triplet("a", "n1"), triplet("b", "n1"), {**triplet("a", "p"), "positive": "p2"}]
    write(
        tmp_path,
        {"x_0.jsonl": first, "x_1.jsonl": triplet("a", "n2"), "y.jsonl": triplet("a", "n3")},
    )
    assert shapes.texts_of(ways.built(tmp_path, group=True)) == [
        ("a", "p", "p2", ["n1", "n2"]),
        ("b", "p", ["n1"]),
        ("a", "p", ["n3"]),
    ]
    assert summarize(tmp_path, group=True).dropped == {"merged": 2}
    assert shapes.texts_of(ways.built(tmp_path, dedupe=True, exclude="y"))[0] == (
        "a",
        "p",
        ["n1", "n2"],
    )


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ({"a": [1, 2], "b": [3]}, ["1", "2", "3"]),
        ({"a": [1, 2], "b": [1]}, ["a:1", "a:2", "b:1"]),
        ({"a": [1, 1], "b": [1]}, ["a:1:0", "a:1:1", "b:1:2"]),
        ({"a": [1], "b": [None]}, ["a:1", "1"]),
    ],
)
def test_query_ids_are_made_unique(tmp_path, ids, expected):
    source = write(
        tmp_path / "in", {f"{k}.jsonl": [triplet(query_id=n) for n in v] for k, v in ids.items()}
    )
    build(source=source, out=(out := tmp_path / "x.jsonl"))
    assert [row["query_id"] for row in data.read_jsonl(out)] == expected
    assert check(out).problems == {}


def test_flagembeddings_types_and_marks_come_out_again(tmp_path):
    row = {"query": "q", "pos": ["p"], "neg": ["n"]}
    files = {
        "sts.jsonl": [{**row, "type": "symmetric_sts"}, {**row, "type": "normal"}],
        "x-no_in_batch_neg/labels.jsonl": {**row, "type": "only_1neg"},
    }
    build(source=write(tmp_path / "in", files), out=tmp_path / "out", schema="flagembedding")
    paths = (tmp_path / "out").rglob("*.jsonl")
    assert {(p.parent.name, *(r["type"] for r in data.read_jsonl(p))) for p in paths} == {
        ("full", "symmetric_sts"),
        ("full", "normal"),
        ("full-no_in_batch_neg", "only_1neg"),
    }


def test_columns_sets_any_role(tmp_path):
    row = {
        "Frage": "q",
        "set": {"gut": ["p"], "w": [2, 1]},
        "x1": "a",
        "x2": "b",
        "teil": "nq",
        "passage": "no",
    }
    columns = {"query": "Frage", "positives": "set.gut", "negatives": "x?", "source": "teil"}
    write(tmp_path, {"a.jsonl": row})
    (built,) = ways.built(
        tmp_path, columns=columns | {"negatives": ["x2"], "scores": "set.w"}, metadata=True
    )
    assert (built["source"], built["negative_passages"][0]["score"]) == ("nq", 1)
    assert shapes.texts_of(ways.built(tmp_path, columns=columns)) == [("q", "p", ["a", "b"])]
    with pytest.raises(F2LLMError, match="'nope', which no file has"):
        ways.built(tmp_path, columns=columns | {"prompt": "nope"})


def test_data_in_memory_is_read_as_it_appears():
    rows = datasets.Dataset.from_list([triplet(f"q{n}") for n in range(9)])
    assert queries(rows.select([7, 2])) == ["q7", "q2"]
    assert queries(datasets.DatasetDict(test=rows, train=rows.select([1]))) == ["q1"]
    frame = pd.DataFrame([triplet(), triplet("r", 1987)], index=[5, 3])
    assert shapes.texts_of(load_dataset(frame, split="train")) == [
        ("q", "p", ["n"]),
        ("r", "p", ["1987"]),
    ]


def test_check_reads_other_layouts(tmp_path):
    source = data.write(tmp_path / "a.parquet", [triplet(), triplet(" "), triplet(negative="p")])
    assert {problem: found.first_lines for problem, found in check(source).problems.items()} == {
        "empty or missing query": [2],
        "a positive among the negatives": [3],
    }
