"""What acts on usable rows before sampling: decontaminate, dedupe, max_per_source, holdout."""

from collections import defaultdict
from functools import partial
from itertools import chain, groupby

import numpy as np

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.plan.ledger import Ledger
from f2llm_pipeline.plan.reservoir import Reservoir
from f2llm_pipeline.plan.statistics import PairDigests, QueryDigests
from f2llm_pipeline.rows.counts import Fate
from f2llm_pipeline.rows.queries import distinct, is_among

_DIGESTS_A_PASS = 1 << 20


def apply_filters(ledger: Ledger) -> None:
    job = ledger.job
    if job.evaluation_sets:
        _decontaminate(ledger)
    if job.recipe.dedupe:
        _drop_duplicates(ledger)
    if job.recipe.holdout:
        # Drawn as if its seed were the only one, so that the other cannot reach it by the cap.
        _cap_sources(ledger, job.recipe.holdout_seed)
        validation = _held_out(ledger, job.recipe.holdout)
        if job.recipe.seed != job.recipe.holdout_seed:
            ledger.fates[ledger.fates == Fate.OVER_SOURCE_CAP] = Fate.TRAIN
            _cap_sources(ledger, job.recipe.seed)
        ledger.fates[validation] = Fate.VALIDATION
        _drop_validation_queries(ledger)
    else:
        _cap_sources(ledger, job.recipe.seed)


def _decontaminate(ledger: Ledger) -> None:
    for block in ledger.blocks():
        queries = block.statistic(QueryDigests(punctuation_counts=False))
        for number, evaluation in enumerate(ledger.job.evaluation_sets):
            matching = block.places[is_among(queries, evaluation.digests)]
            ledger.fates[matching] = Fate.CONTAMINATED
            ledger.evaluation_matches[number] += len(matching)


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


def _cap_sources(ledger: Ledger, seed: int) -> None:
    if (cap := ledger.job.recipe.max_per_source) == "all":
        return
    reservoirs: dict[str, Reservoir] = defaultdict(partial(Reservoir, cap))
    last_files = {name: file for file in ledger.job.source.files for name in file.sources}
    for file, blocks in groupby(ledger.blocks(), lambda block: block.file):
        for name, block in chain.from_iterable(block.by_source() for block in blocks):
            reservoirs[name].offer(block.keys("cap", seed), block.places)
            ledger.fates[block.places] = Fate.OVER_SOURCE_CAP
        # Settled as soon as can be, so that few reservoirs are held at once.
        for name in [name for name in reservoirs if last_files[name] is file]:
            ledger.fates[reservoirs.pop(name).chosen()] = Fate.TRAIN
    for reservoir in reservoirs.values():
        ledger.fates[reservoir.chosen()] = Fate.TRAIN


def _held_out(ledger: Ledger, rows: int) -> Array:
    reservoir = Reservoir(rows)
    for block in ledger.blocks():
        reservoir.offer(block.keys("holdout", ledger.job.recipe.holdout_seed), block.places)
    if reservoir.offered <= rows:
        raise F2LLMError(
            f"holdout={rows} leaves nothing to train on: the source has {reservoir.offered:,} "
            "eligible rows. Lower holdout."
        )
    return reservoir.chosen()


def _drop_validation_queries(ledger: Ledger) -> None:
    queries = QueryDigests(punctuation_counts=True)
    held_out = distinct([block.statistic(queries) for block in ledger.blocks(Fate.VALIDATION)])
    for block in ledger.blocks():
        shared = is_among(block.statistic(queries), held_out)
        ledger.fates[block.places[shared]] = Fate.SHARES_VALIDATION_QUERY
