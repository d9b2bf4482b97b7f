"""Mining, against a search that scores every pair and sorts."""

import random

import pyarrow.parquet as pq
import pytest
import torch

from f2llm_pipeline.teacher import rows as teacher_rows
from f2llm_pipeline.teacher.similarity import OnTorch
from f2llm_tevatron import F2LLMError, check, mine
from tests import data, reference, ways
from tests.teacher import models


def brute_force(model, rows, corpus, depth, nv_threshold, skip_top, max_score, max_positive_rank):
    for row in rows:
        query = row["query"]
        barred = {query} | {text for r in rows if r["query"] == query for text in r["positives"]}
        texts = [*dict.fromkeys(corpus + row["positives"])]
        scores = model.similarity(model.encode([query]), model.encode(texts))[0].tolist()
        score_of = dict(zip(texts, scores, strict=True))
        others = [text for text in dict.fromkeys(corpus) if text not in barred]
        ranking = sorted(others, key=lambda text: -score_of[text])
        for positive in row["positives"]:
            own = score_of[positive]
            rank = 1 + sum(score_of[text] > own for text in ranking)
            passing = [
                text
                for text in ranking[skip_top:]
                if reference.passes(score_of[text], own, nv_threshold)
                and (max_score == "off" or score_of[text] <= max_score)
            ]
            if max_positive_rank == "off" or rank <= max_positive_rank:
                kept = [positive, *passing[:depth]]
                yield query, kept, pytest.approx([score_of[text] for text in kept], abs=1e-5)


@pytest.mark.parametrize("seed", range(60))
def test_the_right_negatives_under_every_bound(tmp_path, small_steps, monkeypatch, seed):
    rng = random.Random(seed)
    similarity = ("dot", "dot", "cosine", "manhattan", "euclidean")[seed % 5]
    if seed % 2:  # the arithmetic that a GPU runs
        monkeypatch.setattr(teacher_rows, "arithmetic", OnTorch)
    rows = [
        {
            "query": models.phrase(rng, 2),
            "positives": [*{models.phrase(rng): 0 for _ in range(rng.choice((1, 1, 3)))}],
            "negatives": [models.phrase(rng) for _ in range(rng.randint(0, 3))],
        }
        for _ in range(rng.choice((3, 50)))
    ]
    corpus = rng.choice((None, [models.phrase(rng) for _ in range(rng.choice((4, 150)))]))
    bounds = {
        "depth": rng.choice((1, 5, 40)),
        "nv_threshold": rng.choice(("off", 0.5, 0.95, 1.0 if similarity == "dot" else 0.99)),
        "skip_top": rng.choice((0, 0, 2, 30)),
        "max_score": rng.choice(("off", "off", 0.5 if similarity == "cosine" else -24.0, 0.0)),
        "max_positive_rank": rng.choice(("off", "off", 20)),
    }
    model, source = (
        models.word_model(similarity, seed),
        data.write_jsonl(tmp_path / "a.jsonl", rows),
    )
    if seed % 2 and torch.cuda.is_available():
        model.cuda()
    out = tmp_path / "out"
    summary = mine(source, teacher=model, out=out, corpus=corpus, precision="float32", **bounds)

    passages = [text for row in rows for text in row["positives"] + row["negatives"]]
    expected = list(brute_force(model, rows, corpus or passages, **bounds))
    assert models.scored_rows(out) == expected
    assert summary.rows_read == sum(len(row["positives"]) for row in rows)
    assert summary.rows_kept == len(expected)
    assert summary.short_rows == sum(len(texts) <= bounds["depth"] for _, texts, _ in expected)


def test_a_build_keeps_every_negative_that_was_mined(source, encoder, tmp_path):
    mine(source, teacher=encoder, out=tmp_path / "out", depth=5, nv_threshold=0.99)
    rows = ways.built(tmp_path / "out", "owl_kd", min_negatives=0)
    passages = [row["positive_passages"] + row["negative_passages"] for row in rows]
    assert [
        (row["query"], [p["text"] for p in own], [p["score"] for p in own])
        for row, own in zip(rows, passages, strict=True)
    ] == models.scored_rows(tmp_path / "out")


def passage(docid, text, title=""):
    return {"docid": docid, "title": title, "text": text}


def test_a_positive_or_the_query_is_no_negative_in_any_guise(tmp_path):
    rows = [
        {"query": "Instruct: a\nQuery: w0", "positive_passages": [passage("a", "w1", "w9")]},
        {"query": "w0", "positive_passages": [passage("b", "w2")]},
        {"query": "w0", "positive_passages": [passage("c", "w3")], "split": "test"},
    ]
    guises = [("w1", ""), ("w1", "w8"), ("w9 w1", ""), ("w2", ""), ("w3", ""), ("w0", "w7")]
    corpus = [passage(str(n), *each) for n, each in enumerate([*guises, ("w4", ""), ("w4", "")])]
    mine(
        data.write_jsonl(tmp_path / "rows.jsonl", rows),
        corpus=data.write_jsonl(tmp_path / "corpus.jsonl", corpus),
        teacher=models.word_model("dot"),
        out=tmp_path / "out",
        nv_threshold="off",
    )
    ids = pq.read_table(tmp_path / "out" / "scores")["document_ids"].to_pylist()
    assert ids == [["a", "6"], ["b", "6"]]


def test_ids_titles_sources_and_tasks_pass_through_and_held_out_passages_do_not(tmp_path):
    def row(key, text, **labels):
        return {"query_id": key, "query": key, "positive_passages": [passage(*text)], **labels}

    rows = [
        row("w0", ("d1", "w1", "w5"), source="nq", task_type="retrieval"),
        row("w2", ("d2", "w3"), source="news", task_type="clustering"),
        row("w4", ("d2", "w6"), source="news", task_type="clustering"),
        row("w7", ("d3", "w8"), source="nq", task_type="retrieval", split="test"),
    ]
    source, out = data.write_jsonl(tmp_path / "a.jsonl", rows), tmp_path / "out"
    summary = mine(source, teacher=models.word_model("dot"), out=out, nv_threshold="off")
    assert (summary.dropped, summary.renamed_ids) == ({"evaluation_split": 1}, 1)
    found = ways.streamed(out, metadata=True, scores="drop")
    assert [(r["query_id"], r["source"], r["task_type"]) for r in found] == [
        (r["query_id"], r["source"], r["task_type"]) for r in rows[:3]
    ]
    assert found[0]["positive_passages"] == [passage("d1", "w1", "w5")]
    assert {p["docid"]: p["text"] for p in found[0]["negative_passages"]} == {
        "d2": "w3",
        "d2:2": "w6",
    }


def test_the_corpus_of_a_beir_folder_is_searched_whole(tmp_path):
    folder, out = tmp_path / "beir", tmp_path / "out"
    data.write_jsonl(folder / "corpus.jsonl", [{"_id": f"d{n}", "text": f"w{n}"} for n in range(4)])
    data.write_jsonl(folder / "queries.jsonl", [{"_id": "q", "text": "w9"}])
    (folder / "qrels").mkdir()
    (folder / "qrels" / "train.tsv").write_text("query-id\tcorpus-id\tscore\nq\td0\t1\nq\td1\t1\n")
    for corpus in (None, folder):
        mine(folder, corpus=corpus, teacher=models.word_model("dot"), out=out, nv_threshold="off")
        rows = ways.built(out)
        assert [row["positive_passages"][0]["docid"] for row in rows] == ["d0", "d1"]
        assert [{p["docid"] for p in row["negative_passages"]} for row in rows] == [
            {"d2", "d3"}
        ] * 2
    assert not check(data.write_jsonl(tmp_path / "rows.jsonl", rows), progress=False).problems


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("c.txt", "\ufeffw1 w2\r\n\r\nw3\r\n", None),
        ("collection.tsv", "0\tw1 w2\n1\tw3\n", None),
        ("c.csv", "ID;Body\n7;w1 w2\n8;w3\n", None),
        ("c.csv", "url,Body\nhere,w1 w2\nthere,w3\n", "Body"),
        ("c.jsonl", '{"contents": "w1 w2"}\n{"contents": "w3"}\n{"contents": null}\n', None),
    ],
)
def test_forms_of_a_corpus(tmp_path, name, content, column):
    (corpus := tmp_path / name).write_bytes(content.encode())
    source = data.write_jsonl(tmp_path / "a.jsonl", [{"query": "w0", "positive": "w5"}])
    options = {"teacher": models.word_model("dot"), "out": tmp_path / "out", "corpus": corpus}
    if column:
        with pytest.raises(F2LLMError, match="--corpus-column url or --corpus-column body"):
            mine(source, **options)
    mine(source, corpus_column=column, nv_threshold="off", **options)
    assert sorted(models.scored_rows(tmp_path / "out")[0][1]) == ["w1 w2", "w3", "w5"]
