"""Print time and memory as Markdown tables. The data is generated once, into --folder."""

import argparse
import compileall
import tempfile
from pathlib import Path

import f2llm_pipeline
from benchmarks import suites
from benchmarks.measure import Bench

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", default=["targets"], help=", ".join(suites.SUITES))
parser.add_argument("--rows", type=int, default=400_000)
parser.add_argument("--repeats", type=int, default=3, help="rounds of all the suites")
parser.add_argument("--folder", type=Path, help="keep the data here (default: a temporary folder)")
arguments = parser.parse_args()
# An editable install lacks the bytecode that pip gives every other package.
compileall.compile_dir(Path(f2llm_pipeline.__file__).parent, quiet=1)
with tempfile.TemporaryDirectory() as temporary:
    bench = Bench((arguments.folder or Path(temporary)).absolute(), arguments.rows)
    # A shared host is slow for minutes at a time, so the runs of one job are kept far apart.
    for rounds in range(1, arguments.repeats + 1):
        print(f"\n## The fastest of {rounds}")
        for suite in arguments.suites:
            suites.SUITES[suite](bench)
    bench.clear()
