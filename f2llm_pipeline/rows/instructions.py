"""The `Instruct: <task>\\nQuery: <text>` prefix: removing it, and what it says of the task."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import TEXT, to_mask
from f2llm_pipeline.recipe.options import TASKS

_PREFIX = r"(?s)^Instruct:.*?\sQuery\s*:\s*"
_QUALIFIERS = r"((the|main|primary|secondary|overall|general|and) )*"
# Only wording that asks for a label, which "passages that discuss the topic" does not.
_TASK_WORDING = {
    "classification": r"classify\b",
    "clustering": r"(cluster (the|these|this|by|similar)\b"
    rf"|identify {_QUALIFIERS}(categor|topic|theme)"
    r"|[^\n]*\bfind the [a-z]+ (intent|scenario|domain)s?[ .]*(\n|$))",
}


def strip_instructions(texts: pa.Array) -> pa.Array:
    if not pc.any(pc.starts_with(texts, "Instruct:")).as_py():
        return texts
    return pc.replace_substring_regex(texts, _PREFIX, "")


def infer_tasks(queries: pa.Array, prompts: pa.Array | None) -> pa.Array:
    """Each row's task type, from its query's instruction or its separate prompt."""
    tasks = np.full(len(queries), TASKS.index("retrieval"), np.uint8)
    for task, wording in _TASK_WORDING.items():
        for texts, start in ((queries, "^Instruct: *"), (prompts, "^ *")):
            if texts is not None:
                found = pc.match_substring_regex(texts, f"{start}(?i){wording}")
                tasks[to_mask(found)] = TASKS.index(task)
    return pa.array(TASKS, TEXT).take(tasks)
