"""The five configs, each a named set of options with its default source."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from f2llm_pipeline.base.errors import F2LLMError

F2LLM = "codefuse-ai/F2LLM"
OWL = "Shuu12121/owl_code_search_hard_negative_datasets-Pre_kd"
SAMPLE = "sample"
SAMPLE_SIZE = 150


@dataclass(frozen=True)
class Preset:
    names: tuple[str, ...]
    description: str
    source: str
    jsonl_stem: str
    options: Mapping[str, Any]

    @property
    def name(self) -> str:
        return self.names[0]


_SAMPLED = {"size": 680_000, "tasks": ["retrieval"]}
PRESETS = (
    Preset(("full",), "Every usable row, of every task type.", F2LLM, "f2llm", {}),
    Preset(("680k",), "A uniform sample of retrieval rows.", F2LLM, "f2llm_680k", _SAMPLED),
    Preset(
        ("lenbalanced_680k", "lenbalanced"),
        "Retrieval rows in equal thirds by query length: <100, 100-299 and 300+ tokens.",
        F2LLM,
        "f2llm_lenbalanced_680k",
        {**_SAMPLED, "length_edges": [100, 300], "length_weights": [1, 1, 1]},
    ),
    Preset(
        ("lenbal6633_680k", "lenbal6633"),
        "Retrieval rows, two thirds with queries under 100 tokens and one third longer.",
        F2LLM,
        "f2llm_lenbal6633_680k",
        {**_SAMPLED, "length_edges": [100], "length_weights": [2, 1]},
    ),
    Preset(
        ("owl_kd",),
        "Code search rows with teacher scores and the hardest negatives under a threshold.",
        OWL,
        "owl_kd",
        {"negatives": "top", "nv_threshold": 0.99},
    ),
)
PRESET_BY_NAME = {name: preset for preset in PRESETS for name in preset.names}


def find_preset(name: str | None) -> Preset:
    if name not in PRESET_BY_NAME:
        problem = "No config name was given" if name is None else f"Unknown config {name!r}"
        raise F2LLMError(f"{problem}. Choose one of: {', '.join(PRESET_BY_NAME)}.")
    return PRESET_BY_NAME[name]
