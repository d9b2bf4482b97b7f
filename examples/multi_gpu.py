"""Streaming on several ranks. Run it with: torchrun --nproc-per-node 2 examples/multi_gpu.py"""

import argparse

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

from f2llm_tevatron import load_dataset, split_by_rank

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--source", default="sample")
    parser.add_argument("--start-method")
    arguments = parser.parse_args()
    dist.init_process_group("gloo")  # "nccl" on GPUs

    rows = load_dataset(arguments.source, name="lenbalanced_680k", split="train", streaming=True)
    # Every rank must shuffle with the same seed, and before the split.
    rows = split_by_rank(rows.shuffle(seed=0), dist.get_rank(), dist.get_world_size())
    loader = DataLoader(
        rows,
        batch_size=8,
        num_workers=2,
        collate_fn=list,
        multiprocessing_context=arguments.start_method,
    )
    for epoch in range(2):
        rows.set_epoch(epoch)
        seen = []
        for batch in loader:
            seen += [row["query_id"] for row in batch]
            dist.all_reduce(torch.ones(1))  # like a training step, this waits for every rank
        by_rank = [[] for _ in range(dist.get_world_size())]
        dist.all_gather_object(by_rank, seen)
        if dist.get_rank() == 0:
            distinct = len(set().union(*by_rank))
            print(
                f"epoch {epoch}: rows by rank {[len(ids) for ids in by_rank]}, {distinct} distinct"
            )
    dist.destroy_process_group()
