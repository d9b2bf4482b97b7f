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


def is_hidden(path):
    return any(part.startswith(".") for part in path.parts)


def everything(folder):
    """Every file's bytes, and every folder, hidden or not."""
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def contents(folder):
    """Every file that a user sees in the folder."""
    found = everything(folder).items()
    return {
        p.as_posix(): content for p, content in found if content is not False and not is_hidden(p)
    }


# The CLI, signalled just before its Nth change to the output. With N = 0 it prints their number.
CUT_OFF = """
import atexit, os, sys
from f2llm_pipeline.cli import main
limit, signal, changes = int(sys.argv.pop(1)), int(sys.argv.pop(1)), 0
out = os.path.dirname(sys.argv[sys.argv.index("--out") + 1])
def count(event, arguments):
    global changes
    if event in ("os.rename", "os.remove", "shutil.rmtree") and out in str(arguments):
        changes += 1
        if changes == limit:
            os.kill(os.getpid(), signal)
sys.addaudithook(count)
atexit.register(lambda: print(changes))
main()
"""


def cut_off(limit, how, *arguments, **options):
    command = (sys.executable, "-c", CUT_OFF, str(limit), str(int(how)))
    return process("build", *arguments, command=command, **options)


def count_changes(*arguments, **options):
    return int(cut_off(0, 0, *arguments, **options).stdout.split()[-1])
