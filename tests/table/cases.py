"""The inputs that every row is crossed with."""

import itertools
import math
import zlib
from dataclasses import dataclass, replace

import numpy as np
from ml_dtypes import bfloat16

import spcore as sp

LAYOUTS = ("coo", "csr", "csc", "bsr", "bsc")
HALVES = (np.dtype("float16"), np.dtype(bfloat16))
REALS = (np.dtype("float64"), np.dtype("float32"), *HALVES)
INEXACT = (*REALS, np.dtype("complex128"), np.dtype("complex64"))
INTEGERS = tuple(map(np.dtype, ["int64", "int32", "int16", "int8", "uint8"]))
DTYPES = (*INEXACT, *INTEGERS, np.dtype(bool))

# Each axis as its size, and whether it is the pattern's own.
BATCHES = {
    "none": (),
    "shared": ((3, False),),
    "own": ((2, True),),
    "ragged": ((3, True),),
    "mixed": ((2, False), (2, True), (3, False)),
}
ORDERS = ("sorted", "unsorted", "duplicated")
# The shape, and the share of blocks that are stored.
SIZES = {
    "plain": ((12, 18), 0.35),
    "no entries": ((12, 18), 0),
    "no rows": ((0, 18), 0),
    "no columns": ((12, 0), 0),
}


@dataclass(frozen=True)
class Case:
    layout: str = "csr"
    dtype: np.dtype = REALS[0]
    batch: str = "none"
    order: str = "sorted"
    size: str = "plain"

    def __str__(self):
        return "-".join(map(str, vars(self).values()))


def cases(layout, dtypes=DTYPES):
    """Every batch kind in every order, every type, and every empty size."""
    plain, types = Case(layout, dtypes[0]), itertools.cycle(dtypes)
    for batch, order in itertools.product(BATCHES, ORDERS):
        yield replace(plain, batch=batch, order=order, dtype=next(types))
    for dtype in dtypes:
        yield replace(plain, dtype=dtype, order="duplicated")
    for size, batch in itertools.product(list(SIZES)[1:], ("none", "mixed")):
        yield replace(plain, size=size, batch=batch)


class Maker:
    """Seeded random operands for one case."""

    def __init__(self, case):
        self.case = case
        self.rng = np.random.default_rng(zlib.crc32(str(case).encode()))
        self.batch = tuple(size for size, _ in BATCHES[case.batch])
        self.rows, self.cols = SIZES[case.size][0]

    def dense(self, *shape, dtype=None):
        dtype = np.dtype(dtype or self.case.dtype)
        if dtype.kind == "b":
            return self.rng.random(shape) < 0.6
        if dtype.kind in "iu":
            return self.rng.integers(-9, 10, shape).astype(dtype)
        real, imaginary = self.rng.standard_normal((2, *shape))
        return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)

    def sparse(self, shape=None, *, layout=None, blocksize=(2, 3), batch=None, density=None):
        """An array with the case's traits, but for those given. Scalar layouts ignore blocksize."""
        layout, batch = layout or self.case.layout, batch or self.case.batch
        shape = shape or (self.rows, self.cols)
        block = blocksize if layout in ("bsr", "bsc") else ()
        grid = (shape[0] // block[0], shape[1] // block[1]) if block else shape
        nnz = round(math.prod(grid) * (density or SIZES[self.case.size][1]))
        axes = BATCHES[batch]
        own = tuple(size for size, is_own in axes if is_own)
        counts = [nnz * i // 2 if batch == "ragged" else nnz for i in range(math.prod(own))]
        majors, minors = grid[::-1] if layout in ("csc", "bsc") else grid
        matrices = [self._entries(majors, minors, count, layout != "coo") for count in counts]
        major, minor = np.concatenate(matrices, axis=1)

        if layout == "coo":
            offsets = np.cumsum([0, *(matrix.shape[1] for matrix in matrices)])
            arrays = {"row": major, "col": minor, "offsets": offsets}
        else:
            indptr = [np.searchsorted(matrix[0], np.arange(majors + 1)) for matrix in matrices]
            arrays = {"indptr": np.reshape(indptr, (*own, majors + 1)), "indices": minor}
        kinds = tuple(size if is_own else None for size, is_own in axes)
        form = sp._pattern.Form(layout, shape, block or (1, 1)).with_batch(kinds)
        shared = (size for size, is_own in axes if not is_own)
        values = self.dense(*shared, len(minor), *block)
        return sp.SparseArray(sp._pattern.build_pattern(form, **arrays), values)

    def _entries(self, majors, minors, count, grouped):
        order = self.case.order
        places = self.rng.choice(majors * minors, count, replace=order == "duplicated")
        major, minor = np.divmod(np.sort(places) if order == "sorted" else places, max(minors, 1))
        return np.stack([major, minor])[:, np.argsort(major, kind="stable") if grouped else ...]
