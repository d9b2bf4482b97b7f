"""A user's machine: processes that know no Hub but the loopback one."""

import itertools
import json
import sys
from pathlib import Path

from huggingface_hub import constants

from tests import data, reference, ways

F2LLM, OWL = "codefuse-ai/F2LLM", "Shuu12121/owl_code_search_hard_negative_datasets-Pre_kd"
TOKENIZER = "models--answerdotai--ModernBERT-base"
OURS = """
import json, sys, f2llm_tevatron
calls = json.loads(sys.argv[1])
print(json.dumps([list(f2llm_tevatron.load_dataset(split="train", **call)) for call in calls]))
"""
STOCK = """
import json, sys
sys.modules["f2llm_tevatron"] = sys.modules["f2llm_pipeline"] = None
import datasets
datasets.config.USE_PARQUET_EXPORT = False
calls = json.loads(sys.argv[1])
print(json.dumps([list(datasets.load_dataset(split="train", **call)) for call in calls]))
"""
CLI = "from f2llm_pipeline.cli import main; main()"
# Waits are counted rather than waited out, and a stall is noticed after a second.
NO_PAUSES = """
import time, types
from f2llm_pipeline.base import hub, retrying
retrying.time = types.SimpleNamespace(monotonic=time.monotonic, sleep=(pauses := []).append)
retrying.STALL_SECONDS = hub._FIRST_STALL_SECONDS = 1
"""


class Client:
    def __init__(self, hub, home):
        self.home, self.env = home, hub.environment(home)
        self.command = ways.COMMAND
        reference.token_count("so that the tokenizer is cached")
        ways.built("sample", "lenbalanced")
        (home / "hub").mkdir(parents=True)
        (home / "hub" / TOKENIZER).symlink_to(Path(constants.HF_HUB_CACHE, TOKENIZER))

    def cli(self, *arguments, **options):
        return ways.process(*arguments, env=self.env, **{"command": self.command, **options})

    def ok(self, *arguments, **options):
        outcome = self.cli(*arguments, **options)
        assert outcome.returncode == 0, outcome.stderr
        return outcome

    def load(self, code, *calls):
        return json.loads(self.ok(json.dumps(calls), command=(sys.executable, "-c", code)).stdout)

    def built(self, name, **options):
        self.ok("build", name, out=self.home / "rows.jsonl", **options)
        return data.read_jsonl(self.home / "rows.jsonl")

    def downloaded(self):
        return {path.name for path in self.home.glob("hub/datasets--*/snapshots/**/*.parquet")}


def one_in_ten(faults):
    numbers, kinds = itertools.count(), itertools.cycle(faults)
    return lambda method, path: next(kinds) if next(numbers) % 10 == 0 else None
