"""All that is known of a pattern without looking at its entries."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from spcore._dense import Shape, is_symbolic

_TRANSPOSES = {"coo": "coo", "csr": "csc", "csc": "csr", "bsr": "bsc", "bsc": "bsr"}
_BLOCKED = {"coo": "bsr", "csr": "bsr", "csc": "bsc", "bsr": "bsr", "bsc": "bsc"}
LARGEST_INDEX = 2**63 - 1

Kinds: TypeAlias = tuple[int | None, ...]
"""For batch axes, the size of each that is a pattern's own, and None for each that is shared."""


class Form(NamedTuple):
    """A layout, the shape of one matrix, the block size and the kind of each batch axis.

    ``batch`` describes the last batch axes of an array: a size for each axis that is the
    pattern's own (a pattern per matrix), and None for each that is shared. It never starts with
    None, since all axes in front of it are shared anyway.

    The pattern's own matrices are *folded* along the diagonal of one large matrix, so structure
    work and kernels see two dimensions whatever the batch.
    """

    layout: str
    shape: tuple[int, int]
    blocksize: tuple[int, int] = (1, 1)
    batch: Kinds = ()

    @property
    def compressed(self) -> bool:
        return self.layout != "coo"

    @property
    def by_columns(self) -> bool:
        """Whether sorted entries run column by column."""
        return self.layout in ("csc", "bsc")

    @property
    def block(self) -> Shape:
        """The axes that the values have after the axis of entries."""
        return self.blocksize if self.layout in ("bsr", "bsc") else ()

    @property
    def own(self) -> Shape:
        """The sizes of the pattern's own batch axes."""
        return tuple(size for size in self.batch if size is not None)

    @property
    def matrices(self) -> int:
        return math.prod(self.own)

    @property
    def grid(self) -> tuple[int, int]:
        """The rows and columns of blocks in one matrix."""
        return self.shape[0] // self.blocksize[0], self.shape[1] // self.blocksize[1]

    @property
    def extent(self) -> tuple[int, int]:
        """The rows and columns of blocks in the folded matrix."""
        rows, cols = self.grid
        return self.matrices * rows, self.matrices * cols

    @property
    def T(self) -> Form:
        return Form(_TRANSPOSES[self.layout], self.shape[::-1], self.blocksize[::-1], self.batch)

    @property
    def unblocked(self) -> Form:
        """The form with single entries in place of any blocks."""
        return self.converted("csc" if self.by_columns else "csr") if self.block else self

    @property
    def by_rows(self) -> Form:
        """The form that compresses the rows of the same blocks."""
        return self._replace(layout="bsr" if self.block else "csr")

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

    def shared_shape(self, batch: tuple[Any, ...]) -> Shape:
        """The leading axes of the values of an array whose batch shape is ``batch``."""
        kinds = self.kinds(len(batch))
        return tuple(size for size, own in zip(batch, kinds, strict=True) if own is None)

    def with_batch(self, batch: Kinds) -> Form:
        while batch and batch[0] is None:
            batch = batch[1:]
        return self._replace(batch=batch)

    def converted(self, layout: str | None, blocksize: Any = None) -> Form:
        """The form in another layout, block size or both, as a user may spell them."""
        if layout is None:
            layout = self.layout if blocksize is None else _BLOCKED[self.layout]
        if blocksize is None:
            blocksize = self.blocksize if layout in ("bsr", "bsc") else (1, 1)
        elif np.ndim(blocksize) == 0:
            blocksize = (blocksize, blocksize)
        return Form(layout, self.shape, as_sizes(blocksize, "blocksize"), self.batch).checked()

    def checked(self) -> Form:
        """This form, if a pattern can have it."""
        layout, shape, blocksize, _ = self
        if not isinstance(layout, str) or layout not in _TRANSPOSES:
            raise ValueError(f"layout is {layout!r}, but must be one of {', '.join(_TRANSPOSES)}")
        if len(shape) != 2:
            raise ValueError(f"shape is {shape}, but a sparse array has at least two dimensions")
        if len(blocksize) != 2 or min(blocksize) < 1:
            raise ValueError(f"blocksize is {blocksize}, but must be two positive integers")
        if blocksize != (1, 1) and not self.block:
            raise ValueError(
                f"blocksize is {blocksize}, but {layout} has no blocks; use bsr or bsc"
            )
        sizes = as_sizes((*self.own, *shape), "shape")
        if shape[0] % blocksize[0] or shape[1] % blocksize[1]:
            raise ValueError(f"blocksize {blocksize} does not divide the shape {shape}")
        if any(max(self.matrices, 1) * max(size, 1) >= LARGEST_INDEX for size in shape):
            raise ValueError(f"shape is {sizes}, but rows and columns must be counted in 63 bits")
        return self


def as_sizes(sizes: Any, name: str) -> Any:
    """A tuple of Python integers, none of them negative."""
    try:
        result = tuple(size if is_symbolic(size) else operator.index(size) for size in sizes)
    except TypeError:
        raise TypeError(f"{name} is {sizes!r}, but must be a sequence of integers") from None
    if any(size < 0 for size in result):
        raise ValueError(f"{name} is {result}, but sizes cannot be negative")
    return result


def index_dtype(*sizes: int) -> np.dtype:
    """The narrowest index type that counts up to all the ``sizes``."""
    return np.dtype(np.int32 if all(size < 2**31 for size in sizes) else np.int64)
