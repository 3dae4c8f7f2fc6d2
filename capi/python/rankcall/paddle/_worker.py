"""A trainer's calls to the servers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray

from .. import ps
from .._errors import StateError
from ._paths import resolve

_FLOATS_PER_BATCH = 1 << 20


class Worker:
    """Stands in for Paddle's `DistFleetWrapper`, which only logs most failures.

    These methods have its names and go through our client, so they raise. All others are Paddle's.
    """

    def __init__(self, wrapper: Any, client: ps.Client, geo_tables: dict[int, Any]) -> None:
        self._wrapper = wrapper
        self.client = client
        self.geo_tables = geo_tables

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wrapper, name)

    def save_all_model(self, path: str, mode: int) -> None:
        self.save_one_model(ps.ALL_TABLES, path, mode)

    def save_one_model(self, table: int, path: str, mode: int) -> None:
        self.client.save(table, resolve(path), mode).result()

    def load_model(self, path: str, mode: int) -> None:
        self.load_one_table(ps.ALL_TABLES, path, mode)

    def load_one_table(self, table: int, path: str, mode: int) -> None:
        """The save records its own mode."""
        self.client.load(table, resolve(path)).result()
        # A geo trainer has its own copy of the rows, and fetches only those that have been pushed to.
        for geo in self.geo_tables:
            if table in (geo, ps.ALL_TABLES):
                for keys in self._geo_batches(geo):
                    zeros = np.zeros((len(keys), self.client.shape(geo).push_width), np.float32)
                    self.client.push_sparse(geo, keys, zeros).result()

    def shrink_sparse_table(self, table: int, threshold: int) -> None:
        """Paddle's servers ignore the threshold too."""
        self.client.shrink(table).result()

    def push_dense_params(self, scope: Any, table: int, names: Sequence[str]) -> None:
        self.client.push_dense_param(table, [np.array(_tensor(scope, name)) for name in names]).result()

    def pull_dense_params(self, scope: Any, table: int, names: Sequence[str]) -> None:
        tensors = [_tensor(scope, name) for name in names]
        pieces = [np.empty(tensor.shape(), np.float32) for tensor in tensors]
        for tensor, piece in zip(tensors, self.client.pull_dense(table, pieces).result()):
            tensor.set(piece, paddle.CPUPlace())

    def pull_geo_table(self, scope: Any, table: int) -> None:
        """Fills the trainer's own copy of an embedding."""
        tensor = _tensor(scope, self.geo_tables[table].table_name)
        rows = np.empty(tensor.shape(), np.float32)
        for keys in self._geo_batches(table):
            rows[keys] = self.client.pull_sparse(table, keys).result()
        tensor.set(rows, paddle.CPUPlace())

    def _geo_batches(self, table: int) -> Iterator[NDArray[np.int64]]:
        """All keys of a geo table, in pieces that fit into a call."""
        count = self.geo_tables[table].table_num
        batch = _FLOATS_PER_BATCH // self.client.shape(table).pull_width
        return (np.arange(first, min(first + batch, count)) for first in range(0, count, batch))


def _tensor(scope: Any, name: str) -> Any:
    variable = scope.find_var(name)
    if variable is None or not variable.get_tensor()._is_initialized():
        raise StateError(f"the scope has no value for {name}; run the startup program first")
    return variable.get_tensor()
