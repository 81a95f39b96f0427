"""Random operands on the GPU, each with its dense form on the host."""

import cupy
import ml_dtypes
import numpy as np
import pytest

import spcore as sp

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HALVES = [np.dtype("float16"), BFLOAT16]
FLOATS = [*HALVES, *map(np.dtype, ["float32", "float64", "complex64", "complex128"])]

needs_gpu = pytest.mark.skipif("standin" in cupy.__version__, reason="needs a real GPU")


def numbers(rng, shape, dtype):
    """Small whole numbers. Their sums are exact in float32, so results must match to the bit."""
    x = rng.integers(-3, 4, shape)
    if np.dtype(dtype).kind == "c":
        x = x + 1j * rng.integers(-3, 4, shape)
    return x.astype(dtype)


def exact(x):
    """``x`` on the host, in a type that holds all sums of such numbers."""
    x = cupy.asnumpy(x)
    return x.astype({"c": "complex128", "i": "int64", "u": "int64"}.get(x.dtype.kind, "float64"))


def random_array(rng, lengths, block_cols, dtype, blocksize=(1, 1)):
    """A CSR or BSR array with these row lengths, unsorted and with duplicates."""
    indptr = np.concatenate([[0], np.cumsum(lengths)])
    indices = rng.integers(block_cols, size=indptr[-1])
    values = numbers(rng, (len(indices), *blocksize), dtype)
    blocks = np.zeros((len(lengths), block_cols, *blocksize), exact(values).dtype)
    np.add.at(blocks, (np.repeat(np.arange(len(lengths)), lengths), indices), exact(values))
    shape = len(lengths) * blocksize[0], block_cols * blocksize[1]
    dense = blocks.swapaxes(1, 2).reshape(shape)
    if blocksize == (1, 1):
        return sp.csr(*map(cupy.asarray, (indptr, indices, values[:, 0, 0])), shape), dense
    return sp.bsr(*map(cupy.asarray, (indptr, indices, values)), shape), dense


def at_entries(A, dense):
    """The values that a matrix on the host has at the entries of ``A``."""
    (height, width), (rows, cols) = A.blocksize, A.pattern.form.grid
    blocks = dense.reshape(rows, height, cols, width).swapaxes(1, 2)
    return blocks[A.row.get(), A.col.get()].reshape(A.values.shape)


def assert_rounded(result, expected, dtype):
    """``result`` is ``expected``, rounded once."""
    assert result.dtype == dtype
    np.testing.assert_array_equal(exact(result), exact(expected.astype(dtype)), strict=True)
