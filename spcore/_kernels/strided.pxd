cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from spcore._kernels.memory cimport MAX_DIMS

ctypedef fused Index:
    int32_t
    int64_t

# How an element is stored. Kernels compute in the first five, and convert the rest.
cdef enum Kind:
    FLOAT32
    FLOAT64
    COMPLEX64
    COMPLEX128
    INT64
    FLOAT16
    BFLOAT16
    BOOL
    INT8
    INT16
    INT32

# Strides are in bytes throughout.
cdef struct Matrix:
    char* data
    Py_ssize_t row_stride, col_stride
    Kind kind

# The batch axes of a result, and which of them are the pattern's own.
cdef struct Batch:
    int ndim
    Py_ssize_t shared_count
    Py_ssize_t[MAX_DIMS] shape
    bint[MAX_DIMS] own

# A dense matrix, or the first block of some values, for each place in a batch.
cdef struct Operand:
    Matrix first
    Py_ssize_t entry_stride  # values only
    Py_ssize_t[MAX_DIMS] batch_strides

# An index array of either type, for loops in which a branch per index costs nothing.
cdef struct Indices:
    const void* data  # NULL for 0, 1, 2, ...
    bint wide

# Memory of its own for each worker.
cdef struct Scratch:
    char* data
    Py_ssize_t step

cdef cnp.ndarray make_scratch(Scratch* scratch, int workers, Py_ssize_t size, cnp.dtype dtype)
cdef cnp.ndarray aligned(cnp.ndarray array)
cdef Kind kind_of(cnp.ndarray array) noexcept
cdef cnp.dtype compute_dtype(Kind kind)
cdef Indices indices_of(cnp.ndarray array) noexcept
cdef int describe_batch(
    Batch* batch, tuple kinds, cnp.ndarray array, int trailing, bint values
) except -1
cdef void describe_dense(Operand* operand, Batch* batch, cnp.ndarray array, int trailing=*) noexcept
cdef void describe_values(Operand* operand, Batch* batch, cnp.ndarray array, bint blocks) noexcept


cdef inline Kind compute_kind(Kind kind) noexcept nogil:
    """Half types add up in float32. Integers wrap alike in any width, so all use 64 bits."""
    return kind if kind < FLOAT16 else FLOAT32 if kind < BOOL else INT64


cdef inline Matrix matrix_at(
    const Operand* operand, const Batch* batch, Py_ssize_t shared, Py_ssize_t own
) noexcept nogil:
    """The matrix at the flat places ``shared`` and ``own`` along the two kinds of batch axes."""
    cdef Matrix matrix = operand.first
    cdef int axis
    for axis in range(batch.ndim - 1, -1, -1):
        if batch.own[axis]:
            matrix.data += own % batch.shape[axis] * operand.batch_strides[axis]
            own //= batch.shape[axis]
        else:
            matrix.data += shared % batch.shape[axis] * operand.batch_strides[axis]
            shared //= batch.shape[axis]
    return matrix


cdef inline Matrix from_corner(Matrix matrix, Py_ssize_t row, Py_ssize_t col) noexcept nogil:
    matrix.data += row * matrix.row_stride + col * matrix.col_stride
    return matrix


cdef inline void flip(Matrix* matrix) noexcept nogil:
    matrix.row_stride, matrix.col_stride = matrix.col_stride, matrix.row_stride


cdef inline Py_ssize_t index_at(Indices indices, Py_ssize_t place) noexcept nogil:
    if not indices.data:
        return place
    if indices.wide:
        return (<const int64_t*>indices.data)[place]
    return (<const int32_t*>indices.data)[place]


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b
