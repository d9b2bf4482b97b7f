"""Tiny teachers, and a plain reading of the tables that they lead to."""

import pyarrow.parquet as pq
import pytest
import tokenizers
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding

WORDS = [f"w{number}" for number in range(12)]


def word_model(similarity, seed=0):
    """The mean of word vectors. Whole numbers make all but cosines exact, and ties common."""
    vocabulary = {word: number for number, word in enumerate(["?", *WORDS])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    weights = torch.randn(len(vocabulary), 4, generator=torch.manual_seed(seed))
    weights = weights if similarity == "cosine" else 12 * weights.round()
    modules = [StaticEmbedding(tokenizer, weights)]
    return SentenceTransformer(modules=modules, similarity_fn_name=similarity, device="cpu")


def save_bert(folder, reranker=False, seed=0, length=32, width=16, dtype=torch.float32):
    torch.manual_seed(seed)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {"hidden_size": 16, "intermediate_size": width, "max_position_embeddings": length}
    config = transformers.BertConfig(
        vocab_size=len(tokens), num_hidden_layers=1, num_attention_heads=2, num_labels=1, **sizes
    )
    config.initializer_range = 0.3
    kind = transformers.BertForSequenceClassification if reranker else transformers.BertModel
    kind(config).to(dtype).save_pretrained(folder)
    transformers.BertTokenizer({token: n for n, token in enumerate(tokens)}).save_pretrained(folder)
    return folder


def phrase(rng, most_words=3):
    return " ".join(sorted(rng.sample(WORDS, rng.randint(1, most_words))))


def tuples(rng, count, most_words=8):
    return [
        {
            "query": phrase(rng, most_words),
            "positive": phrase(rng, most_words),
            "negatives": [phrase(rng, most_words) for _ in range(3)],
        }
        for _ in range(count)
    ]


def scored_rows(folder):
    """Each row's query, the texts of its passages, and their scores."""
    queries, documents, rows = (
        pq.read_table(folder / table).to_pylist() for table in ("queries", "documents", "scores")
    )
    query_of = {each["query_id"]: each["query"] for each in queries}
    text_of = {e["document_id"]: f"{e['title']} {e['document']}".strip() for e in documents}
    assert (len(query_of), len(text_of)) == (len(queries), len(documents))
    return [
        (query_of[row["query_id"]], [text_of[each] for each in row["document_ids"]], row["scores"])
        for row in rows
    ]


def same_rows(folder, other):
    expected = [(q, texts, pytest.approx(s, abs=1e-5)) for q, texts, s in scored_rows(other)]
    return scored_rows(folder) == expected
