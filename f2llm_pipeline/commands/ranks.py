"""Dealing a stream's rows out to the ranks of a distributed run."""

import sys
from functools import partial
from itertools import count
from typing import Any

from f2llm_pipeline.base.cache import digest
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.commands.datasets_hooks import random_generators

# NumPy fills an unseeded generator with 128 random bits, which nearly always exceed this.
_LARGEST_SEED = 2**96
_REMEDY = "Give .shuffle() and interleave_datasets() one seed, the same on every rank."
_splits_made = count()


def split_by_rank(stream: Any, rank: int, world_size: int) -> Any:
    """This rank's share of any streaming dataset: as many rows and batches as every other rank's.

    Ranks take turns, and each DataLoader worker leaves out its last, incomplete turn. So all ranks
    must see the rows in one order, and a stream that was shuffled without a seed is refused.

    >>> from f2llm_tevatron import load_dataset
    >>> stream = load_dataset("sample", name="680k", split="train", size=11, streaming=True)
    >>> [len(list(split_by_rank(stream, rank, 2))) for rank in (0, 1)]
    [5, 5]
    """
    if not 0 <= rank < world_size:
        raise F2LLMError(f"rank={rank} is not valid. Give 0 to world_size - 1.")
    if world_size > 1:
        generators = [generator.bit_generator for generator in random_generators(stream)]
        seeds = [getattr(generator.seed_seq, "entropy", None) for generator in generators]
        if any(isinstance(seed, int) and seed > _LARGEST_SEED for seed in seeds):
            raise F2LLMError(
                f"The stream's order has no seed, so ranks would share rows. {_REMEDY}"
            )
        _require_agreement(digest([str(each.state) for each in generators]), rank, world_size)
    turns = {"batched": True, "batch_size": world_size, "drop_last_batch": True}
    return stream.map(partial(_row_of_turn, rank), features=stream.features, **turns)


def _row_of_turn(rank: int, turn: Any) -> dict[str, Any]:
    return {column: turn[column][rank : rank + 1] for column in turn}


def _require_agreement(order: str, rank: int, world_size: int) -> None:
    """Compare with the first rank that got here. It goes through the store, so no rank waits."""
    dist = sys.modules.get("torch.distributed")
    if not (dist and dist.is_available() and dist.is_initialized()):
        return
    if (rank, world_size) == (dist.get_rank(), dist.get_world_size()):
        store = dist.group.WORLD.get_group_store()
        if store.compare_set(f"f2llm-tevatron/{next(_splits_made)}", "", order).decode() != order:
            raise F2LLMError(f"The ranks have different seeds, so they would share rows. {_REMEDY}")
