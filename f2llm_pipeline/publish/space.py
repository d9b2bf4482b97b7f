"""Refusing, before it starts, a build that clearly cannot fit the disk."""

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import constants

from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.reports import byte_size
from f2llm_pipeline.plan.sizes import estimate_output
from f2llm_pipeline.sources.fetching import copies_bytes, downloads
from f2llm_pipeline.write.staging import Staging

# Estimates come from footers, so only a large excess is a certain one.
_MARGIN = 1.5


def _output_bytes(staging: Staging) -> int:
    job = staging.plan.job
    selections = (task.selection for task in staging.conversions)
    estimate = estimate_output(job.recipe, ((s.shard.file, s.most_rows) for s in selections))
    spills = job.recipe.shuffle or bool(job.schema.side_tables)
    return int(getattr(estimate, staging.area.format)) + estimate.jsonl * spills


def require_room(out: Path, stagings: Sequence[Staging], download: bool) -> None:
    files = [task.selection.shard.file for staging in stagings for task in staging.conversions]
    cache = stagings[0].plan.job.cache
    by_disk: Counter[int] = Counter()
    for path, size in (
        (Path(constants.HF_HUB_CACHE), sum(f.size for f in downloads(files, cache)) * download),
        (cache.root, copies_bytes(files) / _MARGIN),
        (out.absolute(), sum(map(_output_bytes, stagings)) / _MARGIN),
    ):
        folder = next(filter(Path.exists, (path, *path.parents)))
        by_disk[device := folder.stat().st_dev] += round(size)
        if by_disk[device] > (free := shutil.disk_usage(folder).free):
            raise F2LLMError(
                f"This build needs at least {byte_size(by_disk[device])} on the disk of {path}, "
                f"which has {byte_size(free)} free. Make room, or use another disk. If options "
                "will drop most rows, add --force."
            )
