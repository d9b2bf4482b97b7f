import random
import unicodedata
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from f2llm_pipeline.base.hashing import derive, row_keys
from f2llm_pipeline.plan.lengths import find_tokenizer
from f2llm_tevatron import F2LLMError, summarize
from tests import data, reference, ways


def ids(rows):
    return {row["query_id"] for row in rows}


def test_the_documented_test_vector():
    key = row_keys("sample", 42, "msmarco.parquet", np.array([0]))
    assert [*key, *derive(key, np.array([1]))] == [0xA993E6FA5065D4CD, 0xB83919E1B821C88D]


def query_of(tokens):
    query = "a" + " a" * (tokens - 3)
    assert reference.token_count(query) == min(tokens, 512)
    return query


@pytest.mark.parametrize(
    ("name", "supply"),
    [
        (
            "lenbalanced",
            "<100 tokens: 1 for.*100-299 tokens: 2 for.*>=300 tokens: 4 for.*fits is 3",
        ),
        ("lenbal6633", "<100 tokens: 1 for a quota of 453,334; >=100 tokens: 6 for.*fits is 1\\."),
    ],
)
def test_bin_edges_and_the_supply_error(tmp_path, name, supply):
    lengths = (99, 100, 299, 300, 301, 512, 900)
    data.write(tmp_path / "in" / "paq.parquet", [data.f2llm_row(query_of(n)) for n in lengths])
    outcome = ways.cli("build", name, source=tmp_path / "in", out=tmp_path / "out")
    assert outcome.returncode == 1
    assert not (tmp_path / "out").exists()
    with pytest.raises(F2LLMError, match=supply):
        ways.streamed(tmp_path / "in", name)


def test_the_largest_size_fits_and_the_next_does_not(f2llm):
    with pytest.raises(F2LLMError) as refusal:
        ways.built(f2llm, "lenbal6633")
    largest = int(str(refusal.value).split("fits is ")[1].split(".")[0])
    assert len(ways.built(f2llm, "lenbal6633", size=largest)) >= largest
    with pytest.raises(F2LLMError):
        ways.built(f2llm, "lenbal6633", size=largest + 1)


def test_quotas_use_exact_arithmetic(f2llm):
    summary = summarize(f2llm, "lenbalanced", size=30, length_weights=[0.1, 0.2, 0.7])
    assert list(summary.bins.values()) == [3, 6, 21]


@pytest.mark.parametrize("name", ["680k", "lenbalanced"])
def test_a_smaller_size_is_a_subset_of_a_larger(f2llm, name):
    small, medium, large = (ids(ways.built(f2llm, name, size=size)) for size in (3, 30, 90))
    assert small < medium < large


def chi_squared(counts, cells):
    expected = counts.total() / len(cells)
    return sum((counts[cell] - expected) ** 2 / expected for cell in cells)


def test_rows_and_negatives_are_equally_likely(tmp_path):
    negatives = [str(n) for n in range(24)]
    for name, rows in (("a", 10), ("b", 30)):
        data.write(tmp_path / f"{name}.parquet", [data.f2llm_row("q", "p", negatives)] * rows)
    rows = [row for seed in range(150) for row in ways.built(tmp_path, "680k", size=10, seed=seed)]
    taken = Counter(passage["text"] for row in rows for passage in row["negative_passages"])
    # The 0.999 quantiles for 39 and 23 degrees of freedom.
    assert chi_squared(Counter(int(row["query_id"]) for row in rows), range(40)) < 72.1
    assert chi_squared(taken, negatives) < 49.7


def test_another_tokenizer_by_name(f2llm):
    options = {"size": 30, "tokenizer": "sentence-transformers/all-MiniLM-L6-v2"}
    expected = reference.rows(f2llm, "lenbalanced_680k", **options)
    assert ways.built(f2llm, "lenbalanced", **options) == expected


def test_token_counts_agree_with_transformers_query_by_query():
    rng = random.Random(0)
    points = (*range(0xD800), *range(0xE000, 0x12000), *range(0x1E000, 0x1FB00))
    characters = [chr(point) for point in points]
    marks = [each for each in characters if unicodedata.combining(each)]
    tricky = [*"a1 .'\t\n\r\x0b\x1c\x85\xa0\u2028\u3000", "'ll", "'s", " " * 25, "e\u0301", "🙂"]
    tricky += ["[MASK]", "[CLS]", "[unused3]", "<|endoftext|>", "|||IP_ADDRESS|||"]
    queries = [f"a{each}'s {each}{each}1" for each in characters]
    for alphabet in (tricky, [*marks, *"aeo " * 100]):
        queries += ["".join(rng.choices(alphabet, k=rng.randint(0, 12))) for _ in range(10_000)]
    name = reference.DEFAULTS["tokenizer"]
    counted = find_tokenizer(name, None).count(pa.array(queries, pa.large_string()), 512).tolist()
    expected = map(len, reference.load_tokenizer(name)(queries)["input_ids"])
    assert [q for q, a, b in zip(queries, counted, expected, strict=True) if a != b] == []


@pytest.mark.parametrize("options", [{"neg_k": 0, "min_negatives": 0}, {"min_negatives": 0}])
@pytest.mark.parametrize("negatives", ["random", "top"])
def test_a_sample_of_rows_that_need_no_negatives(f2llm, options, negatives):
    options = {"size": 40, "holdout": 5, "negatives": negatives, **options}
    assert ways.prepared(f2llm, "680k", **options) == reference.rows(f2llm, "680k", **options)
