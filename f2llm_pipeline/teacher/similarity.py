"""A bi-encoder's similarity, on the CPU through NumPy or on any device through PyTorch."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from f2llm_pipeline.base.arrays import Array

# Vectors for cosines are stored at unit length, so those are products too.
_DISTANCE_ORDERS = {"euclidean": 2, "manhattan": 1}


def paired(similarity: str, queries: Array, documents: Array) -> Array:
    """Each query with the document beside it."""
    if order := _DISTANCE_ORDERS.get(similarity):
        return np.asarray(-np.linalg.norm(queries - documents, order, axis=1))
    return np.asarray(np.einsum("ij,ij->i", queries, documents))


class OnNumPy:
    rows_at_once = 512  # so that a block of scores stays in the processor's cache

    def put(self, values: Array) -> Any:
        return values.astype(np.float32) if values.dtype == np.float16 else values

    def get(self, values: Any) -> Array:
        return np.asarray(values)

    def scores(self, queries: Any, documents: Any) -> Any:
        return queries @ documents.T

    def places(self, mask: Any) -> Any:
        return np.flatnonzero(mask)

    @contextmanager
    def spreading(self, blocks: int) -> Iterator[Any]:
        """A `map` over blocks of rows. BLAS's threads would idle while scores are compared."""
        from threadpoolctl import ThreadpoolController

        blas = ThreadpoolController().select(user_api="blas")
        threads = max((each["num_threads"] for each in blas.info()), default=1)
        with blas.limit(limits=max(1, threads // blocks)), ThreadPoolExecutor(threads) as pool:
            yield pool.map


class OnTorch(OnNumPy):
    def __init__(self, device: str, similarity: str) -> None:
        import torch

        self._torch, self._device = torch, device
        self._order = _DISTANCE_ORDERS.get(similarity)
        self.rows_at_once = OnNumPy.rows_at_once if device == "cpu" else 8192

    def put(self, values: Array) -> Any:
        tensor = self._torch.tensor(values, device=self._device)
        return tensor.float() if tensor.is_floating_point() else tensor

    def get(self, values: Any) -> Array:
        return np.asarray(values.cpu())

    def scores(self, queries: Any, documents: Any) -> Any:
        if self._order:
            return -self._torch.cdist(
                queries, documents, self._order, "donot_use_mm_for_euclid_dist"
            )
        return queries @ documents.T

    def places(self, mask: Any) -> Any:
        return mask.reshape(-1).nonzero()[:, 0]

    @contextmanager
    def spreading(self, blocks: int) -> Iterator[Any]:
        yield map


def arithmetic(device: str, similarity: str) -> OnNumPy:
    on_numpy = device == "cpu" and similarity not in _DISTANCE_ORDERS
    return OnNumPy() if on_numpy else OnTorch(device, similarity)
