"""Masks of blocks for ``attention``. Their memory follows the stored blocks, never ``L * L``.

Each is a bool BSR array on the CPU. ``blocksize`` must divide the length; by default it is the
largest divisor up to 64. Masks of one block size combine: ``a + b`` is "or", and ``a * b`` "and".
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from spcore._array import SparseArray
from spcore._dense import as_dense, to_device, untracked
from spcore._operation import untraced
from spcore._ops.arguments import as_count
from spcore._ops.constructors import bsr
from spcore._ops.exchange import asarray
from spcore._ops.layouts import unshared
from spcore._pattern import Form
from spcore._pattern.checks import as_indices
from spcore._pattern.structure import assemble

__all__ = ["causal", "documents", "from_blocks", "global_tokens", "sliding_window"]


@untraced
def sliding_window(
    length: int, before: int, after: int = 0, *, blocksize: int | None = None
) -> SparseArray:
    """Each token sees itself, the ``before`` tokens before it and the ``after`` tokens after it.

    Parameters
    ----------
    length, before, after : int
    blocksize : int, optional
    """
    length = as_count(length, "length")
    before, after = min(as_count(before, "before"), length), min(as_count(after, "after"), length)
    token = np.arange(length)
    return _ranges(np.maximum(token - before, 0), np.minimum(token + after + 1, length), blocksize)


@untraced
def causal(length: int, *, blocksize: int | None = None) -> SparseArray:
    """Each token sees itself and all before it.

    To make another mask causal, pass ``is_causal=True`` to ``attention`` instead.

    Parameters
    ----------
    length : int
    blocksize : int, optional
    """
    return sliding_window(length, length, blocksize=blocksize)


@untraced
def documents(lengths: Any, *, blocksize: int | None = None) -> SparseArray:
    """Documents lie end to end, and each token sees the whole of its own.

    Parameters
    ----------
    lengths : array-like of int
        The tokens in each document.
    blocksize : int, optional
    """
    lengths = _integers(lengths, "lengths")
    ends = np.cumsum(lengths)
    return _ranges(np.repeat(ends - lengths, lengths), np.repeat(ends, lengths), blocksize)


@untraced
def global_tokens(length: int, tokens: Any, *, blocksize: int | None = None) -> SparseArray:
    """The given tokens see all, and all see them.

    Parameters
    ----------
    length : int
    tokens : array-like of int
        Their positions. Neighbours share blocks, and so cost less.
    blocksize : int, optional
    """
    length, tokens = as_count(length, "length"), _integers(tokens, "tokens")
    if tokens.max(initial=-1) >= length:
        raise IndexError(f"tokens has {tokens.max()}, but the length is {length}")
    size = _block_length(length, blocksize)
    is_global = np.zeros((length // size, size), bool)
    is_global.flat[tokens] = True
    some, every = np.meshgrid(np.flatnonzero(is_global.any(axis=1)), np.arange(length // size))
    row, col = np.append(some, every), np.append(every, some)
    return _on_blocks(
        length, size, row, col, lambda i, j: is_global[i, :, None] | is_global[j, None]
    )


@untraced
def from_blocks(grid: Any, blocksize: int | tuple[int, int]) -> SparseArray:
    """A whole block wherever ``grid`` is true. The values are a read-only view of one element.

    Parameters
    ----------
    grid : array-like or SparseArray
        ``(..., L / R, S / C)``. With batch axes, each matrix gets its own pattern.
    blocksize : int or (int, int)
        ``(R, C)``.
    """
    if isinstance(grid, SparseArray):
        grid = grid.with_values(untracked(grid.values)).to_device("cpu")
    else:
        grid = asarray(to_device(untracked(as_dense(grid, "grid")), "cpu"))
    grid = unshared(grid.asformat("csr")).eliminate_zeros()
    height, width = Form("bsr", (0, 0)).converted(None, blocksize).blocksize
    values = np.broadcast_to(True, (grid.pattern.slots, height, width))
    shape = (*grid.shape[:-2], grid.shape[-2] * height, grid.shape[-1] * width)
    return bsr(grid.indptr, grid.indices, values, shape)


def _ranges(start: np.ndarray, stop: np.ndarray, blocksize: int | None) -> SparseArray:
    """Token ``i`` sees ``start[i]:stop[i]``, which holds ``i``. Neither bound ever falls."""
    length, size = len(start), _block_length(len(start), blocksize)
    start, stop = start.reshape(-1, size, 1), stop.reshape(-1, size, 1)
    first = start[:, 0, 0] // size
    counts = (stop[:, -1, 0] - 1) // size + 1 - first
    row = np.repeat(np.arange(len(counts)), counts)
    col = np.arange(len(row)) + (first + counts - np.cumsum(counts))[row]

    def sees(i: np.ndarray, j: np.ndarray) -> np.ndarray:
        key = j[:, None, None] * size + np.arange(size)
        values = start[i] <= key
        values &= key < stop[i]
        return values

    return _on_blocks(length, size, row, col, sees)


def _on_blocks(
    length: int, size: int, row: np.ndarray, col: np.ndarray, sees: Callable[..., np.ndarray]
) -> SparseArray:
    """The blocks at these places, with the values that ``sees`` gives for their places."""
    form = Form("bsr", (length, length), (size, size))
    pattern = assemble(form, row, col, (len(row), size, size)).pattern
    return SparseArray(pattern, sees(pattern._row.astype(int), pattern._col.astype(int)))


def _block_length(length: int, blocksize: int | None) -> int:
    if blocksize is None:
        return next(size for size in range(64, 0, -1) if length % size == 0)
    size = as_count(blocksize, "blocksize")
    return Form("bsr", (length, length), (size, size)).checked().blocksize[0]


def _integers(obj: Any, name: str) -> np.ndarray:
    numbers = to_device(as_indices(obj, name), "cpu").astype(np.int64)
    if numbers.ndim != 1:
        raise ValueError(f"{name} has shape {numbers.shape}, but must have one dimension")
    if numbers.min(initial=0) < 0:
        raise ValueError(f"{name} has {numbers.min()}, but cannot be negative")
    return numbers
