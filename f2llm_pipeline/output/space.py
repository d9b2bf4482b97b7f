"""Refusing, before it starts, a build that clearly cannot fit the disk."""

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import constants
from tqdm import tqdm

from f2llm_pipeline.errors import F2LLMError
from f2llm_pipeline.executors import Executor
from f2llm_pipeline.output.staging import Staging
from f2llm_pipeline.plan.facts import gather
from f2llm_pipeline.plan.planner import decide, needs_of
from f2llm_pipeline.plan.sizes import estimate_output
from f2llm_pipeline.shards import Piece
from f2llm_pipeline.sources.fetching import copies_bytes, downloads

# Estimates come from footers, so only a large excess is a certain one.
_MARGIN = 1.5


def _output_bytes(staging: Staging, usable_share: float) -> int:
    recipe = staging.plan.job.recipe
    rows = (
        (p.shard.file, round(len(p.shard.rows) * usable_share) if p.rows is None else len(p.rows))
        for p in _pending(staging)
    )
    estimate = estimate_output(recipe, rows)
    spills = recipe.shuffle or recipe.schema == "tevatron-ids"
    return int(getattr(estimate, staging.target.format)) + estimate.jsonl * spills


def _pending(staging: Staging) -> list[Piece]:
    return [order.what for order in staging.pending() if isinstance(order.what, Piece)]


def _usable_share(staging: Staging, executor: Executor) -> float:
    job = staging.plan.job
    if job.recipe.needs_plan:
        return 1
    gather(needs_of(job), job.cache, executor)
    rows = sum(len(piece.shard.rows) for piece in staging.plan.pieces["train"])
    return decide(job)[0].running() / rows


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def _shortage(needs: Sequence[tuple[Path, float]]) -> F2LLMError | None:
    by_disk: Counter[int] = Counter()
    for path, size in needs:
        folder = _existing(path.absolute())
        by_disk[disk := folder.stat().st_dev] += round(size)
        if by_disk[disk] > (free := shutil.disk_usage(folder).free):
            return F2LLMError(
                f"This build needs at least {tqdm.format_sizeof(by_disk[disk], 'B')} on the "
                f"disk of {path}, which has {tqdm.format_sizeof(free, 'B')} free. Make room, "
                "use another disk, or add --streaming to keep a Hub source off the disk."
            )
    return None


def require_room(
    out: Path, stagings: Sequence[Staging], executor: Executor, download: bool
) -> None:
    files = [piece.shard.file for staging in stagings for piece in _pending(staging)]
    cache = stagings[0].plan.job.cache
    inputs = [
        (Path(constants.HF_HUB_CACHE), sum(f.size for f in downloads(files, cache)) * download),
        (cache.root, copies_bytes(files) / _MARGIN),
    ]
    if shortage := _shortage(inputs):
        raise shortage
    if _shortage([*inputs, (out, sum(_output_bytes(s, 1) for s in stagings) / _MARGIN)]):
        # Many rows may yet be dropped, so count them before refusing.
        output = sum(_output_bytes(s, _usable_share(s, executor)) for s in stagings)
        if shortage := _shortage([inputs[0], (out, output / _MARGIN)]):
            raise shortage
