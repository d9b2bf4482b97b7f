"""From jobs to plans: the pieces to convert, and the summary once they are converted."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from f2llm_pipeline.errors import F2LLMError
from f2llm_pipeline.executors import Executor
from f2llm_pipeline.job import Job
from f2llm_pipeline.plan.facts import (
    Fact,
    PairDigests,
    QueryDigests,
    TokenCounts,
    Usability,
    gather,
)
from f2llm_pipeline.plan.filters import apply_filters
from f2llm_pipeline.plan.ledger import Ledger
from f2llm_pipeline.plan.sampling import Supply, bin_labels, draw
from f2llm_pipeline.shards import Piece, Shard
from f2llm_pipeline.summary import Fate, Summary, Tally, drops_of


@dataclass(frozen=True)
class Plan:
    job: Job
    pieces: dict[str, list[Piece]]  # by split, in source order
    # The drops known beforehand. Without a ledger, the others are met while converting.
    fates: Counter[str]
    bins: dict[str, int]

    def summary(self, tallies: Mapping[str, Sequence[Tally]]) -> Summary:
        everything = [tally for split in tallies.values() for tally in split]
        sources: Counter[str] = Counter()
        for piece, tally in zip(self.pieces["train"], tallies["train"], strict=True):
            sources[piece.shard.file.name] += tally.fates.get("train", 0)
        tasks = sum((Counter(tally.tasks) for tally in tallies["train"]), Counter[str]())
        return Summary(
            rows_read=sum(file.rows for file in self.job.source.files),
            rows_kept=sources.total(),
            validation_rows=self.job.recipe.holdout,
            dropped=drops_of(sum((Counter(tally.fates) for tally in everything), self.fates)),
            short_rows=sum(tally.short_rows for tally in everything),
            bins=self.bins,
            sources=dict(+sources),
            tasks=dict(sorted(tasks.items())),
        )


def needs_of(job: Job, *extra: Fact) -> Iterator[tuple[list[Shard], Fact]]:
    facts: list[Fact] = [Usability.under(job.recipe), *extra]
    if job.tokenizer:
        facts.append(TokenCounts(job.tokenizer, job.recipe.max_length))
    if job.recipe.holdout or job.recipe.decontaminate:
        facts.append(QueryDigests())
    if job.recipe.dedupe:
        facts.append(PairDigests())
    return ((shards, fact) for shards in job.shards for fact in facts)


def decide(job: Job) -> tuple[Ledger, Supply | None]:
    """Every row's fate, from facts that are already gathered."""
    ledger = Ledger(job)
    _require_rows(ledger)
    apply_filters(ledger)
    _require_rows(ledger)
    return ledger, None if job.recipe.size == "all" else draw(ledger, job.recipe.size)


def _require_rows(ledger: Ledger) -> None:
    if not ledger.running():
        drops = drops_of(ledger.counts()).items()
        reasons = ", ".join(f"{reason.replace('_', ' ')}: {count:,}" for reason, count in drops)
        raise F2LLMError(
            f"The source has no usable rows ({reasons}). Check its data, and the options that drop "
            "rows: tasks, min_negatives, nv_threshold, decontaminate, holdout."
        )


def make_plans(jobs: Sequence[Job], executor: Executor) -> list[Plan]:
    """Jobs on one source share the pass that measures its rows."""
    planned = [job for job in jobs if job.recipe.needs_plan]
    if planned:
        gather((need for job in planned for need in needs_of(job)), jobs[0].cache, executor)
    return [_from_ledger(job) if job.recipe.needs_plan else _every_row(job) for job in jobs]


def _from_ledger(job: Job) -> Plan:
    ledger, supply = decide(job)
    if supply and not supply.suffices:
        raise supply.shortfall()
    pieces: dict[str, list[Piece]] = {split: [] for split in job.splits}
    for shards, fates in zip(job.shards, ledger.by_file(), strict=True):
        for shard in shards:
            span = shard.rows
            for split, fate in job.splits.items():
                rows = span.start + np.flatnonzero(fates[span.start : span.stop] == fate)
                if len(rows):
                    pieces[split].append(Piece(shard, job.recipe, rows.astype(np.uint32)))
    bins = {}
    if supply and job.recipe.length_edges:
        bins = dict(zip(bin_labels(job.recipe.length_edges), supply.quotas, strict=True))
    return Plan(job, pieces, ledger.counts(), bins)


def _every_row(job: Job) -> Plan:
    fates: Counter[str] = Counter()
    for file in job.source.files:
        if fate := file.fate_of_all(job.recipe):
            fates[fate.name.lower()] += file.rows
    pieces = [Piece(shard, job.recipe, None) for shards in job.shards for shard in shards]
    return Plan(job, {"train": pieces}, fates, {})


def require_a_row(plan: Plan, executor: Executor) -> None:
    """Refuse a source with no usable rows. Nearly always, its first few rows settle that."""
    job = plan.job
    if job.recipe.needs_plan:
        return
    usability = Usability.under(job.recipe)
    for piece in plan.pieces["train"][:1]:
        batches = piece.shard.file.read(piece.shard.groups, None, usability.negatives_needed)
        if any((usability.of(batch) == Fate.TRAIN).any() for batch in batches):
            return
    gather(needs_of(job), job.cache, executor)
    decide(job)
