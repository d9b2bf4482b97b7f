"""One function a command. Each returns the exit status."""

import json
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from f2llm_pipeline.audit import plot as plotting
from f2llm_pipeline.audit.folders import check_folder
from f2llm_pipeline.audit.inspection import inspect_config
from f2llm_pipeline.audit.rows import check_file
from f2llm_pipeline.cli import display
from f2llm_pipeline.errors import F2LLMError
from f2llm_pipeline.executors import LocalWorkers
from f2llm_pipeline.output.build import build, build_configs
from f2llm_pipeline.output.manifest import read_manifests
from f2llm_pipeline.output.push import push
from f2llm_pipeline.recipe import PRESETS, SAMPLE


def run_build(**arguments: Any) -> int:
    configs = build_configs(**arguments)
    for built in configs:
        display.summary(built.name, built.summary)
    display.say(f"Written to {arguments['out']}")
    for built in configs:
        display.training(built)
    return 0


def run_demo(out: str = "f2llm-demo", force: bool = False) -> int:
    print("Building five configs from the docstrings of Python's standard library…")
    summaries = build(
        [preset.name for preset in PRESETS], out=out, source=SAMPLE, progress=False, force=force
    )
    shown = "lenbalanced_680k"
    first_shard = (
        Path(out).expanduser() / read_manifests(Path(out).expanduser())[shown].files[0].path
    )
    rows = next(
        pq.ParquetFile(pa.BufferReader(first_shard.read_bytes())).iter_batches()
    ).to_pylist()
    display.overview(summaries)
    display.row(shown, min(rows, key=lambda row: len(row["query"])))
    print(
        f"\nLoad it:\n  datasets.load_dataset({out!r}, name={shown!r}, split='train')\n"
        f"Next, see what a recipe holds, then build it from the real F2LLM:\n"
        f"  f2llm-tevatron inspect {shown} --source sample\n"
        f"  f2llm-tevatron build {shown} --out f2llm-data"
    )
    return 0


def run_push(**arguments: Any) -> int:
    display.pushed(push(**arguments))
    return 0


def run_inspect(
    as_json: bool = False, plot: str | None = None, force: bool = False, **arguments: Any
) -> int:
    figure = plot and plotting.new_figure(Path(plot), force)
    report = inspect_config(**arguments)
    if as_json:
        print(json.dumps(report, indent=1))
    else:
        display.inspection(report)
    if plot:
        plotting.plot(report, figure, Path(plot))
    return 0


def run_check(path: str, workers: int | None = None, progress: bool = True) -> int:
    target = Path(path).expanduser()
    if target.is_dir():
        folder = check_folder(target, progress)
        display.folder_check(folder)
        return bool(folder.problems)
    if not target.exists() or target.suffix.lower() == ".parquet":
        raise F2LLMError(f"{path} is not a dataset folder or a JSONL file. Give one of those.")
    with closing(LocalWorkers(workers, progress)) as executor:
        report = check_file(target, executor)
    display.file_check(report)
    return bool(report.findings)
