"""Jobs over a loopback Hub with a real link's limits, against the download alone."""

import shutil
import sys
from pathlib import Path

from huggingface_hub import constants

from benchmarks.measure import CLI, floor_command, module, row, run, table, warm
from tests import loopback_hub

TOKENIZER = "models--answerdotai--ModernBERT-base"
SNAPSHOT = """
import sys, huggingface_hub
huggingface_hub.snapshot_download(sys.argv[1], repo_type="dataset", ignore_patterns=sys.argv[2:])
"""
NOT_RETRIEVAL = ("*clustering*", "imdb*")


class Link:
    """A folder, served as a repo."""

    def __init__(self, bench, hub, repo, folder):
        self.bench, self.hub, self.repo, self.folder = bench, hub, repo, folder
        self.home, self.trust = bench.out / "home", {}
        hub.serve_folder(repo, folder)
        hub.link = loopback_hub.Link()

    def cold(self):
        self.bench.clear()
        shutil.copytree(Path(constants.HF_HUB_CACHE, TOKENIZER), self.home / "hub" / TOKENIZER)
        warm(self.folder)
        return self

    def time(self, *command):
        self.hub.served.clear()
        self.hub.log.clear()
        self.hub.resolves.clear()
        return run(command, self.hub.environment(self.home) | self.trust)

    def time_cold(self, *command):
        return self.bench.fastest((command, bool(self.trust)), self.cold().time(*command))

    def download(self, label, *ignored):
        """Later rows are set against this one."""
        cost = self.time_cold(sys.executable, "-c", SNAPSHOT, self.repo, *ignored)
        self.seconds, self.bytes = cost.seconds, self.hub.served.total()
        row(f"`snapshot_download` for {label}", f"{self.seconds:.1f} s", "", "", "")

    def others(self, name):
        (snapshot,) = self.home.glob("hub/datasets--*/snapshots/*")
        out, size = self.bench.out / "rows.jsonl", self.bench.rows // 9
        for other, label in (("script", "the script"), ("sql", "DuckDB")):
            cost = self.time(*module(other, name, snapshot, out, size))
            both = self.seconds + self.bench.fastest((other, name), cost).seconds
            row(f"that, then {label}", f"{both:.1f} s", f"{both / self.seconds:.2f}×", "", "")
        floor = floor_command(name, self.folder, out.with_suffix(".parquet"), size, self.repo)
        self.job("the floor", *floor)

    def job(self, label, *command):
        cost, served = self.time_cold(*command), self.hub.served
        ratio, share = cost.seconds / self.seconds, served.total() / self.bytes
        calls = len(self.hub.resolves) / len(served)
        row(label, cost, f"**{ratio:.2f}×**", f"{share:.0%}", f"{calls:.1f}")

    def build(self, job):
        size = ["--size", self.bench.rows // 9] * ("680k" in job)
        where = ["--source", self.repo, "--out", self.bench.out / "x", "--quiet"]
        self.job(f"`build {job}`", *CLI, "build", *job.split(), *size, *where)

    def load(self, use, *arguments):
        return self.time(*module("loads", use, self.repo, *arguments))


def link(bench):
    """Cold jobs against `snapshot_download` of the files that they need."""
    run([*CLI, "inspect", "full", "--source", "sample"], None)  # caches the tokenizer
    with loopback_hub.running(bench.folder / "server") as hub:
        f2llm = Link(bench, hub, "me/f2llm", bench.data("f2llm"))
        owl = Link(bench, hub, "me/owl", bench.data("scored", passage_bytes=900))
        table("Job", "Cost", "Against the download", "Bytes fetched", "Resolve calls a file")
        f2llm.download("`680k`", *NOT_RETRIEVAL)
        f2llm.others("680k")
        for job in ("680k", "lenbalanced_680k", "680k --streaming"):
            f2llm.build(job)
        f2llm.build("680k --streaming --negatives top")

        f2llm.download("`full`")
        f2llm.others("full")
        f2llm.build("full")
        f2llm.build("full --streaming")
        f2llm.job("prepared `full`", *module("loads", "prepare", f2llm.repo))
        f2llm.job("a stream of `full`", *module("loads", "stream", f2llm.repo))

        owl.download("`owl_kd`")
        owl.others("owl_kd")
        owl.build("owl_kd")

        f2llm.trust = hub.secure_cdn()
        f2llm.download("`680k`, over TLS", *NOT_RETRIEVAL)
        f2llm.build("680k")


def first_rows(bench):
    """How soon a stream starts over that link, and what shuffling it holds."""
    with loopback_hub.running(bench.folder / "server") as hub:
        lines = Link(bench, hub, "me/lines", bench.data("tevatron", rows=bench.rows // 4))
        f2llm = Link(bench, hub, "me/f2llm", bench.data("f2llm")).cold()
        table("Stream", "First row after the call", "Whole process")
        planned = (f2llm, "lenbalanced", bench.rows // 9)
        for label, over, *arguments in (
            ("`full`", f2llm),
            ("`lenbalanced_680k`, with planning", *planned),
            ("the same, with its plan cached", *planned),
            ("JSONL", lines),
        ):
            cost = over.load("first-row", *arguments)
            row(label, f"{float(cost.output.split()[-1]):.1f} s", cost)
        row("100,000 rows of `.shuffle()`", "", f2llm.load("shuffle"))
        row("the same, with `max_buffer_input_shards=4`", "", f2llm.load("shuffle-4"))
        for label, use in (("from local files", "shuffle"), ("its floor", "shuffle-floor")):
            row(label, "", bench.module("loads", use, bench.data("f2llm")))
