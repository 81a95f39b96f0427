"""Values on their way to or from a dense array, or through an index map."""

import math

import cupy
import numpy as np

from spcore._dense import Array
from spcore._gpu.elements import BITS, VECTOR_BYTES
from spcore._gpu.launch import Index, Kernel, ceil_div
from spcore._gpu.operands import Batch, Grid, Operand
from spcore._gpu.spmm import multiply
from spcore._gpu.structure import published
from spcore._pattern import IndexMap, Pattern, View

_COPY_ENTRIES = Kernel("moves.cu", "copy_entries", BITS.values())
_TAKE = Kernel("moves.cu", "take", BITS.values())
_TAKEN_BY_THREAD = 4


def gather(pattern: Pattern, x: Array, out: Array) -> None:
    batch = Batch.of_values(pattern, out)
    values = batch.values(out, len(pattern.entry_shape))
    _copy_entries(pattern, batch, batch.dense(x), values, out.itemsize, to_dense=False)


def scatter(pattern: Pattern, values: Array, out: Array) -> None:
    out.fill(0)
    batch = Batch(out.shape[:-2], pattern.batch)
    source = batch.values(values, len(pattern.entry_shape))
    _copy_entries(pattern, batch, source, batch.dense(out), out.itemsize, to_dense=True)


def take(index_map: IndexMap, values: Array, out: Array) -> None:
    batches = out.size // math.prod(index_map.target)
    source = values.reshape(batches, index_map.sources, index_map.width)
    target = out if out.flags.c_contiguous else cupy.empty(out.shape, out.dtype)
    move = _pick if index_map.ptr is None else _sum_segments
    move(index_map, source, target.reshape(batches, index_map.targets, index_map.width))
    if target is not out:
        out[...] = target


def _copy_entries(
    pattern: Pattern, batch: Batch, source: Operand, out: Operand, itemsize: int, *, to_dense: bool
) -> None:
    elements = math.prod(pattern.entry_shape)
    arguments = (*map(Index, pattern.coordinates), *source, *out, to_dense, Grid.of(pattern))
    _COPY_ENTRIES.launch(
        BITS[itemsize], elements, *arguments, elements, batch.shared, layers=batch.shared
    )


def _pick(index_map: IndexMap, source: Array, out: Array) -> None:
    batches, items, width = out.shape
    strides = Batch(()).values(source, 3).strides[:3]
    group = 1
    if strides[2] == 1:
        # Neighbouring elements of an item move together, as far as alignment allows.
        addresses = (array.data.ptr // out.itemsize for array in (source, out))
        group = math.gcd(VECTOR_BYTES // out.itemsize, width, *strides[:2], *addresses)
        strides = (strides[0] // group, strides[1] // group, 1)
    width //= group
    threads = ceil_div(items * width, _TAKEN_BY_THREAD)
    arguments = (Index(index_map.index), source, out, *strides, items, width, batches)
    _TAKE.launch(BITS[group * out.itemsize], threads, *arguments, layers=batches)


def _sum_segments(index_map: IndexMap, source: Array, out: Array) -> None:
    """A product with a sparse matrix of ones, which copes with segments of any length."""
    if View not in index_map.plans:
        ptr: Array = index_map.ptr
        index = index_map.index
        if index is None:
            index = published(cupy.arange(int(ptr[-1]), dtype=index_map.dtype))
        index_map.plans[View] = View(ptr, index)
    view = index_map.plans[View]
    assert isinstance(view, View)
    if out.dtype.kind == "c":
        # Each part is summed alone, since 1 + 0j times an infinity is NaN.
        real = np.finfo(out.dtype).dtype
        source, out = cupy.ascontiguousarray(source).view(real), out.view(real)
    ones = cupy.broadcast_to(cupy.ones(1, out.dtype), (len(view.idx),))
    grid = Grid(1, index_map.targets, index_map.sources)
    multiply(view, grid, Batch(out.shape[:1]), ones, 1, source, None, out)
