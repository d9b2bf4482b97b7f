"""Every use of a private hook of `datasets`."""

import copy
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import datasets
from datasets.exceptions import DatasetGenerationError
from datasets.iterable_dataset import ExamplesIterable

from f2llm_pipeline.base.errors import F2LLMError

SHARDS = "shards"
_PREPARING = ContextVar("preparing", default=False)


@contextmanager
def stoppable_workers() -> Iterator[None]:
    """`datasets` forks its workers, ends them with SIGTERM and waits for them without a limit.

    A handler that they inherit, such as Ray's or Lightning's, can miss or ignore that signal.
    """
    token = _PREPARING.set(True)
    try:
        yield
    finally:
        _PREPARING.reset(token)


def _drop_inherited_handler() -> None:
    if _PREPARING.get():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_inherited_handler)


def prepare_from_tables(builder: Any, **arguments: Any) -> Iterator[Any]:
    """Write `builder._generate_tables` straight to Arrow, and let our errors out as they are."""
    wanted = ("gen_kwargs", "fpath", "file_format", "max_shard_size", "job_id")
    try:
        yield from datasets.ArrowBasedBuilder._prepare_split_single(
            builder, **{name: arguments[name] for name in wanted}
        )
    except DatasetGenerationError as wrapped:
        if isinstance(wrapped.__cause__, F2LLMError):
            raise wrapped.__cause__ from None
        raise


def random_generators(stream: Any) -> Iterator[Any]:
    """The NumPy generators that decide the order of a stream's rows."""
    steps = [stream._ex_iterable]
    while steps:
        step = steps.pop()
        if hasattr(step, "generator"):
            yield step.generator
        steps += [step.ex_iterable] if hasattr(step, "ex_iterable") else []
        steps += getattr(step, "ex_iterables", [])


class TypedExamples(ExamplesIterable):  # type: ignore[misc]
    """Rows that already fit their features, which spares `datasets` encoding each one again."""

    def __init__(self, generate: Callable[..., Any], shards: list[Any], features: Any) -> None:
        super().__init__(generate, {SHARDS: shards})
        self._features = features

    @property
    def is_typed(self) -> bool:
        return True

    @property
    def features(self) -> Any:
        return self._features

    # The base class would answer these three with untyped iterables.

    def shuffle_data_sources(self, generator: Any) -> TypedExamples:
        return self._with_shards(copy.deepcopy(generator).permutation(self.num_shards))

    def shard_data_sources(self, num_shards: int, index: int, contiguous: bool = True) -> Any:
        return self._with_shards(self.split_shard_indices_by_worker(num_shards, index, contiguous))

    def reshard_data_sources(self) -> TypedExamples:
        return self._with_shards(range(self.num_shards))

    @property
    def num_shards(self) -> int:
        return len(self.kwargs[SHARDS])

    def _with_shards(self, indices: Any) -> TypedExamples:
        shards = [self.kwargs[SHARDS][index] for index in indices]
        return TypedExamples(self.generate_examples_fn, shards, self._features)
