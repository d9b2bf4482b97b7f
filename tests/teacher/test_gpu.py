"""What only a real GPU can show. The other tests use one too, if there is one."""

import random

import pytest
import torch

from f2llm_tevatron import mine, score
from tests import data
from tests.teacher import models

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_a_gpu_is_the_default_and_gives_the_rows_of_a_cpu(source, encoder, tmp_path, small_steps):
    def run(name, **options):
        folder = tmp_path / name
        options |= {"teacher": encoder, "depth": 4, "cache_dir": folder}
        return mine(source, out=folder / "out", **options).settings["precision"], folder / "out"

    _, expected = run("cpu", devices="cpu", precision="float32")
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    assert models.same_rows(run("default", precision="float32")[1], expected)
    assert torch.cuda.max_memory_allocated() > held
    assert models.same_rows(
        run("two", devices=["cuda:0", "cuda:0"], precision="float32")[1], expected
    )
    has_bfloat16 = torch.cuda.get_device_capability() >= (8, 0)
    assert run("auto")[0] == ("bfloat16" if has_bfloat16 else "float32")


def test_a_full_gpu_gives_the_same_scores(tmp_path, caplog):
    source = data.write_jsonl(tmp_path / "a.jsonl", models.tuples(random.Random(0), 2000, 12))
    teacher = models.save_bert(tmp_path / "teacher", width=16_384)
    options = {"teacher": teacher, "precision": "float32"}
    score(source, out=tmp_path / "roomy", cache_dir=tmp_path / "first", **options)
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + (300 << 20)
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        score(source, out=tmp_path / "full", cache_dir=tmp_path / "second", **options)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "batches shrink" in caplog.text
    assert models.same_rows(tmp_path / "full", tmp_path / "roomy")
