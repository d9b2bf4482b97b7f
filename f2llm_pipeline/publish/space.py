"""Refusing, before it starts, a build that clearly cannot fit the disk."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.reports import byte_size
from f2llm_pipeline.plan.sizes import estimate_output
from f2llm_pipeline.sources.fetching import copies_bytes
from f2llm_pipeline.storage.downloads import Downloads, free_bytes
from f2llm_pipeline.write.staging import Staging

# Estimates come from footers, so only a large excess is a certain one.
_MARGIN = 1.5


def _output_bytes(staging: Staging) -> int:
    job = staging.plan.job
    selections = (task.selection for task in staging.conversions)
    estimate = estimate_output(job.recipe, ((s.shard.file, s.most_rows) for s in selections))
    spills = job.recipe.shuffle or bool(job.schema.side_tables)
    return int(getattr(estimate, staging.area.format)) + estimate.jsonl * spills


def require_room(out: Path, stagings: Sequence[Staging], downloads: Downloads, force: bool) -> None:
    """The output comes first: a download that would take its room is not kept."""
    files = [task.selection.shard.file for staging in stagings for task in staging.conversions]
    by_disk: Counter[int] = Counter()
    for path, size in (
        (stagings[0].plan.job.cache.root, copies_bytes(files)),
        (out, sum(map(_output_bytes, stagings))),
    ):
        device, free = free_bytes(path)
        by_disk[device] += size
        if not force and (least := by_disk[device] / _MARGIN) > free:
            raise F2LLMError(
                f"This build needs at least {byte_size(least)} on the disk of {path}, "
                f"which has {byte_size(free)} free. Make room, or use another disk. If options "
                "will drop most rows, add --force."
            )
    downloads.leave_room(by_disk)
