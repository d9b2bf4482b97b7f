"""Scoring, and the settings that a teacher runs with."""

import random
import shutil

import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from f2llm_pipeline.teacher import loading
from f2llm_tevatron import F2LLMError, mine, score
from tests import data, ways
from tests.teacher import models


def expected_rows(source, score_pair, tolerance=1e-5):
    for row in data.read_jsonl(source):
        texts = [*dict.fromkeys([row["positive"], *row["negatives"]])]
        scores = [float(score_pair(row["query"], text)) for text in texts]
        yield row["query"], texts, pytest.approx(scores, abs=tolerance)


def cosine(model, query_prompt="", document_prompt=""):
    def score_pair(query, text):
        return model.similarity(*model.encode([query_prompt + query, document_prompt + text]))

    return score_pair


def test_a_bi_encoder_embeds_each_text_once(source, encoder, tmp_path, small_steps, embedded):
    options = {"precision": "float32", "cache_dir": tmp_path}
    summary = score(source, teacher=encoder, out=tmp_path / "out", **options)
    rows = data.read_jsonl(source)
    queries = {row["query"] for row in rows}
    documents = {text for row in rows for text in (row["positive"], *row["negatives"])}
    assert sorted(embedded) == sorted([*queries, *documents])
    assert summary.texts == {"queries": len(queries), "documents": len(documents)}
    model = SentenceTransformer(str(encoder))
    assert models.scored_rows(tmp_path / "out") == [*expected_rows(source, cosine(model))]


def test_a_cross_encoder_by_folder_or_loaded(source, reranker, tmp_path, small_steps):
    for teacher, activation in (
        (reranker, "sigmoid"),
        (CrossEncoder(str(reranker), activation_fn=torch.nn.Identity()), "identity"),
    ):
        summary = score(source, teacher=teacher, out=tmp_path / "out", precision="float32")
        model = CrossEncoder(str(reranker)) if teacher is reranker else teacher
        expected = expected_rows(source, lambda *pair, model=model: model.predict(pair))
        assert models.scored_rows(tmp_path / "out") == [*expected]
        assert summary.settings["activation"] == activation


def test_each_positive_gets_a_row(tmp_path):
    rows = [
        {"query": "w0", "pos": ["w1", "w2"], "neg": ["w3", "", "w1"]},
        {"query": "w4", "pos": ["w5"]},
    ]
    source = data.write_jsonl(tmp_path / "a.jsonl", rows)
    score(source, teacher=models.word_model("dot"), out=tmp_path / "out")
    found = [texts for _, texts, _ in models.scored_rows(tmp_path / "out")]
    assert found == [["w1", "w3"], ["w2", "w3"], ["w5"]]


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize("stored", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("kind", [SentenceTransformer, CrossEncoder])
def test_16_bits_keep_scores_close_and_distinct(
    source, tmp_path, monkeypatch, kind, stored, is_loaded
):
    def run(teacher, precision):
        out = tmp_path / "out"
        summary = score(source, teacher=teacher, out=out, precision=precision, cache_dir=tmp_path)
        scores = [each for *_, own in models.scored_rows(out) for each in own]
        return summary.settings["precision"], scores

    monkeypatch.setattr(loading, "has_bfloat16", lambda device: True)
    folder = models.save_bert(tmp_path / "a", kind is CrossEncoder, dtype=getattr(torch, stored))
    precision, scores = run(kind(str(folder)) if is_loaded else folder, "auto")
    assert precision == ("float16" if is_loaded and stored == "float16" else "bfloat16")
    _, expected = run(folder, "float32")
    assert scores == pytest.approx(expected, abs=0.02)
    assert len(set(scores)) > 0.95 * len(set(expected))


def test_a_model_stored_in_16_bits_draws_no_advice_about_them(source, tmp_path):
    teacher = models.save_bert(tmp_path / "a", dtype=torch.bfloat16)
    outcome = ways.process("score", source, teacher=teacher, out=tmp_path / "out", quiet=True)
    assert outcome.returncode == 0
    assert "model_kwargs" not in outcome.stderr


def test_prompts_are_the_models_own_or_given_or_known(source, encoder, tmp_path):
    model, out = SentenceTransformer(str(encoder)), tmp_path / "out"
    prompted = SentenceTransformer(str(encoder), prompts={"query": "w1 ", "passage": "w2 "})
    for teacher, given, prompts in (
        (prompted, {}, ("w1 ", "w2 ")),
        (prompted, {"query_prompt": "", "document_prompt": "w3 "}, ("", "w3 ")),
        (shutil.copytree(encoder, tmp_path / "e5-small-v2"), {}, ("query: ", "passage: ")),
    ):
        settings = score(source, teacher=teacher, out=out, precision="float32", **given).settings
        assert (settings["query_prompt"], settings["document_prompt"]) == prompts
        assert models.scored_rows(out) == [*expected_rows(source, cosine(model, *prompts))]


def test_stripping_changes_only_what_the_teacher_sees(encoder, tmp_path, embedded):
    source = data.write_jsonl(tmp_path / "a.jsonl", [data.f2llm_row(data.SEARCH + "w1", "w2")])
    score(source, teacher=encoder, out=tmp_path / "out", instruction="strip")
    assert sorted(embedded) == ["w1", "w2", "wrong"]
    assert models.scored_rows(tmp_path / "out")[0][0] == data.SEARCH + "w1"


def test_truncation_is_counted_and_a_loaded_model_is_left_as_it_was(source, encoder, tmp_path):
    model = SentenceTransformer(str(encoder)).train()
    summary = score(source, teacher=model, out=tmp_path / "out", max_length=6, precision="float32")
    assert (model.max_seq_length, model.training) == (32, True)
    assert torch.backends.cuda.cudnn_sdp_enabled()
    queries = {row["query"] for row in data.read_jsonl(source)}
    assert summary.truncated["queries"] == sum(len(query.split()) > 4 for query in queries) > 0
    model.max_seq_length = 6
    assert models.scored_rows(tmp_path / "out") == [*expected_rows(source, cosine(model))]


def test_a_lack_of_memory_shrinks_the_batch(source, encoder, tmp_path, monkeypatch, embedded):
    encode, most = SentenceTransformer.encode, 0

    def cramped(self, inputs, **settings):
        if len(inputs) > most:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return encode(self, inputs, **settings)

    monkeypatch.setattr(SentenceTransformer, "encode", cramped)
    with pytest.raises(F2LLMError, match="Lower --max-length"):
        score(source, teacher=encoder, out=tmp_path / "out", cache_dir=tmp_path)
    most = 5
    summary = score(
        source, teacher=encoder, out=tmp_path / "out", cache_dir=tmp_path, precision="float32"
    )
    assert len(embedded) == sum(summary.texts.values())
    model = SentenceTransformer(str(encoder))
    assert models.scored_rows(tmp_path / "out") == [*expected_rows(source, cosine(model))]


def test_what_was_mined_can_be_scored_again(source, encoder, reranker, tmp_path):
    mine(source, teacher=encoder, out=tmp_path / "mined", depth=4)
    score(tmp_path / "mined", teacher=reranker, out=tmp_path / "scored")
    before, after = (
        ways.built(tmp_path / name, scores="drop", metadata=True) for name in ("mined", "scored")
    )
    assert before == after


def test_refusals_name_their_remedy(source, encoder, reranker, tmp_path):
    (damaged := shutil.copytree(encoder, tmp_path / "damaged") / "model.safetensors").write_text(
        "x"
    )
    (loop := tmp_path / "loop").symlink_to("loop")
    out = tmp_path / "out"
    for options, message in (
        ({"teacher": reranker}, "cross-encoder.*run `score`"),
        ({"teacher": "cross-encoder/ms-marco-MiniLM-L6-v2"}, "cross-encoder.*run `score`"),
        ({"teacher": "./no/such/folder"}, "neither a folder nor a Hub model"),
        ({"teacher": loop / "model"}, "Too many levels of symbolic links"),
        ({"teacher": source.parent}, "holds no model"),
        ({"teacher": damaged.parent}, "does not load"),
        ({"teacher": random.Random()}, "cannot be the teacher"),
        ({"teacher": models.word_model("dot"), "devices": "cpu"}, "save it and give its folder"),
        ({"devices": "cuda:99"}, "no device 'cuda:99'"),
        ({"devices": "gpu"}, "no device 'gpu'"),
        ({"max_length": 33}, "32 tokens at most"),
        ({"dept": 3}, "Did you mean depth"),
        ({"name": "680k"}, "holds no config 680k"),
        ({"corpus": [""]}, "Every document of the corpus is empty"),
        ({"out": source.parent / "x", "source": source.parent}, "within the source"),
        ({"out": tmp_path / "x.jsonl"}, "Give a folder"),
    ):
        with pytest.raises(F2LLMError, match=message):
            mine(**{"source": source, "teacher": encoder, "out": out, **options})
        assert not out.exists()
