"""The commands that `build` prints, through each trainer's own arguments, dataset and collator."""

import shlex
from types import SimpleNamespace

import pytest
import torch
from sentence_transformers import CrossEncoder
from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator
from transformers import AutoTokenizer, HfArgumentParser

from f2llm_tevatron import build, load_dataset, retrieval_set
from tests import data, reference, ways
from tests.teacher import models

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LONG = " ".join(["river"] * 400)


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL)


def write_source(folder, instruction="", files=("msmarco",), scored=False):
    for name in files:
        rows = [
            {"query": f"{instruction}{name} {LONG}", "passage": f"right {LONG}"}
            | {f"negative_{k}": f"wrong {n} {k}" for k in (1, 2, 3)}
            for n in range(16)
        ]
        if scored:
            rows = [
                row | {"positive": row.pop("passage"), "scores": [0.9, 0.8, 0.7, 0.6]}
                for row in rows
            ]
        data.write(folder / f"{name}.parquet", rows)
    return folder


def printed(tmp_path, out="my data", source=None, **options):
    source = write_source(tmp_path / "source", **(source or {}))
    outcome = ways.cli("build", "full", source=source, out=tmp_path / out, neg_k=3, **options)
    return outcome.stdout.split("your encoder:\n")[1]


def parsed(command, classes, tmp_path, *extra):
    words = shlex.split(command.replace("\\\n", "").replace("$MODEL", MODEL), comments=True)
    local = ["--output_dir", str(tmp_path / "model"), "--use_cpu", "True", *extra]
    return words[2], *HfArgumentParser(classes).parse_args_into_dataclasses(words[3:] + local)


def text_of(tokenizer, ids):
    return tokenizer.decode(ids, skip_special_tokens=True)


def flagembedding_batches(command, tmp_path, tokenizer, *extra):
    from FlagEmbedding.abc.finetune.embedder import AbsEmbedderRunner
    from FlagEmbedding.finetune.embedder.encoder_only import base

    parts = ("Model", "Data", "Training")
    classes = [getattr(base, f"EncoderOnlyEmbedder{part}Arguments") for part in parts]
    _, _, data_args, training_args = parsed(command, classes, tmp_path, *extra)
    assert (training_args.temperature, training_args.sentence_pooling_method) == (0.02, "mean")
    runner = SimpleNamespace(data_args=data_args, training_args=training_args, tokenizer=tokenizer)
    rows = AbsEmbedderRunner.load_train_dataset(runner)
    collator = AbsEmbedderRunner.load_data_collator(runner)
    return [collator([rows[n]]) for n in range(len(rows))]


@pytest.mark.parametrize("instruction", ["", "Instruct: Do it.\nQuery: "])
@pytest.mark.parametrize("flag", [[], ["--query_instruction_for_retrieval", "mine: "]])
def test_flagembedding_heeds_marks_prompts_and_lengths(tmp_path, tokenizer, instruction, flag):
    source = {"files": ("msmarco", "imdb", "banking77"), "instruction": instruction}
    command = printed(tmp_path, source=source, schema="flagembedding")
    start = "instruct : do it. query : " if instruction else "mine : " * bool(flag)
    seen = set()
    for batch in flagembedding_batches(command, tmp_path, tokenizer, *flag):
        for ids in batch["queries"]["input_ids"]:
            name = text_of(tokenizer, ids).removeprefix(start).removesuffix(" " + LONG)
            assert text_of(tokenizer, ids) == f"{start}{name} {LONG}"
            seen.add((name, batch["no_in_batch_neg_flag"]))
    assert seen == {("msmarco", False), ("imdb", True), ("banking77", True)}


@pytest.mark.parametrize("out", ["data", "x.jsonl"])
def test_flagembedding_distils_from_scaled_scores(tmp_path, tokenizer, out):
    command = printed(tmp_path, out, {"scored": True}, schema="flagembedding", score_scale=50)
    batch = flagembedding_batches(command, tmp_path, tokenizer)[0]
    assert text_of(tokenizer, batch["queries"]["input_ids"][0]) == f"msmarco {LONG}"
    assert text_of(tokenizer, batch["passages"]["input_ids"][0]) == f"right {LONG}"
    positive, *negatives = batch["teacher_scores"]
    assert (positive, sorted(negatives)) == (45, [30, 35, 40])


@pytest.mark.parametrize(
    ("out", "source", "options", "batch_size"),
    [
        ("my data", {}, {}, 8),
        ("x.jsonl", {}, {}, 8),
        ("ids", {"scored": True}, {"schema": "tevatron-ids"}, 8),
        ("labels", {"files": ["imdb"]}, {}, 1),
        ("scores", {"scored": True}, {}, 8),
    ],
)
def test_tevatron_gets_whole_texts(tmp_path, tokenizer, out, source, options, batch_size):
    pytest.importorskip("tevatron.retriever", reason="this Tevatron is on GitHub, not on PyPI")
    from tevatron.retriever import arguments, collator, dataset

    classes = arguments.ModelArguments, arguments.DataArguments, arguments.TevatronTrainingArguments
    module, model, data_args, training = parsed(
        printed(tmp_path, out, source, **options), classes, tmp_path
    )
    distils = out == "scores"
    assert module == "tevatron.retriever.driver.train" + "_distil" * distils
    assert (training.distil_temperature if distils else model.temperature) == 0.02
    assert (model.normalize, training.per_device_train_batch_size) == (True, batch_size)

    trainer = SimpleNamespace(state=SimpleNamespace(epoch=0), args=training)
    rows = (dataset.DistilTrainDataset if distils else dataset.TrainDataset)(data_args, trainer)
    collate = collator.DistilTrainCollator if distils else collator.TrainCollator
    queries, passages, *scores = collate(data_args=data_args, tokenizer=tokenizer)([rows[0]])
    assert text_of(tokenizer, queries["input_ids"][0]).endswith(LONG)
    texts = [text_of(tokenizer, ids) for ids in passages["input_ids"]]
    assert sorted(texts) == [f"right {LONG}", "wrong 0 1", "wrong 0 2", "wrong 0 3"]
    assert [float(each[0, 0]) for each in scores] == [pytest.approx(0.9, abs=0.01)] * distils


def python_trainer(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"MODEL": MODEL}
    exec(code.removesuffix("trainer.train()\n"), names)
    trainer = names["trainer"]
    batch = trainer.data_collator([trainer.train_dataset[n] for n in range(2)])
    assert trainer.compute_loss(trainer.model, batch).isfinite()
    return trainer, batch


@pytest.mark.parametrize(
    ("out", "source", "loss", "batch_size"),
    [
        ("it's data", {}, "MultipleNegativesRankingLoss", 8),
        ("x.jsonl", {"files": ["imdb"]}, "MultipleNegativesRankingLoss", 1),
        ("scores", {"scored": True}, "DistillKLDivLoss", 8),
    ],
)
def test_sentence_transformers_gets_whole_texts(
    tmp_path, monkeypatch, tokenizer, out, source, loss, batch_size
):
    code = printed(tmp_path, out, source, schema="sentence-transformers")
    trainer, batch = python_trainer(code, tmp_path, monkeypatch)
    assert (type(trainer.loss).__name__, trainer.args.train_batch_size) == (loss, batch_size)
    assert text_of(tokenizer, batch["query_input_ids"][0]).endswith(LONG)
    assert text_of(tokenizer, batch["positive_input_ids"][0]) == f"right {LONG}"
    if out == "scores":
        assert batch["label"][0].tolist() == pytest.approx([0.9, 0.8, 0.7, 0.6])
        assert trainer.loss.temperature == 0.02


def test_pylate_gets_whole_texts(tmp_path, monkeypatch, tokenizer):
    pytest.importorskip("pylate", reason="PyLate needs an older sentence-transformers")
    code = printed(tmp_path, source={"scored": True}, schema="pylate")
    _, batch = python_trainer(code, tmp_path, monkeypatch)
    for column in ("query", "documents"):
        assert text_of(tokenizer, batch[f"{column}_input_ids"][0]).endswith(LONG)
    assert batch["label"][0].tolist() == pytest.approx([0.9, 0.8, 0.7, 0.6])


def run_printed(command, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(command, scope := {"MODEL": str(model)})
    return scope


def test_by_source_trains_with_a_loss_for_each_kind_of_source(f2llm, tmp_path, monkeypatch):
    options = {"schema": "sentence-transformers", "by_source": True, "size": 60, "holdout": 5}
    command = build(source=f2llm, out=tmp_path / "x", neg_k=2, **options).training_command("full")
    scope = run_printed(
        command, models.save_bert(tmp_path / "m", length=512), tmp_path, monkeypatch
    )
    kinds = {name: type(loss).__name__ for name, loss in scope["loss"].items()}
    assert (kinds["paq"], kinds["imdb"]) == ("MultipleNegativesRankingLoss", "OwnNegatives")
    assert "validation" not in kinds
    assert scope["trainer"].state.global_step >= 3 * len(kinds)

    # A batch's loss is the mean of the losses that its rows have alone.
    batch = list(torch.randn(3, 4, 8, generator=torch.manual_seed(0)))
    in_batch, own = (scope["loss"][name].compute_loss_from_embeddings for name in ("paq", "imdb"))
    alone = [in_batch([column[n : n + 1] for column in batch], None) for n in range(4)]
    assert float(own(batch, None)) == pytest.approx(float(sum(alone)) / 4, rel=1e-4)


@pytest.mark.parametrize("schema", ["labeled-pair", "labeled-list"])
def test_a_reranker_learns_from_both_schemas(tmp_path, monkeypatch, schema):
    rows = [data.f2llm_row(f"w{n % 9}", "w9", ["w10", "w11"]) for n in range(64)]
    source, out = data.write(tmp_path / "rows.parquet", rows), tmp_path / "x"
    command = build(source=source, out=out, schema=schema).training_command("full")
    folder = models.save_bert(tmp_path / "m", reranker=True)

    def margin(model):
        return model.predict(("w0", "w9")) - model.predict([("w0", "w10"), ("w0", "w11")]).mean()

    assert margin(run_printed(command, folder, tmp_path, monkeypatch)["model"]) > margin(
        CrossEncoder(str(folder))
    )


def test_beir_loads_its_folder(f2llm, tmp_path, monkeypatch):
    command = build(source=f2llm, out=tmp_path / "x", schema="beir").training_command("full")
    found = run_printed(command, "", tmp_path, monkeypatch)
    for row in reference.rows(f2llm, "full"):
        assert found["queries"].pop(row["query_id"]) == row["query"]
        judged = {found["corpus"][d]["text"]: s for d, s in found["qrels"][row["query_id"]].items()}
        sides = ((1, row["positive_passages"]), (0, row["negative_passages"]))
        assert judged == {passage["text"]: score for score, side in sides for passage in side}
    assert not found["queries"]


def test_the_evaluator_runs_on_a_validation_split(tmp_path):
    rows = [data.f2llm_row(word, f"{word} {word}", ["? ?"]) for word in models.WORDS]
    held_out = load_dataset(data.write(tmp_path / "a.parquet", rows), split="validation", holdout=8)
    evaluator = InformationRetrievalEvaluator(**retrieval_set(held_out))
    assert evaluator(models.word_model("cosine"))["cosine_ndcg@10"] == 1
