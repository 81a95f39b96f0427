"""One rank's rows, renumbered for local products. No pattern here moves or copies the values."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from mpi4py import MPI

from spcore._dense import Array, to_device
from spcore._mpi.exchange import Exchange, Places
from spcore._pattern import Pattern
from spcore._pattern.structure import renumbered

LARGEST_EDGE = 0.25
"""The edge is computed twice, so past this share of the entries overlapping does not pay."""


class Plan:
    """The exchange, and the local patterns that go with it.

    *Ghosts* are the columns that these rows name and that other ranks own. The *edge* is the rows
    that name a ghost. While ghosts are on their way, all rows are multiplied on the ``interior``
    pattern; the edge rows come out wrong there, and are then done again on the ``edge`` pattern.
    """

    def __init__(
        self, comm: MPI.Intracomm, pattern: Pattern, row_starts: np.ndarray, col_starts: np.ndarray
    ) -> None:
        self.comm, self.pattern = comm, pattern
        self.shape = (int(row_starts[-1]), int(col_starts[-1]))
        self.rows = slice(*map(int, row_starts[comm.rank : comm.rank + 2]))
        self.cols = slice(*map(int, col_starts[comm.rank : comm.rank + 2]))
        height, width = pattern.blocksize
        self._first, self._owned = self.cols.start // width, self.own_count // width

        row, col, is_ghost = self._entries()
        self._ghosts = np.unique(col[is_ghost])
        self.ghost_count = len(self._ghosts) * width
        self.exchange = Exchange(comm, _elements(self._ghosts, width), col_starts, pattern.device)

        edge_rows = np.unique(row[is_ghost])
        entries = np.flatnonzero(np.isin(row, edge_rows))
        self.overlaps = self._owned > 0 and len(entries) <= LARGEST_EDGE * len(row)
        if self.overlaps:
            near = np.unique(col[entries][~is_ghost[entries]])
            self.edge = self._local(
                np.searchsorted(edge_rows, row[entries]),
                self._numbers(col[entries], is_ghost[entries], near),
                (len(edge_rows), len(near) + len(self._ghosts)),
            )
            self.edge_entries = Places(entries, pattern.device)
            self.edge_rows = Places(_elements(edge_rows, height), pattern.device)
            self.edge_cols = Places(_elements(near - self._first, width), pattern.device)

    @property
    def own_count(self) -> int:
        return self.cols.stop - self.cols.start

    @cached_property
    def whole(self) -> Pattern:
        """All rows, on the owned columns and then the ghosts."""
        row, col, is_ghost = self._entries()
        owned = self._first + np.arange(self._owned)
        grid = (self.pattern.form.grid[0], self._owned + len(self._ghosts))
        return self._local(row, self._numbers(col, is_ghost, owned), grid)

    @cached_property
    def interior(self) -> Pattern:
        """All rows, on the owned columns. The edge's entries stand in the first."""
        return self._without_edge(0, self._owned)

    @cached_property
    def interior_for_transpose(self) -> Pattern:
        """The same with the edge's entries in one more column, whose sums are thrown away."""
        return self._without_edge(self._owned, self._owned + 1)

    def _entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        row, col = (to_device(x, "cpu") for x in self.pattern.coordinates)
        return row, col, (col < self._first) | (col >= self._first + self._owned)

    def _numbers(self, col: np.ndarray, is_ghost: np.ndarray, owned: np.ndarray) -> np.ndarray:
        """The place of each column among ``owned`` followed by the ghosts."""
        numbers = np.searchsorted(owned, col)
        numbers[is_ghost] = len(owned) + np.searchsorted(self._ghosts, col[is_ghost])
        return numbers

    def _without_edge(self, edge_column: int, cols: int) -> Pattern:
        row, col, is_ghost = self._entries()
        col = np.where(np.isin(row, row[is_ghost]), edge_column, col - self._first)
        return self._local(row, col, (self.pattern.form.grid[0], cols))

    def _local(self, row: Array, col: Array, grid: tuple[int, int]) -> Pattern:
        device = self.pattern.device
        return renumbered(self.pattern, to_device(row, device), to_device(col, device), grid)


def _elements(blocks: np.ndarray, size: int) -> np.ndarray:
    return (blocks.astype(np.int64)[:, None] * size + np.arange(size)).ravel()
