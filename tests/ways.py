"""The ways in, as users take them."""

import contextlib
import io
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import datasets

from f2llm_pipeline.cli import run
from f2llm_tevatron import build, load_dataset
from tests.data import read_jsonl

NAMES = ("full", "680k", "lenbalanced_680k", "lenbal6633_680k", "owl_kd")
COMMAND = (sys.executable, "-m", "f2llm_pipeline")


@dataclass
class Outcome:
    returncode: int
    stdout: str
    stderr: str


def flags(options):
    arguments = []
    for name, value in options.items():
        arguments.append("--" + name.replace("_", "-"))
        if value is not True:
            arguments += value if isinstance(value, list) else [value]
    return list(map(str, arguments))


def cli(*arguments, **options):
    """In this process, which is quicker than `process`."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        status = run([*map(str, arguments), *flags(options)])
    return Outcome(status, stdout.getvalue(), stderr.getvalue())


def process(*arguments, env=None, command=COMMAND, **options):
    line = [*command, *map(str, arguments), *flags(options)]
    return subprocess.run(line, env=env, capture_output=True, text=True, timeout=240)


def streamed(source, name="full", **options):
    return list(load_dataset(source, name=name, split="train", streaming=True, **options))


def prepared(source, name="full", **options):
    return load_dataset(source, name=name, split="train", **options).to_list()


def built(source, name="full", **options):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "rows.jsonl")
        build(name, source=source, out=out, progress=False, **options)
        return read_jsonl(out)


def stock(folder, name, split="train", streaming=False):
    return list(datasets.load_dataset(str(folder), name=name, split=split, streaming=streaming))


def contents(folder):
    """Every file that a user sees in the folder."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    relative = {path.relative_to(folder).as_posix(): path for path in paths}
    return {name: path.read_bytes() for name, path in relative.items() if name[0] != "."}
