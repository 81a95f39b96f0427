cimport numpy as cnp

cdef enum:
    MAX_DIMS = 64
    CACHE_LINE = 64

cpdef cnp.ndarray empty(shape, dtype)
cdef cnp.ndarray empty_like(cnp.ndarray array)
cdef cnp.ndarray snapshot(cnp.ndarray array)
cdef cnp.ndarray view_of(
    owner, void* data, cnp.dtype dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides
)
