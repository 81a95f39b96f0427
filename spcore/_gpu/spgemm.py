"""Sparse times sparse: its pattern by sorting, and its values."""

import math

import cupy
import numpy as np

from spcore._dense import Array
from spcore._gpu.elements import ELEMENTS
from spcore._gpu.launch import Index, Kernel
from spcore._gpu.operands import Batch
from spcore._gpu.structure import expand, offsets, published
from spcore._pattern import View
from spcore._pattern.product import Product

_SPGEMM = Kernel("spgemm.cu", "spgemm", (element.name for element in ELEMENTS.values()))
PRODUCTS_AT_ONCE = 2**23
"""Rows are taken in groups of about this many products, which bounds the working memory."""


def multiply_patterns(left: View, right: View, cols: int) -> tuple[Array, Array]:
    rows = len(left.ptr) - 1
    before = offsets(cupy.diff(right.ptr)[left.idx])  # the products before each entry of left
    entry_rows = expand(left.ptr, before.dtype)
    left_ptr, row_before = left.ptr.get(), before[left.ptr].get()
    ptr, parts, first = cupy.zeros(rows + 1, "int64"), [right.idx[:0]], 0
    while row_before[first] < row_before[-1]:
        last = int(np.searchsorted(row_before, row_before[first] + PRODUCTS_AT_ONCE, "right")) - 1
        last = min(max(last, first + 1), first + 2**62 // cols)  # a row and column fit one key
        start, stop, done = int(left_ptr[first]), int(left_ptr[last]), int(row_before[first])
        entry = expand(before[start : stop + 1] - done, before.dtype) + start
        place = cupy.arange(done, done + len(entry)) - before[entry] + right.ptr[left.idx[entry]]
        keys = cupy.unique((entry_rows[entry] - first) * cols + right.idx[place])
        ends = cupy.searchsorted(keys, cupy.arange(last - first + 1) * cols)
        ptr[first + 1 : last + 1] = cupy.diff(ends)
        parts.append((keys % cols).astype(right.idx.dtype))
        first = last
    return published((ptr.cumsum(), cupy.concatenate(parts)))


def spgemm(product: Product, left: Array, right: Array, out: Array) -> None:
    patterns = product.left, product.right, product.out
    batch = Batch(out.shape[: -len(product.out.entry_shape)])
    arguments: list[object] = [*map(Index, product.out.coordinates)]
    for view in (product.left.row_view, product.right.T.row_view):
        arguments += view.ptr, Index(view.idx), Index(view.perm)
    for pattern, values in zip(patterns, (left, right, out), strict=True):
        arguments += batch.values(values, len(pattern.entry_shape))
    elements = math.prod(product.out.entry_shape)
    arguments += *product.left.blocksize, product.right.blocksize[1], elements, batch.shared
    _SPGEMM.launch(ELEMENTS[out.dtype].name, elements, *arguments, layers=batch.shared)
