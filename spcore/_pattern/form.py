"""All that is known of a pattern without looking at its entries."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from spcore._dense import Shape, is_symbolic

_TRANSPOSES = {"coo": "coo", "csr": "csc", "csc": "csr", "bsr": "bsc", "bsc": "bsr"}
_BLOCKED = {"coo": "bsr", "csr": "bsr", "csc": "bsc", "bsr": "bsr", "bsc": "bsc"}
_INT32, _INT64 = np.dtype("int32"), np.dtype("int64")
LAYOUTS = tuple(_TRANSPOSES)
LARGEST_INDEX = 2**63 - 1

Kinds: TypeAlias = tuple[int | None, ...]
"""For batch axes, the size of each that is a pattern's own, and None for each that is shared."""


class Form:
    """A layout, the shape of one matrix, the block size and the kind of each batch axis.

    ``batch`` describes the last batch axes of an array: a size for each axis that is the
    pattern's own (a pattern per matrix), and None for each that is shared. It never starts with
    None, since all axes in front of it are shared anyway.

    The pattern's own matrices are *folded* along the diagonal of one large matrix, so structure
    work and kernels see two dimensions whatever the batch.

    A form is never changed. It compares, hashes and unpacks as its four arguments.
    """

    def __init__(
        self,
        layout: str,
        shape: tuple[int, int],
        blocksize: tuple[int, int] = (1, 1),
        batch: Kinds = (),
    ) -> None:
        if not isinstance(layout, str) or layout not in _TRANSPOSES:
            raise ValueError(f"layout is {layout!r}, but must be one of {', '.join(_TRANSPOSES)}")
        if len(shape) != 2:
            raise ValueError(f"shape is {shape}, but a sparse array has at least two dimensions")
        self._fields = layout, shape, blocksize, batch
        self.layout, self.shape, self.blocksize, self.batch = self._fields
        self.compressed = layout != "coo"
        self.by_columns = layout in ("csc", "bsc")  # whether sorted entries run column by column
        self.block: Shape = ()  # the axes that the values have after the axis of entries
        self.grid = shape  # the rows and columns of blocks in one matrix
        if layout in ("bsr", "bsc"):
            if len(blocksize) != 2 or blocksize[0] < 1 or blocksize[1] < 1:
                raise ValueError(f"blocksize is {blocksize}, but must be two positive integers")
            self.block, self.grid = blocksize, (shape[0] // blocksize[0], shape[1] // blocksize[1])
        elif blocksize != (1, 1):
            raise ValueError(
                f"blocksize is {blocksize}, but {layout} has no blocks; use bsr or bsc"
            )
        self.own: Shape = ()  # the sizes of the pattern's own batch axes
        self.matrices = 1
        self.extent = self.grid  # the rows and columns of blocks in the folded matrix
        if batch:
            self.own = tuple([size for size in batch if size is not None])
            self.matrices = math.prod(self.own)
            self.extent = self.matrices * self.grid[0], self.matrices * self.grid[1]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fields)

    def __eq__(self, other: object) -> bool:
        return type(other) is Form and self._fields == other._fields

    def __hash__(self) -> int:
        return hash(self._fields)

    def __repr__(self) -> str:
        return f"Form{self._fields}"

    def _replace(self, **changes: Any) -> Form:
        fields: Any = {"shape": self.shape, "blocksize": self.blocksize, "batch": self.batch}
        return Form(self.layout, **fields | changes)

    @property
    def T(self) -> Form:
        return Form(_TRANSPOSES[self.layout], self.shape[::-1], self.blocksize[::-1], self.batch)

    @property
    def unblocked(self) -> Form:
        """The form with single entries in place of any blocks."""
        return (
            Form("csc" if self.by_columns else "csr", self.shape, (1, 1), self.batch)
            if self.block
            else self
        )

    @property
    def by_rows(self) -> Form:
        """The form that compresses the rows of the same blocks."""
        return Form("bsr" if self.block else "csr", self.shape, self.blocksize, self.batch)

    def kinds(self, axes: int) -> Kinds:
        """``batch`` for an array with this many batch axes."""
        return (None,) * (axes - len(self.batch)) + self.batch

    def major_first(self, row: Any, col: Any) -> tuple[Any, Any]:
        """The pair in the order that this layout sorts by. It is its own inverse."""
        return (col, row) if self.by_columns else (row, col)

    def batch_shape(self, shared: Shape) -> Shape:
        """The batch shape of an array whose values have the leading axes ``shared``."""
        if not self.batch:
            return shared
        sizes = list(shared)
        last = [sizes.pop() if size is None else size for size in reversed(self.batch)]
        return (*sizes, *reversed(last))

    def copies_shape(self, shared: Shape) -> Shape:
        """``batch_shape`` with 1 for each own axis: how the values' copies lie in the batch."""
        return self.with_batch(tuple(own and 1 for own in self.batch)).batch_shape(shared)

    def shared_shape(self, batch: tuple[Any, ...]) -> Shape:
        """The leading axes of the values of an array whose batch shape is ``batch``."""
        kinds = self.kinds(len(batch))
        return tuple(size for size, own in zip(batch, kinds, strict=True) if own is None)

    def with_batch(self, batch: Kinds) -> Form:
        while batch and batch[0] is None:
            batch = batch[1:]
        return Form(self.layout, self.shape, self.blocksize, batch)

    def converted(self, layout: str | None, blocksize: Any = None) -> Form:
        """The form in another layout, block size or both, as a user may spell them."""
        if layout is None:
            layout = self.layout if blocksize is None else _BLOCKED[self.layout]
        if blocksize is None:
            blocksize = self.blocksize if layout in ("bsr", "bsc") else (1, 1)
        else:
            is_number = type(blocksize) is not tuple and np.ndim(blocksize) == 0
            blocksize = as_sizes((blocksize, blocksize) if is_number else blocksize, "blocksize")
        return Form(layout, self.shape, blocksize, self.batch).checked()

    def checked(self) -> Form:
        """This form, if a pattern can have its sizes."""
        sizes = as_sizes((*self.own, *self.shape), "shape")
        (rows, cols), (height, width) = self.shape, self.blocksize
        if rows % height or cols % width:
            raise ValueError(f"blocksize {self.blocksize} does not divide the shape {self.shape}")
        for size in self.shape:
            if (self.matrices or 1) * (size or 1) >= LARGEST_INDEX:
                raise ValueError(
                    f"shape is {sizes}, but rows and columns must be counted in 63 bits"
                )
        return self


def as_sizes(sizes: Any, name: str) -> Any:
    """A tuple of Python integers, none of them negative."""
    try:
        result = tuple(
            [n if type(n) is int or is_symbolic(n) else operator.index(n) for n in sizes]
        )
    except TypeError:
        raise TypeError(f"{name} is {sizes!r}, but must be a sequence of integers") from None
    for size in result:
        if size < 0:
            raise ValueError(f"{name} is {result}, but sizes cannot be negative")
    return result


def index_dtype(*sizes: int) -> np.dtype:
    """The narrowest index type that counts up to all the ``sizes``."""
    for size in sizes:
        if size >= 2**31:
            return _INT64
    return _INT32
