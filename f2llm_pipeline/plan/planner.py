"""From jobs to plans: the selections to convert, and the summary once they are converted."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, product

import numpy as np

from f2llm_pipeline.base.arrays import Array, between
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.executors import Executor
from f2llm_pipeline.plan.convert import ShardSelection
from f2llm_pipeline.plan.filters import apply_filters
from f2llm_pipeline.plan.gathering import Need, gather
from f2llm_pipeline.plan.job import Job
from f2llm_pipeline.plan.ledger import Block, Ledger
from f2llm_pipeline.plan.sampling import Supply, bin_labels, sample
from f2llm_pipeline.plan.statistics import (
    PairDigests,
    QueryDigests,
    RowStatistic,
    SourceNumbers,
    TokenCounts,
    Usability,
)
from f2llm_pipeline.plan.weights import MixSupply, sample_by_weight
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.rows.counts import Fate, RowCounts, drops_of, in_words, totals
from f2llm_pipeline.rows.summary import Summary
from f2llm_pipeline.sources.row_file import RowFile


@dataclass(frozen=True)
class Plan:
    job: Job
    selections: dict[str, list[ShardSelection]]  # by split, in source order
    # The drops known beforehand. Without a ledger, the others are met while converting.
    fates: Counter[str]
    bins: dict[str, int] = field(default_factory=dict)
    evaluation_files: dict[str, dict[str, int]] = field(default_factory=dict)

    @property
    def files(self) -> list[RowFile]:
        """The files that hold a selected row."""
        selections = (selection for split in self.selections.values() for selection in split)
        return list({each.shard.file.path: each.shard.file for each in selections}.values())

    def summary(self, counts: Mapping[str, Sequence[RowCounts]]) -> Summary:
        everything = [count for split in counts.values() for count in split]
        training = [
            count for split, own in counts.items() if split != "validation" for count in own
        ]
        sources, tasks, task_types = totals(training)
        names = self.job.split_of_source
        return Summary(
            rows_read=self.job.source.rows_read,
            rows_kept=sum(sources.values()),
            validation_rows=sum(totals(counts.get("validation", ()))[0].values()),
            dropped=drops_of(sum((Counter(count.fates) for count in everything), self.fates)),
            short_rows=sum(count.short_rows for count in everything),
            bins=self.bins,
            sources=sources,
            tasks=tasks,
            task_types={names.get(source, source): task for source, task in task_types.items()},
            columns=self.job.source.columns,
            skipped_files=self.job.source.skipped_files,
            evaluation_files=self.evaluation_files,
        )


def needs_of(job: Job, *extra: RowStatistic) -> Iterator[Need]:
    statistics: list[RowStatistic] = [Usability.under(job.recipe), *extra]
    if job.tokenizer:
        statistics.append(TokenCounts(job.tokenizer, job.recipe.max_length))
    if job.recipe.holdout:
        statistics.append(QueryDigests(punctuation_counts=True))
    if job.recipe.decontaminate:
        statistics.append(QueryDigests(punctuation_counts=False))
    if job.recipe.dedupe:
        statistics.append(PairDigests())
    for file, shards in zip(job.source.files, job.shards, strict=True):
        own = [SourceNumbers(file.sources)] if len(file.sources) > 1 else []
        yield from ((shards, statistic) for statistic in (*statistics, *own))
    if job.imitated:
        yield from needs_of(job.imitated)


def decide(job: Job) -> tuple[Ledger, Supply | MixSupply | None]:
    """Every row's fate, from statistics that are already gathered."""
    ledger, size = _eligible(job), job.recipe.size
    if size == "all":
        return ledger, None
    if job.recipe.source_weights:
        model = _eligible(job.imitated) if job.imitated else None
        return ledger, sample_by_weight(ledger, size, model)
    return ledger, sample(ledger, size)


def _eligible(job: Job) -> Ledger:
    ledger = Ledger(job)
    _require_rows(ledger)
    apply_filters(ledger)
    _require_rows(ledger)
    return ledger


def _require_rows(ledger: Ledger) -> None:
    if not ledger.running():
        reasons = in_words(drops := drops_of(ledger.counts()))
        raise F2LLMError(
            f"The source has no usable rows ({reasons}). Check its data, and the options that drop "
            "rows: tasks, min_negatives, nv_threshold, decontaminate, holdout."
            + " To read rows whatever their split column says, add --columns split=."
            * ("evaluation_split" in drops)
        )


def make_plans(jobs: Sequence[Job], executor: Executor) -> list[Plan]:
    """Jobs on one source share the pass that measures its rows."""
    planned = [job for job in jobs if job.recipe.needs_plan]
    if planned:
        gather((need for job in planned for need in needs_of(job)), jobs[0].cache, executor)
    return [_from_ledger(job) if job.recipe.needs_plan else _every_row(job) for job in jobs]


def _rows_by_split(job: Job, file: RowFile, fates: Array) -> Iterator[tuple[str, Array]]:
    training, validation = (
        np.flatnonzero(fates == fate).astype(np.uint32) for fate in (Fate.TRAIN, Fate.VALIDATION)
    )
    yield "validation", validation
    if not job.recipe.by_source:
        yield "train", training
    elif len(training):
        for source, places in Block(job, file, training, training).places_by_source():
            yield job.split_of_source[source], training[places]


def _recipe_of(job: Job, split: str) -> Recipe:
    """The validation split's negatives and order come from its own seed too."""
    return (
        replace(job.recipe, seed=job.recipe.holdout_seed) if split == "validation" else job.recipe
    )


def _from_ledger(job: Job) -> Plan:
    ledger, supply = decide(job)
    if supply and not supply.suffices:
        raise supply.shortfall()
    selections: dict[str, list[ShardSelection]] = {split: [] for split in job.splits}
    for file, shards, fates in zip(job.source.files, job.shards, ledger.by_file(), strict=True):
        for shard, (split, rows) in product(shards, _rows_by_split(job, file, fates)):
            if len(own := between(rows, shard.rows.start, shard.rows.stop)):
                selections[split].append(ShardSelection(shard, _recipe_of(job, split), own))
    selections = {split: each for split, each in selections.items() if each}
    bins = {}
    if supply and job.recipe.length_edges:
        bins = dict(zip(bin_labels(job.recipe.length_edges), supply.quotas, strict=True))
    return Plan(job, selections, ledger.counts(), bins, ledger.evaluation_files())


def _every_row(job: Job) -> Plan:
    fates = Counter(job.source.dropped)
    for file in job.source.files:
        if fate := file.fate_of_all(job.recipe):
            fates[fate.name.lower()] += file.rows
    selections: dict[str, list[ShardSelection]] = {split: [] for split in job.splits}
    for shard in chain.from_iterable(job.shards):
        split = shard.file.split
        selections[split].append(ShardSelection(shard, _recipe_of(job, split), None))
    return Plan(job, selections, fates)


def require_a_row(plan: Plan, executor: Executor) -> None:
    """Refuse a source with no usable rows. Nearly always, its first few rows settle that."""
    job = plan.job
    if job.recipe.needs_plan:
        return
    usability = Usability.under(job.recipe)
    for selection in plan.selections["train"][:1]:
        batches = selection.shard.file.read(
            selection.shard.groups, None, usability.negatives_needed
        )
        if any((usability.of(batch) == Fate.TRAIN).any() for batch in batches):
            return
    gather(needs_of(job), job.cache, executor)
    decide(job)
