import random

import pytest
from sentence_transformers import SentenceTransformer

from f2llm_pipeline.teacher import numbering, outputs, similarity, tables
from tests import data
from tests.teacher import models


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return models.save_bert(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def reranker(tmp_path_factory):
    return models.save_bert(tmp_path_factory.mktemp("reranker"), reranker=True)


@pytest.fixture
def source(tmp_path):
    return data.write_jsonl(tmp_path / "in" / "nq.jsonl", models.tuples(random.Random(0), 40))


@pytest.fixture
def small_steps(monkeypatch):
    """So that a few rows cross every kind of boundary."""
    monkeypatch.setattr(outputs, "CHUNK_TEXTS", 16)
    monkeypatch.setattr(numbering, "_KEYS_A_PASS", 32)
    monkeypatch.setattr(similarity.OnNumPy, "rows_at_once", 7)
    monkeypatch.setattr(tables, "_PASSAGES_A_TASK", 20 * 128)
    monkeypatch.setattr(tables, "ROWS_A_TASK", 20)


@pytest.fixture
def embedded(monkeypatch):
    """Every text that a model embeds."""
    texts, encode = [], SentenceTransformer.encode

    def noting(self, inputs, **settings):
        vectors = encode(self, inputs, **settings)
        texts.extend(inputs)
        return vectors

    monkeypatch.setattr(SentenceTransformer, "encode", noting)
    return texts
