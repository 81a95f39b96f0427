"""NumPy arrays of any strides and batch axes, described so that kernels need no GIL."""

from spcore._kernels.memory cimport CACHE_LINE, empty

import numpy as np
from ml_dtypes import bfloat16

cnp.import_array()

cdef int BFLOAT16_NUMBER = np.dtype(bfloat16).num
cdef tuple COMPUTE_DTYPES = tuple(map(np.dtype, ["f4", "f8", "c8", "c16", "u8"]))


cdef cnp.ndarray make_scratch(Scratch* scratch, int workers, Py_ssize_t size, cnp.dtype dtype):
    """Room for ``size`` numbers each, if any. Returns its owner, for the caller to keep alive."""
    scratch[0] = Scratch(NULL, 0)
    if size == 0:
        return None
    cdef Py_ssize_t line = CACHE_LINE // dtype.itemsize
    cdef cnp.ndarray memory = empty((workers, ceil_div(size, line) * line), dtype)
    scratch[0] = Scratch(memory.data, memory.strides[0])
    return memory


cdef cnp.ndarray aligned(cnp.ndarray array):
    """``array``, or a copy if its elements do not lie a whole number of elements apart."""
    cdef int axis
    cdef Py_ssize_t strides = 0
    if array is None:
        return None
    for axis in range(array.ndim):
        strides |= array.strides[axis]
    if cnp.PyArray_ISALIGNED(array) and strides & (cnp.PyArray_ITEMSIZE(array) - 1) == 0:
        return array
    return array.copy()


cdef Kind kind_of(cnp.ndarray array) noexcept:
    cdef int number = cnp.PyArray_TYPE(array)
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(array)
    if cnp.PyTypeNum_ISFLOAT(number):
        return FLOAT32 if size == 4 else FLOAT64 if size == 8 else FLOAT16
    if cnp.PyTypeNum_ISCOMPLEX(number):
        return COMPLEX64 if size == 8 else COMPLEX128
    if cnp.PyTypeNum_ISINTEGER(number):
        return INT64 if size == 8 else INT32 if size == 4 else INT16 if size == 2 else INT8
    return BFLOAT16 if number == BFLOAT16_NUMBER else BOOL


cdef cnp.dtype compute_dtype(Kind kind):
    return COMPUTE_DTYPES[<int>compute_kind(kind)]


cdef Indices indices_of(cnp.ndarray array) noexcept:
    if array is None:
        return Indices(NULL, False)
    return Indices(cnp.PyArray_DATA(array), cnp.PyArray_ITEMSIZE(array) == 8)


cdef int describe_batch(
    Batch* batch, tuple kinds, cnp.ndarray array, int trailing, bint values
) except -1:
    """From a pattern's ``batch`` and a dense result, or ``values``, with ``trailing`` more axes."""
    cdef int axis, source = 0
    batch.ndim = array.ndim - trailing + (len(kinds) - kinds.count(None) if values else 0)
    if batch.ndim > MAX_DIMS:
        raise ValueError(f"the batch has {batch.ndim} axes, but the limit is {MAX_DIMS}")
    cdef int in_front = batch.ndim - len(kinds)
    batch.shared_count = 1
    for axis in range(batch.ndim):
        batch.own[axis] = axis >= in_front and kinds[axis - in_front] is not None
        if batch.own[axis]:
            batch.shape[axis] = kinds[axis - in_front]
            source += not values
        else:
            batch.shape[axis] = array.shape[source]
            batch.shared_count *= array.shape[source]
            source += 1
    return 0


cdef void describe_dense(
    Operand* operand, Batch* batch, cnp.ndarray array, int trailing=2
) noexcept:
    """Describe an array, or None, that broadcasts against the batch and the last two axes."""
    cdef int axis
    describe_first(operand, array, True)
    for axis in range(batch.ndim):
        operand.batch_strides[axis] = stride(array, trailing + batch.ndim - axis)


cdef void describe_values(Operand* operand, Batch* batch, cnp.ndarray array, bint blocks) noexcept:
    """Describe values, or None, which have only the shared axes of the batch."""
    cdef int axis, from_end = 3 if blocks else 1
    describe_first(operand, array, blocks)
    operand.entry_stride = stride(array, from_end)
    for axis in range(batch.ndim - 1, -1, -1):
        from_end += not batch.own[axis]
        operand.batch_strides[axis] = 0 if batch.own[axis] else stride(array, from_end)


cdef inline void describe_first(Operand* operand, cnp.ndarray array, bint matrices) noexcept:
    """An absent operand has no data and no strides, so every part of it is absent too."""
    operand.first = Matrix(NULL, 0, 0, FLOAT32)
    if array is not None:
        operand.first.data, operand.first.kind = array.data, kind_of(array)
    if matrices:
        operand.first.row_stride, operand.first.col_stride = stride(array, 2), stride(array, 1)


cdef inline Py_ssize_t stride(cnp.ndarray array, int from_end) noexcept:
    """The stride of an axis, or 0 where it is missing or of size 1 and so broadcasts."""
    cdef int axis = -1 if array is None else array.ndim - from_end
    return array.strides[axis] if axis >= 0 and array.shape[axis] > 1 else 0
