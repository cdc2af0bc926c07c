"""A cache for a function of array rows, for nodes that recur between integrals."""

from collections.abc import Callable, Sequence
from threading import Lock

import numpy as np

from .arrays import Array, iter_batches


class RowCache:
    """A thread-safe cache of results by row, cleared when its size exceeds `max_rows`."""

    def __init__(self, max_rows: int) -> None:
        self.max_rows = max_rows
        self._lock = Lock()
        self._indices: dict[bytes, int] = {}
        self._buffers: list[Array] = []  # one per output of the function, with spare capacity

    def __reduce__(self) -> tuple[type[RowCache], tuple[int]]:
        """Pickle and copy as an empty cache with a new lock."""
        return type(self), (self.max_rows,)

    def __call__(
        self, function: Callable[[Array], Sequence[Array]], rows: Array, elements_per_row: int
    ) -> list[Array]:
        """Return function(rows), evaluating only the uncached rows, in batches."""
        if rows.size:
            keys = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel().tolist()
        else:
            keys = [b""] * len(rows)
        with self._lock:
            if len(self._indices) > self.max_rows:
                self._indices = {}
                self._buffers = []
            misses = {key: index for index, key in enumerate(keys) if key not in self._indices}
            new_keys = list(misses)
            new_rows = rows[list(misses.values())]
            for batch in iter_batches(len(misses), elements_per_row):
                self._store_outputs(new_keys[batch], function(new_rows[batch]))
            indices = np.fromiter(map(self._indices.__getitem__, keys), np.intp, len(keys))
            return [buffer[indices] for buffer in self._buffers]

    def _store_outputs(self, keys: list[bytes], outputs: Sequence[Array]) -> None:
        start = len(self._indices)
        stop = start + len(keys)
        if not self._buffers or stop > len(self._buffers[0]):
            capacity = max(stop, min(2 * stop, self.max_rows))
            new_buffers = [np.empty((capacity, *output.shape[1:])) for output in outputs]
            for new_buffer, old_buffer in zip(new_buffers, self._buffers):
                new_buffer[:start] = old_buffer[:start]
            self._buffers = new_buffers
        for buffer, output in zip(self._buffers, outputs):
            buffer[start:stop] = output
        self._indices.update(zip(keys, range(start, stop)))
