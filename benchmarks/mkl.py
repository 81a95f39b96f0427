"""MKL's inspector-executor sparse BLAS, through ctypes on the ``mkl`` wheel."""

import ctypes
import importlib.metadata
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse

# From mkl_spblas.h.
ZERO_BASED, NON_TRANSPOSE, AGGRESSIVE_MEMORY, ROW_MAJOR = 0, 10, 81, 101
EXPECTED_CALLS = 100_000


class Description(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("mode", ctypes.c_int), ("diag", ctypes.c_int))


class Complex64(ctypes.Structure):
    _fields_ = (("real", ctypes.c_float), ("imag", ctypes.c_float))


class Complex128(ctypes.Structure):
    _fields_ = (("real", ctypes.c_double), ("imag", ctypes.c_double))


GENERAL = Description(20, 40, 50)
TYPES = {
    "float32": ("s", ctypes.c_float),
    "float64": ("d", ctypes.c_double),
    "complex64": ("c", Complex64),
    "complex128": ("z", Complex128),
}


@cache
def runtime() -> ctypes.CDLL:
    files = importlib.metadata.files("mkl") or []
    return ctypes.CDLL(next(str(file.locate()) for file in files if "libmkl_rt.so" in file.name))


def call(routine: str, *arguments: Any) -> None:
    if status := getattr(runtime(), f"mkl_sparse_{routine}")(*arguments):
        raise RuntimeError(f"mkl_sparse_{routine} gave status {status}")


def pointer(array: np.ndarray) -> Any:
    # Several times quicker than ``array.ctypes``, whose cost would be counted against MKL.
    return ctypes.byref(ctypes.c_char.from_buffer(array))


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array that starts on a cache line."""
    size = dtype.itemsize
    for extent in shape:
        size *= extent
    memory = np.empty(size + 64, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory)) % 64
    return np.ndarray(shape, dtype, memory, start)


class Matrix:
    """A handle, with the arrays that it points into."""

    def __init__(self, shape: tuple[int, int], dtype: np.dtype, arrays: Any = None) -> None:
        self.handle = ctypes.c_void_p()
        self.shape, self.dtype, self.arrays = shape, dtype, arrays
        self.letter, scalar = TYPES[dtype.name]
        self.one, self.zero = scalar(1), scalar(0)

    def __del__(self) -> None:
        if self.handle:
            call("destroy", self.handle)

    @classmethod
    def from_scipy(cls, source: Any) -> "Matrix":
        matrix = cls(source.shape, source.dtype, source)
        sizes = source.shape
        if source.format == "bsr":
            block = source.blocksize[0]
            sizes = ROW_MAJOR, sizes[0] // block, sizes[1] // block, block
        arrays = map(pointer, [source.indptr, source.indptr[1:], source.indices, source.data])
        routine = f"{matrix.letter}_create_{source.format}"
        call(routine, ctypes.byref(matrix.handle), ZERO_BASED, *sizes, *arrays)
        return matrix

    def to_scipy(self) -> scipy.sparse.csr_array:
        numbers = [ctypes.c_int() for _ in range(3)]
        starts, ends, indices = (ctypes.POINTER(ctypes.c_int)() for _ in range(3))
        values = ctypes.POINTER(ctypes.c_uint8)()
        outputs = map(ctypes.byref, [*numbers, starts, ends, indices, values])
        call(f"{self.letter}_export_csr", self.handle, *outputs)
        view, nnz = np.ctypeslib.as_array, ends[self.shape[0] - 1]
        data = view(values, (nnz * self.dtype.itemsize,)).view(self.dtype)
        indptr = np.append(view(starts, self.shape[:1]), np.int32(nnz))
        return scipy.sparse.csr_array((data, view(indices, (nnz,)), indptr), self.shape, copy=True)


def optimise(matrix: Matrix, x: np.ndarray) -> tuple[Matrix, np.ndarray]:
    """Let MKL analyse and repack a matrix for many products with ``x``."""
    hint = matrix.handle, NON_TRANSPOSE, GENERAL
    if x.ndim == 1:
        call("set_mv_hint", *hint, EXPECTED_CALLS)
    else:
        call("set_mm_hint", *hint, ROW_MAJOR, x.shape[1], EXPECTED_CALLS)
    call("set_memory_hint", matrix.handle, AGGRESSIVE_MEMORY)
    call("optimize", matrix.handle)
    return matrix, x


def multiply_into(y: np.ndarray, matrix: Matrix, x: np.ndarray, beta: Any, alpha: Any) -> None:
    width = x.shape[1]
    scaled = NON_TRANSPOSE, alpha, matrix.handle, GENERAL
    operand = ROW_MAJOR, pointer(x), width, width
    call(f"{matrix.letter}_mm", *scaled, *operand, beta, pointer(y), width)


def matmul(matrix: Matrix, x: np.ndarray) -> np.ndarray:
    if x.ndim == 1:
        y = np.empty(matrix.shape[0], x.dtype)
        scaled = NON_TRANSPOSE, matrix.one, matrix.handle, GENERAL
        call(f"{matrix.letter}_mv", *scaled, pointer(x), matrix.zero, pointer(y))
    else:
        y = aligned_empty((matrix.shape[0], x.shape[1]), x.dtype)
        multiply_into(y, matrix, x, matrix.zero, matrix.one)
    return y


def batched_matmul(matrix: Matrix, batch: np.ndarray) -> np.ndarray:
    results = aligned_empty((len(batch), matrix.shape[0], batch.shape[2]), batch.dtype)
    for y, x in zip(results, batch, strict=True):
        multiply_into(y, matrix, x, matrix.zero, matrix.one)
    return results


def addmm(added: np.ndarray, matrix: Matrix, x: np.ndarray, beta: int, alpha: int) -> np.ndarray:
    y, scalar = aligned_empty(added.shape, added.dtype), type(matrix.one)
    y[...] = added
    multiply_into(y, matrix, x, scalar(beta), scalar(alpha))
    return y


def sparse_matmul(a: Matrix, b: Matrix) -> Matrix:
    product = Matrix((a.shape[0], b.shape[1]), a.dtype)
    call("spmm", NON_TRANSPOSE, a.handle, b.handle, ctypes.byref(product.handle))
    return product


def sort(matrix: Matrix) -> Matrix:
    call("order", matrix.handle)
    return matrix
