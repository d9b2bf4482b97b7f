"""One function a command. Each returns the exit status."""

import json
import os
import shlex
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from f2llm_pipeline.base.disk import mapped
from f2llm_pipeline.base.reports import Report
from f2llm_pipeline.cli import display
from f2llm_pipeline.commands.build import build
from f2llm_pipeline.commands.cache import show_cache
from f2llm_pipeline.commands.check import check
from f2llm_pipeline.commands.inspect import inspect
from f2llm_pipeline.commands.plot import refuse_unplottable
from f2llm_pipeline.commands.push import push
from f2llm_pipeline.commands.teach import mine, score
from f2llm_pipeline.recipe.presets import PRESETS, SAMPLE
from f2llm_pipeline.storage.manifest import read_manifests


def run_build(**arguments: Any) -> int:
    display.report(summaries := build(**arguments))
    display.say("", f"Written to {arguments['out']}")
    for config in summaries:
        display.say("", f"To train on {config}, with MODEL set to your encoder:", "")
        display.say(*summaries.training_command(config).split("\n"))
    return 0


def _run_teacher(command: Callable[..., Report], **arguments: Any) -> int:
    display.report(command(**arguments))
    source = shlex.quote(os.path.join(os.curdir, arguments["out"]))
    display.say("", f"Written to {arguments['out']}", "", "To make training rows of it:")
    display.say(f"  f2llm-tevatron build owl_kd --source {source} --out FOLDER")
    display.say("That keeps the scores, for distillation. For contrastive rows, add --scores drop.")
    return 0


run_mine, run_score = partial(_run_teacher, mine), partial(_run_teacher, score)


def run_demo(out: str = "f2llm-demo", force: bool = False) -> int:
    display.say("Building five configs from the docstrings of Python's standard library…")
    names, shown = [preset.name for preset in PRESETS], "lenbalanced_680k"
    display.overview(build(names, out=out, source=SAMPLE, progress=False, force=force))
    folder = Path(out).expanduser()
    first_shard = mapped(folder / read_manifests(folder)[shown].files[0].path)
    rows = next(pq.ParquetFile(first_shard).iter_batches()).to_pylist()
    display.row(shown, min(rows, key=lambda row: len(row["query"])))
    display.say(
        "",
        "Load it:",
        f"  datasets.load_dataset({out!r}, name={shown!r}, split='train')",
        "Next, see what a recipe holds, then build it from the real F2LLM:",
        f"  f2llm-tevatron inspect {shown} --source sample",
        f"  f2llm-tevatron build {shown} --out f2llm-data",
    )
    return 0


def run_push(**arguments: Any) -> int:
    display.pushed(push(**arguments))
    return 0


def run_inspect(
    as_json: bool = False, plot: str | None = None, force: bool = False, **arguments: Any
) -> int:
    if plot:
        refuse_unplottable(plot, force)  # before the plan, which may take minutes
    inspection = inspect(**arguments)
    if as_json:
        print(json.dumps(asdict(inspection), indent=1))
    else:
        display.report(inspection)
    if plot:
        inspection.plot(plot, force=force)
    return 0


def run_check(**arguments: Any) -> int:
    display.report(found := check(**arguments))
    return bool(found.problems)


def run_cache(**arguments: Any) -> int:
    display.report(show_cache(**arguments))
    return 0
