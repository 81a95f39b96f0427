"""Sparse arrays from a rule rather than from index arrays."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np

from spcore._array import SparseArray
from spcore._dense import (
    Array,
    DType,
    as_dense,
    as_device,
    astype,
    broadcast_shapes,
    device_of,
    full,
    in_library_of,
    namespace,
    numpy_dtype,
    to_device,
    unify,
    zeros,
)
from spcore._operation import untraced
from spcore._ops.arguments import as_integer
from spcore._ops.layouts import asformat, stretch
from spcore._pattern import Form, Pattern
from spcore._pattern.form import as_sizes
from spcore._pattern.generated import at_random, diagonal_length, diagonals, one_diagonal
from spcore._primitives.moves import take


@untraced
def eye(
    n: int,
    m: int | None = None,
    k: int = 0,
    *,
    dtype: DType = "float64",
    layout: str | None = None,
    blocksize: Any = None,
    device: Any = "cpu",
) -> SparseArray:
    """A matrix with ones on one diagonal.

    Parameters
    ----------
    n, m : int
        The rows and columns. By default the matrix is square.
    k : int
        The diagonal: 0 is the main one, and positive ones lie above it.
    dtype : dtype
        One of torch's gives tensor values.
    layout, blocksize, device : optional
        As for ``asarray``.
    """
    form, device = _form((n, n if m is None else m), layout, blocksize), as_device(device)
    pattern = one_diagonal(form.unblocked, as_integer(k, "k"), device)
    ones = full(pattern.entry_shape, 1, _nothing(dtype, device))
    return _in_form(SparseArray(pattern, ones), form)


@untraced
def diags(
    bands: Any,
    offsets: int | Iterable[int] = 0,
    shape: Iterable[int] | None = None,
    *,
    dtype: DType = None,
    layout: str | None = None,
    blocksize: Any = None,
) -> SparseArray:
    """A matrix from its diagonals. Gradients flow to them.

    Parameters
    ----------
    bands : array-like, or a sequence with one for each offset
        The values along a diagonal, or one number for all of it. Leading axes broadcast, and
        become shared batch axes.
    offsets : int or sequence of int
        Distinct diagonals: 0 is the main one, and positive ones lie above it.
    shape : (int, int), optional
        By default, the square that the first diagonal given as an array fits.
    dtype, layout, blocksize : optional
        As for ``asarray``.
    """
    if not np.iterable(offsets):
        bands, offsets = [bands], [offsets]
    offsets = [as_integer(offset, "an offset") for offset in offsets]
    if len(bands) != len(offsets) or not offsets:
        raise ValueError(f"there are {len(bands)} diagonals for {len(offsets)} offsets")
    if len(set(offsets)) < len(offsets):
        raise ValueError(f"offsets is {offsets}, but cannot repeat a diagonal")
    bands = _as_bands(bands, dtype)
    if shape is None:
        sizes = [x.shape[-1] + abs(k) for x, k in zip(bands, offsets, strict=True) if x.ndim]
        if not sizes:
            raise ValueError("shape is needed when every diagonal is a single number")
        shape = sizes[0], sizes[0]
    form = _form(shape, layout, blocksize)
    if form.batch:
        raise ValueError(f"shape is {shape}, but must be that of one matrix")

    batch = broadcast_shapes(*(x.shape[:-1] for x in bands))
    for i, (x, offset) in enumerate(zip(bands, offsets, strict=True)):
        length = diagonal_length(form.shape, offset)
        if x.ndim and x.shape[-1] not in (1, length):
            raise ValueError(
                f"the diagonal at offset {offset} has {x.shape[-1]} values, "
                f"but a matrix of shape {form.shape} needs {length}"
            )
        bands[i] = stretch(x, (*batch, length))
    values = namespace(bands[0]).concat(bands, axis=-1)
    if len(offsets) == 1:
        pattern = one_diagonal(form.unblocked, offsets[0], device_of(values))
    else:
        pattern, index_map = diagonals(form.unblocked, offsets, device_of(values))
        values = values if index_map is None else take(index_map, values)
    return _in_form(SparseArray(pattern, values), form)


@untraced
def random(
    shape: Iterable[int],
    density: float = 0.01,
    *,
    rng: Any = None,
    dtype: DType = "float64",
    layout: str | None = None,
    blocksize: Any = None,
    device: Any = "cpu",
) -> SparseArray:
    """An array with entries at random places, and a pattern for each matrix.

    Floats, and both parts of complex numbers, are uniform in [0, 1). Integers are uniform in
    [1, 100], and bools are True. A seed gives the same array on every device.

    Parameters
    ----------
    shape : sequence of int
        ``(*batch, rows, columns)``.
    density : float
        The share of each matrix's blocks that is stored, rounded to a whole number of them.
    rng : int or numpy.random.Generator, optional
    dtype, layout, blocksize, device : optional
        As for ``eye``.
    """
    form, device = _form(shape, layout, blocksize), as_device(device)
    if not isinstance(density, numbers.Real) or not 0 <= density <= 1:
        raise ValueError(f"density is {density!r}, but must lie in [0, 1]")
    blocks = math.prod(form.grid)
    count, like = min(round(density * blocks), blocks), _nothing(dtype, device)
    if device == "meta":
        pattern = Pattern.meta(form, form.matrices * count, exact=True)
        return SparseArray(pattern, zeros(pattern.entry_shape, like))
    rng = np.random.default_rng(rng)
    pattern = at_random(form, count, rng)
    values = _random_values(pattern.entry_shape, numpy_dtype(like), rng)
    (values,) = unify(to_device(values, device), unread=[like])
    return SparseArray(pattern, values)


def _form(shape: Iterable[int], layout: str | None, blocksize: Any) -> Form:
    shape = as_sizes(shape, "shape")
    return Form("csr", shape[-2:], batch=shape[:-2]).converted(layout, blocksize)


def _in_form(A: SparseArray, form: Form) -> SparseArray:
    return asformat(A, form.layout, form.blocksize) if form.block else A


def _nothing(dtype: DType, device: str) -> Array:
    """An empty array of the library that ``dtype`` and ``device`` call for."""
    return to_device(astype(np.empty(0), dtype), device)


def _as_bands(bands: Any, dtype: DType) -> list[Array]:
    """The diagonals in one library and type. A plain number takes the others' precision."""
    bands = [x if type(x) in (bool, int, float, complex) else as_dense(x, "bands") for x in bands]
    scalars = [x for x in bands if not hasattr(x, "shape")]
    arrays = [x for x in bands if hasattr(x, "shape")] or [as_dense(scalars, "bands")]
    arrays = [in_library_of(dtype, x) for x in arrays]
    arrays = [x if dtype is None else astype(x, dtype) for x in unify(*arrays, scalars=scalars)]
    given = iter(arrays)
    return [next(given) if hasattr(x, "shape") else full((), x, arrays[0]) for x in bands]


def _random_values(shape: tuple[int, ...], dtype: DType, rng: np.random.Generator) -> np.ndarray:
    if dtype.kind in "biu":
        return rng.integers(1, 100, shape, endpoint=True).astype(dtype)
    if dtype.kind == "c":
        return _random_values((*shape, 2), np.finfo(dtype).dtype, rng).view(dtype)[..., 0]
    if dtype.itemsize >= 4:
        return rng.random(shape, dtype)
    steps = 2 << ml_dtypes.finfo(dtype).nmant  # rounding a wider float could give 1
    return (rng.integers(steps, size=shape) / steps).astype(dtype)
