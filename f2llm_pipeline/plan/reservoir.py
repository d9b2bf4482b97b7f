"""The priority reservoir: keep the rows with the smallest keys."""

import numpy as np

from f2llm_pipeline.base.arrays import Array


class Reservoir:
    """Holds about twice its quota at most, however many rows are offered."""

    def __init__(self, quota: int) -> None:
        self.quota = quota
        self.offered = 0
        self._keys = [np.empty(0, np.uint64)]
        self._rows = [np.empty(0, np.int64)]
        self._held = 0

    def offer(self, keys: Array, rows: Array) -> None:
        """Rows must come in source order: of equal keys, the earlier one wins."""
        self.offered += len(keys)
        self._held += len(keys)
        self._keys.append(keys)
        self._rows.append(rows)
        if self._held > 2 * self.quota:
            self._shrink()

    def chosen(self) -> Array:
        self._shrink()
        return self._rows[0]

    def _shrink(self) -> None:
        keys, rows = np.concatenate(self._keys), np.concatenate(self._rows)
        if len(keys) > self.quota:
            first_out = np.partition(keys, self.quota)[self.quota]
            kept = keys < first_out
            kept[np.flatnonzero(keys == first_out)[: self.quota - kept.sum()]] = True
            keys, rows = keys[kept], rows[kept]
        self._keys, self._rows, self._held = [keys], [rows], len(keys)
