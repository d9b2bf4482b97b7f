"""Jobs over a loopback Hub with a real link's limits, against the download alone."""

import shutil
import sys
from pathlib import Path

from huggingface_hub import constants

from benchmarks.measure import CLI, row, run, table
from tests import loopback_hub

TOKENIZER = "models--answerdotai--ModernBERT-base"
SNAPSHOT = """
import sys, huggingface_hub
huggingface_hub.snapshot_download(sys.argv[1], repo_type="dataset", ignore_patterns=sys.argv[2:])
"""
NOT_RETRIEVAL = ("*clustering*", "imdb*")


class Link:
    def __init__(self, bench, hub):
        self.bench, self.hub, self.home = bench, hub, bench.out / "home"

    def cold(self):
        self.bench.clear()
        shutil.copytree(Path(constants.HF_HUB_CACHE, TOKENIZER), self.home / "hub" / TOKENIZER)
        return self

    def time(self, *command):
        self.hub.served.clear()
        self.hub.log.clear()
        self.hub.resolves.clear()
        return run(command, self.hub.environment(self.home))

    def download(self, repo, *ignored):
        cost = self.cold().time(sys.executable, "-c", SNAPSHOT, repo, *ignored)
        return cost.seconds, self.hub.served.total()

    def after_download(self, module, name, size):
        (snapshot,) = self.home.glob("hub/datasets--*/snapshots/*")
        arguments = (name, snapshot, self.bench.out / "rows.jsonl", size)
        return self.time(sys.executable, "-m", f"benchmarks.{module}", *arguments).seconds

    def load(self, *arguments):
        return self.time(sys.executable, "-m", "benchmarks.loads", *arguments)

    def cells(self, cost, seconds, size):
        calls = len(self.hub.resolves) / len(self.hub.served)
        return (
            cost,
            f"**{cost.seconds / seconds:.2f}×**",
            f"{self.hub.served.total() / size:.0%}",
            f"{calls:.1f}",
        )


def link(bench):
    """Cold jobs against `snapshot_download` of the files that they need."""
    run([*CLI, "inspect", "full", "--source", "sample"], None)  # caches the tokenizer
    with loopback_hub.running(bench.folder / "server") as hub:
        hub.serve_folder("me/f2llm", bench.data("f2llm"))
        hub.serve_folder("me/owl", bench.data("scored", passage_bytes=900))
        hub.link, over, size = loopback_hub.Link(), Link(bench, hub), bench.rows // 9
        table("Job", "Cost", "Against the download", "Bytes fetched", "Resolve calls a file")
        for repo, ignored, jobs in (
            ("me/f2llm", (), ["full", "full --streaming"]),
            (
                "me/f2llm",
                NOT_RETRIEVAL,
                [
                    "680k",
                    "lenbalanced_680k",
                    "680k --streaming",
                    "680k --streaming --negatives top",
                ],
            ),
            ("me/owl", (), ["owl_kd"]),
        ):
            alone, name = over.download(repo, *ignored), jobs[0]
            row(f"`snapshot_download` for `{name}`", f"{alone[0]:.1f} s", "", "", "")
            for module, label in (("script", "the script"), ("sql", "DuckDB")):
                both = alone[0] + over.after_download(module, name, size)
                row(f"that, then {label}", f"{both:.1f} s", f"{both / alone[0]:.2f}×", "", "")
            for job in jobs:
                words = [*job.split(), *["--size", size] * bool(ignored), "--quiet"]
                cost = over.cold().time(
                    *CLI, "build", *words, "--source", repo, "--out", bench.out / "x"
                )
                row(f"`build {job}`", *over.cells(cost, *alone))
            if name == "full":
                for use, label in (
                    ("prepare", "prepared `full`"),
                    ("stream", "a stream of `full`"),
                ):
                    row(label, *over.cells(over.cold().load(use, repo), *alone))


def first_rows(bench):
    """How soon a stream starts over that link, and what shuffling it holds."""
    with loopback_hub.running(bench.folder / "server") as hub:
        hub.serve_folder("me/f2llm", bench.data("f2llm"))
        hub.serve_folder("me/lines", bench.data("tevatron", rows=bench.rows // 4))
        hub.link, over = loopback_hub.Link(), Link(bench, hub).cold()
        table("Stream", "First row after the call", "Whole process")
        planned = ("me/f2llm", "lenbalanced", bench.rows // 9)
        for label, *arguments in (
            ("`full`", "me/f2llm"),
            ("`lenbalanced_680k`, with planning", *planned),
            ("the same, with its plan cached", *planned),
            ("JSONL", "me/lines"),
        ):
            cost = over.load("first-row", *arguments)
            row(label, f"{float(cost.output.split()[-1]):.1f} s", cost)
        row("100,000 rows of `.shuffle()`", "", over.load("shuffle", "me/f2llm"))
        row("the same, with `max_buffer_input_shards=4`", "", over.load("shuffle-4", "me/f2llm"))
        for label, use in (("from local files", "shuffle"), ("its floor", "shuffle-floor")):
            row(label, "", bench.module("loads", use, bench.data("f2llm")))
