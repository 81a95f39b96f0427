"""The pattern of a product of two sparse arrays."""

from __future__ import annotations

import numpy as np

from spcore._dense import Array
from spcore._pattern.form import Form
from spcore._pattern.pattern import Pattern, derived
from spcore._pattern.storage import View
from spcore._pattern.structure import from_sorted

# Kernels keep a number for each row and column. Past this many, unused ones are worth removing.
_SPARE_EXTENT = 2**16
_SURELY_FITS = 2**30  # entries, or at least finding out takes little time


class Product:
    """The patterns of ``out = left @ right``, each with sorted row and column views.

    As a rule ``out`` holds every entry of the product, and is made of rows of ``right``. With
    ``by_dots`` it is ``left`` that holds every entry of ``out @ right.T``, and each entry of
    ``out`` is a dot product. That is how a gradient costs no more than the product did.
    """

    def __init__(self, out: Pattern, left: Pattern, right: Pattern, by_dots: bool = False) -> None:
        self.out, self.left, self.right, self.by_dots = out, left, right, by_dots
        self.device, self.backend = out.device, out.backend

    def __reduce__(self) -> tuple[object, ...]:
        return Product, (self.out, self.left, self.right, self.by_dots)


def plan_product(left: Pattern, right: Pattern, layout: str) -> tuple[Pattern, Product]:
    """The product's pattern in a ``layout`` that runs by rows, and how to work out its values.

    The factors are canonical, have the same batch, and have blocks that fit each other.
    """
    result, compact = _multiply(left, right, layout)
    return result, compact or Product(result, left, right)


@derived
def _multiply(left: Pattern, right: Pattern, layout: str) -> tuple[Pattern, Product | None]:
    form = _product_form(left, right, layout)
    if left.device == "meta":
        rows, cols = form.grid
        most = min(left.slots * min(right.slots, cols), right.slots * rows)
        return Pattern.meta(form, most, exact=False), None
    if max(*left.form.extent, *form.extent) < _SPARE_EXTENT + 4 * (left.slots + right.slots):
        return _symbolic(left, right, form), None

    # Number only the rows and columns in use. That keeps the order of the entries.
    xp = left.backend.xp
    (row, left_inner), (right_inner, col) = left.coordinates, right.coordinates
    row_names, row = xp.unique(row, return_inverse=True)
    col_names, col = xp.unique(col, return_inverse=True)
    inner_names, inner = xp.unique(xp.concatenate([left_inner, right_inner]), return_inverse=True)
    left = _renumbered(left, row, inner[: left.slots], len(row_names), len(inner_names))
    right = _renumbered(right, inner[left.slots :], col, len(inner_names), len(col_names))
    out = _symbolic(left, right, _product_form(left, right, layout))
    row, col = out.coordinates
    return from_sorted(form, row_names[row], col_names[col]), Product(out, left, right)


def _product_form(left: Pattern, right: Pattern, layout: str) -> Form:
    blocksize = left.blocksize[0], right.blocksize[1]
    return Form(layout, (left.shape[0], right.shape[1]), blocksize, left.batch).checked()


def _symbolic(left: Pattern, right: Pattern, form: Form) -> Pattern:
    backend = left.backend
    if left.slots * right.slots > _SURELY_FITS and left.device == "cpu":
        _require_room(left.row_view, right.row_view)
    ptr, idx = backend.multiply_patterns(left.row_view, right.row_view, form.extent[1])
    rows = Pattern.compressed(form, ptr, idx, canonical=True)
    if form.compressed:
        return rows
    result = Pattern.listed(form, *rows.coordinates, canonical=True)
    result.storage.by_major = View(ptr, result.storage.minor)
    return result


def _require_room(left: View, right: View) -> None:
    """Raise now if long rows of ``right`` make the product too large, as a graph's hubs do.

    The kernel would find that out only after counting the entries, which may take minutes.
    """
    lengths = right.ptr[1:] - right.ptr[:-1]
    if len(left.idx) * int(lengths.max()) > _SURELY_FITS:
        starts = left.ptr[:-1][left.ptr[:-1] < left.ptr[1:]]
        least = int(np.maximum.reduceat(lengths.take(left.idx), starts).sum())
        try:
            np.empty((2 * least,), right.idx.dtype)  # the indices and the values
        except MemoryError:
            raise MemoryError(f"the product would have at least {least:,} entries") from None


def _renumbered(pattern: Pattern, row: Array, col: Array, rows: int, cols: int) -> Pattern:
    height, width = pattern.blocksize
    form = pattern.form._replace(shape=(rows * height, cols * width), batch=())
    return from_sorted(form, *form.major_first(row, col))
