"""What acts on usable rows before sampling: decontaminate, dedupe, max_per_source, holdout."""

import numpy as np

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.plan.evaluation import distinct
from f2llm_pipeline.plan.ledger import Ledger
from f2llm_pipeline.plan.reservoir import Reservoir
from f2llm_pipeline.plan.statistics import PairDigests, QueryDigests
from f2llm_pipeline.rows.counts import Fate

_DIGESTS_A_PASS = 1 << 20


def apply_filters(ledger: Ledger) -> None:
    job = ledger.job
    if job.evaluation_sets:
        digests = [evaluation.digests for evaluation in job.evaluation_sets]
        _drop_queries(ledger, digests, Fate.CONTAMINATED)
    if job.recipe.dedupe:
        _drop_duplicates(ledger)
    if job.recipe.max_per_source != "all":
        _cap_sources(ledger, job.recipe.max_per_source)
    if job.recipe.holdout:
        _hold_out(ledger, job.recipe.holdout)


def _drop_queries(ledger: Ledger, digests: list[Array], fate: Fate) -> None:
    banned = distinct(digests)
    for block in ledger.blocks():
        queries = block.statistic(QueryDigests())
        nearest = banned[np.searchsorted(banned, queries).clip(max=len(banned) - 1)]
        ledger.fates[block.places[nearest == queries]] = fate


def _drop_duplicates(ledger: Ledger) -> None:
    """Equal digests fall in the same pass, so each pass holds only its share of them."""
    passes = -(-ledger.running() // _DIGESTS_A_PASS)
    for current in range(passes):
        digests, places = [], []
        for block in ledger.blocks():
            pairs = block.statistic(PairDigests())
            mine = pairs.view("<u8")[::2] % np.uint64(passes) == current
            digests.append(pairs[mine])
            places.append(block.places[mine])
        firsts = np.unique(np.concatenate(digests), return_index=True)[1]
        ledger.fates[np.delete(np.concatenate(places), firsts)] = Fate.DUPLICATE


def _cap_sources(ledger: Ledger, cap: int) -> None:
    for name in {file.name for file in ledger.job.source.files}:
        reservoir = Reservoir(cap)
        for block in ledger.blocks(source=name):
            reservoir.offer(block.keys("cap"), block.places)
            ledger.fates[block.places] = Fate.OVER_SOURCE_CAP
        ledger.fates[reservoir.chosen()] = Fate.TRAIN


def _hold_out(ledger: Ledger, rows: int) -> None:
    reservoir = Reservoir(rows)
    for block in ledger.blocks():
        reservoir.offer(block.keys("holdout"), block.places)
    if reservoir.offered <= rows:
        raise F2LLMError(
            f"holdout={rows} leaves nothing to train on: the source has {reservoir.offered:,} "
            "eligible rows. Lower holdout."
        )
    ledger.fates[reservoir.chosen()] = Fate.VALIDATION
    digests = [block.statistic(QueryDigests()) for block in ledger.blocks(Fate.VALIDATION)]
    _drop_queries(ledger, digests, Fate.SHARES_VALIDATION_QUERY)
