"""The one warning that a load gives for data that nobody asked it to leave out."""

import uuid
from collections.abc import Mapping

from f2llm_pipeline.base.errors import logger, printable
from f2llm_pipeline.base.reports import counted
from f2llm_pipeline.plan.job import Job
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.rows.counts import Fate, in_words

_FILES_NAMED = 3
# Not a flag on the warning itself, because `datasets` copies a stream's shards.
_given: set[str] = set()


def _unasked(recipe: Recipe) -> set[str]:
    fates = {Fate.EVALUATION_SPLIT, Fate.UNUSABLE_QUERY, Fate.UNUSABLE_POSITIVE}
    if not recipe.score_users:
        fates.add(Fate.MISSING_SCORE)
    if recipe.nv_threshold == "off" and recipe.min_negatives == Recipe.min_negatives:
        fates.add(Fate.TOO_FEW_NEGATIVES)
    return {fate.name.lower() for fate in fates}


class LeftOutWarning:
    """It travels with a stream's shards, since a stream learns what is unusable as it goes."""

    def __init__(self, job: Job) -> None:
        self._key, self._unasked = uuid.uuid4().hex, _unasked(job.recipe)
        paths = list(job.source.skipped_files)
        named = ", ".join(paths[:_FILES_NAMED]) + ", …" * (len(paths) > _FILES_NAMED)
        self._files = [f"{counted(len(paths), 'file')} ({named})"] if paths else []

    def give(self, dropped: Mapping[str, int], so_far: bool = False) -> None:
        parts = list(self._files)
        if rows := {why: n for why, n in dropped.items() if why in self._unasked}:
            reasons = in_words(rows)
            parts.append(f"{counted(sum(rows.values()), 'row')}{' so far' * so_far} ({reasons})")
        if parts and self._key not in _given:
            _given.add(self._key)
            said = printable(" and ".join(parts))
            logger.warning("Left out %s. summarize() with the same arguments says more.", said)
