"""Options are declared once, and a bad one gets a message that names it."""

import pydoc
from pathlib import Path

import pytest

import f2llm_tevatron
import scripts.keywords
from f2llm_pipeline.recipe import keywords
from f2llm_tevatron import F2LLMError, load_dataset


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("681k", {}, "Unknown config '681k'.*full, 680k"),
        ("full", {"negk": 3}, "Unknown option 'negk'. Did you mean neg_k"),
        ("full", {"neg_k": -1}, "neg_k=-1 is not valid"),
        ("full", {"neg_k": True}, "neg_k=True is not valid"),
        ("680k", {"size": 2.5}, "size=2.5 is not valid"),
        ("680k", {"size": None}, 'size=None.*"all"'),
        ("owl_kd", {"nv_threshold": None}, 'nv_threshold=None.*"off"'),
        ("owl_kd", {"nv_threshold": 95}, "at most 1"),
        ("owl_kd", {}, "nv_threshold=0.99 needs teacher scores"),
        ("full", {"schema": "pylate"}, "pylate.* needs teacher scores"),
        ("full", {"score_scale": 50}, "needs teacher scores"),
        ("full", {"include": ["nq"]}, "include: 'nq' matches nothing.*msmarco"),
        ("full", {"exclude": "z*"}, "exclude: 'z\\*' matches nothing"),
        ("full", {"exclude": "*"}, "has no rows"),
        ("full", {"task_types": {"nq": "clustering"}}, "task_types: 'nq' matches nothing"),
        ("full", {"task_types": {"paq": "sts"}}, "one of retrieval"),
        ("full", {"tasks": []}, "at least one"),
        ("full", {"min_negatives": 25}, "no usable rows.*too few negatives"),
        ("full", {"length_edges": [5]}, 'cannot apply with size="all"'),
        ("680k", {"max_length": 9}, "apply only to length bins"),
        ("lenbalanced", {"length_edges": [9, 9]}, "must rise"),
        ("lenbalanced", {"length_weights": [1, 2]}, "one weight a bin"),
        ("lenbal6633", {"length_weights": [1, "1e999999999"]}, "numbers or fractions"),
        ("lenbalanced", {"max_length": 200}, "No query can reach"),
        ("lenbalanced", {"tokenizer": "./no/such/folder"}, "neither a folder nor a Hub model"),
        ("full", {"schema": "sentence-transformers", "neg_k": "all"}, "fixed width"),
        ("full", {"schema": "flagembedding", "metadata": True}, "metadata cannot apply"),
        ("full", {"schema": "tevatron-ids"}, "only a built folder"),
        ("full", {"shuffle": True, "streaming": True}, "cannot apply to streaming"),
        ("full", {"holdout": 9999}, "leaves nothing to train on"),
        ("full", {"split": "validation"}, "no split 'validation'"),
        ("full", {"revision": "v1"}, "only to a Hub source"),
        ("full", {"data_files": "a.parquet"}, "data_files cannot apply"),
        ("full", {"download_mode": "again"}, "download_mode='again'"),
        ("full", {"decontaminate": "nowhere.txt"}, "decontaminate: nowhere.txt"),
    ],
)
def test_bad_options(f2llm, name, options, message):
    with pytest.raises(F2LLMError, match=message):
        load_dataset(f2llm, name=name, **options)


def test_the_typed_keywords_are_current():
    assert Path(keywords.__file__).read_text() == scripts.keywords.keywords()


@pytest.mark.parametrize("call", ["load_dataset", "summarize", "build", "inspect", "F2LLMTevatron"])
def test_help_shows_every_option_with_its_meaning(call):
    shown = " ".join(pydoc.plain(pydoc.render_doc(getattr(f2llm_tevatron, call))).split())
    for name in keywords.Options.__annotations__:
        assert shown.count(f" {name}: ") >= 2
    assert "How many negatives a row gets. Default: 7." in shown
