"""Arrays as kernels see them: a pointer and ``Strides``. ``operands.cuh`` has the C++ side."""

import functools
import math
from typing import NamedTuple

import cupy

from spcore._dense import Array, Shape
from spcore._gpu.elements import BITS, VECTOR_BYTES
from spcore._gpu.launch import THREADS, Kernel, ceil_div
from spcore._pattern import Pattern

MAX_INNER_AXES = 5
_PACK_TILE = 32
_PACK = Kernel("pack.cu", "pack", BITS.values())


class Grid(NamedTuple):
    """The sizes of a pattern: how many matrices it has, and the blocks of each."""

    matrices: int
    block_rows: int
    block_cols: int
    block_height: int = 1
    block_width: int = 1

    @staticmethod
    def of(pattern: Pattern) -> "Grid":
        return Grid(pattern.form.matrices, *pattern.form.grid, *pattern.blocksize)

    @property
    def blocksize(self) -> tuple[int, int]:
        return self.block_height, self.block_width


class Operand(NamedTuple):
    """Two arguments of a kernel: ``T* data, const __grid_constant__ Strides strides``."""

    array: Array | None
    strides: tuple[int, ...]

    def fits_int(self, factor: int = 1) -> bool:
        """Whether ``factor`` times the bytes of each stride within a matrix fit an ``int``."""
        assert self.array is not None
        return max(map(abs, self.strides[:3])) * self.array.itemsize * factor < 2**31


class Batch(NamedTuple):
    """The batch axes that all operands of a call broadcast to, and which of them are shared."""

    shape: Shape
    kinds: tuple[int | None, ...] = ()
    """As ``Pattern.batch``."""

    @staticmethod
    def of_values(pattern: Pattern, values: Array) -> "Batch":
        """The batch of the sparse array that ``values`` make with ``pattern``."""
        shared = values.shape[: -len(pattern.entry_shape)]
        return Batch(pattern.form.batch_shape(shared), pattern.batch)

    @property
    def shared(self) -> int:
        """How many times each of the pattern's matrices is used."""
        return math.prod(self.shape) // math.prod(size or 1 for size in self.kinds)

    def dense(self, array: Array | None) -> Operand:
        """A batch of dense matrices, which may broadcast along any axis."""
        return self._operand(array, None)

    def values(self, array: Array | None, entry_axes: int) -> Operand:
        """Values with the shared axes, and then ``entry_axes`` more: 1, or 3 with blocks."""
        return self._operand(array, entry_axes)

    def _operand(self, array: Array | None, entry_axes: int | None) -> Operand:
        if array is None:
            return Operand(None, _strides(self, (), (), 1, None))
        if array.data.ptr % array.itemsize:
            raise ValueError(f"a {array.dtype} array on a GPU must be aligned to its item size")
        strides = _strides(self, array.shape, array.strides, array.itemsize, entry_axes)
        return Operand(array, strides)


def has_aligned_rows(x: Array) -> bool:
    """Whether every row along the last axis is a whole number of aligned vectors."""
    sizes = [step for size, step in zip(x.shape[:-1], x.strides, strict=False) if size > 1]
    aligned = math.gcd(x.data.ptr, x.shape[-1] * x.itemsize, *sizes) % VECTOR_BYTES == 0
    return aligned and x.strides[-1] == x.itemsize


def with_aligned_rows(x: Array) -> Array:
    """``x``, or a view of a copy whose rows are aligned and padded with zeros to whole vectors."""
    if x.size == 0 or has_aligned_rows(x):
        return x
    # A broadcast batch axis is copied once.
    source = x[tuple(slice(1 if step == 0 else None) for step in x.strides[:-2])]
    *batch, rows, cols = source.shape
    padded = ceil_div(cols * x.itemsize, VECTOR_BYTES) * VECTOR_BYTES // x.itemsize
    out = cupy.empty((*batch, rows, padded), x.dtype)
    tiles = math.prod(batch) * ceil_div(rows, _PACK_TILE) * ceil_div(padded, _PACK_TILE)
    read_down = abs(x.strides[-2]) < abs(x.strides[-1])
    operand = Batch(tuple(batch)).dense(source)
    _PACK.launch(BITS[x.itemsize], tiles * THREADS, *operand, out, rows, cols, padded, read_down)
    return cupy.broadcast_to(out[..., :cols], x.shape)


@functools.lru_cache(maxsize=4096)
def _strides(
    batch: Batch, shape: Shape, byte_strides: Shape, itemsize: int, entry_axes: int | None
) -> tuple[int, ...]:
    """The fields of ``Strides`` for dense matrices or, given ``entry_axes``, for values."""
    steps = [step if size > 1 else 0 for size, step in zip(shape, byte_strides, strict=True)]
    if any(step % itemsize for step in steps):
        raise ValueError(f"strides on a GPU must be whole elements, not {byte_strides} bytes")
    steps = [step // itemsize for step in steps]
    if entry_axes is None:
        leading, within = steps[:-2], [0, 0, 0, *steps[-2:]][-3:]
    else:
        leading, within = steps[:-entry_axes], [*steps[-entry_axes:], 0, 0][:3]

    shared: list[tuple[int, int]] = []
    own: list[tuple[int, int]] = []
    kinds = list(batch.kinds)
    for size in reversed(batch.shape):
        kind = kinds.pop() if kinds else None
        has_axis = leading and (entry_axes is None or kind is None)
        # An own axis of size 1 holds one pattern for all, as a shared axis does.
        (shared if kind in (None, 1) else own).append((size, leading.pop() if has_axis else 0))
    return (*within, *_axes(shared), *_axes(own))


def _axes(axes: list[tuple[int, int]]) -> list[int]:
    """The fields of ``Axes`` for pairs of size and stride, fastest first."""
    merged = [(1, 0)]
    for size, stride in axes:
        inner_size, inner_stride = merged[-1]
        if inner_size == 1:
            merged[-1] = (size, stride)
        elif size == 1 or stride == inner_size * inner_stride:
            merged[-1] = (inner_size * size, inner_stride)
        else:
            merged.append((size, stride))
    *inner, (_, outer_stride) = merged
    if len(inner) > MAX_INNER_AXES or math.prod(size for size, _ in axes) >= 2**32:
        raise ValueError(
            f"a batch on a GPU may have 2**32 - 1 matrices along {MAX_INNER_AXES + 1} axes whose "
            f"strides do not merge, but this one has {[size for size, _ in reversed(merged)]}"
        )
    unused = [0, 0] * (MAX_INNER_AXES - len(inner))
    return [outer_stride, len(inner), *(field for axis in inner for field in axis), *unused]
