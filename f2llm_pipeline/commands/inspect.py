"""`inspect`: what a build would hold, from the plan's statistics alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict
from itertools import chain
from typing import Any, Unpack

import numpy as np

from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.disk import PathName
from f2llm_pipeline.base.errors import explaining_os_errors
from f2llm_pipeline.base.hub import Token
from f2llm_pipeline.commands.inspection import Inspection
from f2llm_pipeline.executors import Executor, LocalWorkers
from f2llm_pipeline.plan.gathering import gather
from f2llm_pipeline.plan.job import Job
from f2llm_pipeline.plan.ledger import Block, Ledger
from f2llm_pipeline.plan.lengths import find_tokenizer
from f2llm_pipeline.plan.opening import JobOpener
from f2llm_pipeline.plan.planner import decide, needs_of
from f2llm_pipeline.plan.sampling import bin_labels, bin_of
from f2llm_pipeline.plan.sizes import estimate_output
from f2llm_pipeline.plan.statistics import PassingNegatives, RowStatistic, TaskTypes, TokenCounts
from f2llm_pipeline.recipe.documenting import shows_options
from f2llm_pipeline.recipe.keywords import Options
from f2llm_pipeline.recipe.options import TASKS
from f2llm_pipeline.rows.counts import Fate, drops_of
from f2llm_pipeline.sources.fetching import files_to_read
from f2llm_pipeline.sources.locate import SourceName
from f2llm_pipeline.storage.downloads import missing_bytes

type Entry = dict[str, Any]

# For configs that have no bins of their own.
_SHOWN_EDGES = (100, 300)
_THRESHOLDS = (0.8, 0.85, 0.9, 0.95, 0.97, 0.99, 1.0)
_HISTOGRAM_BARS = 50
_ELIGIBLE = (Fate.TRAIN, Fate.NOT_SAMPLED)


@shows_options
def inspect(
    source: SourceName = None,
    name: str | None = None,
    *,
    revision: str | None = None,
    token: Token = None,
    cache_dir: PathName | None = None,
    workers: int | None = None,
    progress: bool = True,
    **options: Unpack[Options],
) -> Inspection:
    """Show what `load_dataset` would give for the same arguments, reading only what a plan needs.

    The result shows as tables in a notebook, and has `.plot()`.

    >>> inspect("sample", "lenbalanced", size=30, progress=False).rows_kept
    30
    """
    with closing(LocalWorkers(workers, progress)) as executor, explaining_os_errors():
        opener = JobOpener(source, revision, token, Cache.under(cache_dir), executor)
        return _inspect(opener.open(name, options, measures_lengths=True), executor)


def _inspect(job: Job, executor: Executor) -> Inspection:
    recipe = job.recipe
    tokens = TokenCounts(job.tokenizer or find_tokenizer(recipe.tokenizer, None), recipe.max_length)
    own_threshold = [] if recipe.nv_threshold == "off" else [recipe.nv_threshold]
    passing = PassingNegatives(tuple(sorted({*_THRESHOLDS, *own_threshold})))
    statistics: list[RowStatistic] = [tokens, TaskTypes()]
    files = zip(job.source.files, job.shards, strict=True)
    scored = [(shards, passing) for file, shards in files if file.form.is_scored]
    gather([*needs_of(job, *statistics), *scored], job.cache, executor)

    ledger, supply = decide(job)
    fits = supply is None or supply.suffices
    if not fits:
        ledger.fates[ledger.fates == Fate.TRAIN] = Fate.NOT_SAMPLED
    fates = ledger.counts()
    eligible = fates["train"] + fates["not_sampled"]
    written = [
        (file, int((own <= Fate.VALIDATION).sum()))
        for file, own in zip(job.source.files, ledger.by_file(), strict=True)
    ]
    needed = [file for file, rows in written if rows or not (fits or file.fate_of_all(recipe))]
    return Inspection(
        config=job.name,
        layout=job.source.title,
        size=recipe.size,
        fits=fits,
        shortfall=str(supply.shortfall()) if supply and not fits else None,
        largest_size=supply.largest_size if supply else eligible,
        rows_read=job.source.rows_read,
        rows_eligible=eligible,
        rows_kept=fates["train"],
        validation_rows=fates["validation"],
        dropped=drops_of(fates),
        sources=_sources(ledger),
        **_lengths(ledger, tokens),
        download_bytes=missing_bytes(files_to_read(needed)),
        output_bytes=asdict(estimate_output(recipe, written)),
        scores=_scores(ledger, passing) if scored else None,
        columns=job.source.columns,
        skipped_files=job.source.skipped_files,
        evaluation_files=ledger.evaluation_files(),
    )


def _sources(ledger: Ledger) -> list[Entry]:
    counts: dict[tuple[str, str], Any] = defaultdict(lambda: np.zeros(len(Fate), int))
    for block in ledger.blocks(*Fate):
        if fate := block.file.fate_of_all(ledger.job.recipe):
            counts[block.file.source_name, str(block.file.task)][fate] += len(block.rows)
            continue
        for source, own in block.by_source():
            tasks, fates = own.statistic(TaskTypes()), ledger.fates[own.places]
            for task in np.unique(tasks):
                counts[source, TASKS[task]] += np.bincount(
                    fates[tasks == task], minlength=len(Fate)
                )
    return [
        {
            "source": source,
            "task": task,
            "rows": int(by_fate.sum()),
            "eligible": int(by_fate[list(_ELIGIBLE)].sum()),
            "kept": int(by_fate[Fate.TRAIN]),
        }
        for (source, task), by_fate in sorted(counts.items())
    ]


def _lengths(ledger: Ledger, tokens: TokenCounts) -> Entry:
    recipe = ledger.job.recipe
    edges = recipe.length_edges or [edge for edge in _SHOWN_EDGES if edge <= recipe.max_length]
    bins: list[Entry] = [{"tokens": label} for label in bin_labels(edges)]
    overall: Entry = {"tokens": "all"}
    bar = max(1, recipe.max_length // _HISTOGRAM_BARS)
    starts = np.arange(0, recipe.max_length + 1, bar)
    histogram: Entry = {"starts": starts.tolist(), "width": bar, "edges": list(edges)}
    stages: dict[str, Iterable[Block]] = {
        "eligible": ledger.blocks(*_ELIGIBLE),
        "kept": ledger.blocks(),
    }
    for stage, blocks in stages.items():
        heights = np.zeros(len(starts), int)
        mixes: list[Counter[str]] = [Counter() for _ in bins]
        for source, block in chain.from_iterable(each.by_source() for each in blocks):
            lengths = block.statistic(tokens)
            heights += np.bincount(lengths // bar, minlength=len(starts))
            for number, rows in enumerate(np.bincount(bin_of(lengths, edges)).tolist()):
                mixes[number][source] += rows
        histogram[stage] = heights.tolist()
        for entry, mix in zip([*bins, overall], [*mixes, sum(mixes, Counter())], strict=True):
            entry |= {stage: mix.total(), f"{stage}_sources": dict((+mix).most_common())}
    return {"bins": bins, "all_lengths": overall, "histogram": histogram}


def _scores(ledger: Ledger, passing: PassingNegatives) -> Entry:
    """Rows and negatives that each threshold would keep, before the filters and sampling."""
    recipe = ledger.job.recipe
    most = None if recipe.neg_k == "all" else recipe.neg_k
    rows = negatives = np.zeros(len(passing.thresholds), int)
    with_scores = [fate for fate in Fate if not Fate.VALIDATION < fate <= Fate.MISSING_SCORE]
    judged = 0
    for block in (each for each in ledger.blocks(*with_scores) if each.file.form.is_scored):
        counts = block.statistic(passing).astype(np.int32)
        counts[counts < recipe.min_negatives] = 0
        rows = rows + np.count_nonzero(counts, axis=0)
        negatives = negatives + counts.clip(0, most).sum(axis=0)
        judged += len(counts)
    missing = int((ledger.fates == Fate.MISSING_SCORE).sum())
    return {
        "nv_threshold": recipe.nv_threshold,
        "missing_positive_score": missing,
        "missing_share": missing / max(1, missing + judged),
        "thresholds": [
            {"threshold": threshold, "rows": int(kept), "negatives": int(count)}
            for threshold, kept, count in zip(passing.thresholds, rows, negatives, strict=True)
        ],
    }
