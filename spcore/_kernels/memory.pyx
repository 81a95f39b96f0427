"""Uninitialised arrays that start on a cache line, in memory that is recycled.

The system clears each fresh page on its first use, which takes as long as many a product. So the
latest large allocations are remembered, and one that no array refers to any more is used again.
"""

from cpython.list cimport PyList_GET_ITEM
from cpython.ref cimport Py_INCREF, PyObject, PyTypeObject

import numpy as np

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    """
    #ifdef __SANITIZE_ADDRESS__
    #define RECYCLES 0
    #else
    #define RECYCLES 1
    #endif
    """
    bint RECYCLES  # AddressSanitizer has to see each allocation
    Py_ssize_t references_to "Py_REFCNT"(PyObject* owner)
    object PyArray_NewFromDescr(
        PyTypeObject* subtype, cnp.dtype descr, int ndim, cnp.npy_intp* shape,
        cnp.npy_intp* strides, void* data, int flags, void* owner,
    )

cdef enum:
    # Below these sizes, aligning or recycling costs more than it gains.
    ALIGN_FROM_BYTES = 8192
    RECYCLE_FROM_BYTES = 1 << 17
    MOST_REMEMBERED = 32
    MOST_REMEMBERED_BYTES = 1 << 28

cdef list remembered = []  # the latest used last
cdef Py_ssize_t remembered_bytes = 0


cpdef cnp.ndarray empty(shape, dtype):
    cdef cnp.npy_intp lengths[MAX_DIMS]
    if not isinstance(dtype, cnp.dtype):
        dtype = np.dtype(dtype)
    cdef double size = (<cnp.dtype>dtype).itemsize
    cdef int ndim = 0
    for length in shape:
        size *= <double>length
        if not 0 < size < 2.0**50 or ndim == MAX_DIMS:
            return np.empty(shape, dtype)  # which has the right errors
        lengths[ndim] = length
        ndim += 1
    if size < ALIGN_FROM_BYTES:
        return view_of(None, NULL, dtype, ndim, lengths, NULL)
    cdef cnp.ndarray memory = allocate(<Py_ssize_t>size + CACHE_LINE)
    cdef char* start = memory.data + -<size_t>memory.data % CACHE_LINE
    return view_of(memory, start, dtype, ndim, lengths, NULL)


cdef cnp.ndarray empty_like(cnp.ndarray array):
    return empty((<object>array).shape, array.descr)


cdef cnp.ndarray snapshot(cnp.ndarray array):
    """A view whose shape and dtype no other thread can change between a check and a kernel."""
    return view_of(array, array.data, array.descr, array.ndim, array.shape, array.strides)


cdef cnp.ndarray view_of(
    owner, void* data, cnp.dtype dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides
):
    """A writeable array on ``data`` that keeps its owner alive, or with NULL on new memory."""
    Py_INCREF(dtype)  # NumPy steals a reference
    array = PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray, dtype, ndim, shape, strides, data,
        cnp.NPY_ARRAY_WRITEABLE if data else 0, NULL,
    )
    if data:
        cnp.set_array_base(array, owner)
    return array


cdef cnp.ndarray allocate(cnp.npy_intp size):
    global remembered_bytes
    if not RECYCLES or size < RECYCLE_FROM_BYTES:
        return cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, False)
    cdef Py_ssize_t place
    cdef PyObject* memory
    for place in range(len(remembered) - 1, -1, -1):
        memory = PyList_GET_ITEM(remembered, place)
        if references_to(memory) == 1 and 0 <= (<cnp.ndarray>memory).shape[0] - size <= size // 4:
            found = remembered.pop(place)
            remembered.append(found)
            return found

    if size <= MOST_REMEMBERED_BYTES // 2:
        size += size // 16  # for the next request, which is often a little larger
    make_room(size)
    fresh = cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, False)
    if size <= MOST_REMEMBERED_BYTES:
        remembered.append(fresh)
        remembered_bytes += size
    return fresh


cpdef make_room(Py_ssize_t size=MOST_REMEMBERED_BYTES):
    """Forget the oldest allocations until one more of ``size`` bytes fits; by default, all."""
    global remembered_bytes
    while remembered and (
        len(remembered) >= MOST_REMEMBERED or remembered_bytes + size > MOST_REMEMBERED_BYTES
    ):
        remembered_bytes -= len(remembered.pop(0))
