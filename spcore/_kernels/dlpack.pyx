"""The parts of the bridge to torch that have to be written in C."""

import numpy as np
from ml_dtypes import bfloat16

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.ref cimport Py_INCREF, PyTypeObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t

from spcore._kernels.memory cimport MAX_DIMS, view_of

cnp.import_array()


cdef extern from "Python.h":
    ctypedef struct PyGetSetDef:
        const char* name
        object (*get)(object, void*)
        void* closure
    object PyDescr_NewGetSet(PyTypeObject* owner, PyGetSetDef* definition)


# DLPack's DLTensor, with its device and its data type written out.
cdef struct DLTensor:
    char* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset

cdef enum:
    DL_CPU = 1

# The dtypes by DLPack's code for their kind, and then by their bytes.
cdef list DTYPES = [
    {dtype.itemsize: dtype for dtype in map(np.dtype, kind)}
    for kind in ("bhil", "BHIL", "efd", "", [bfloat16], "FD", "?")
]


cpdef check_storage(x, Py_ssize_t span, Py_ssize_t itemsize):
    """Raise unless the storage of a tensor holds the ``span`` elements from its first to its last.

    A ``resize_`` that fails leaves the new shape, and FSDP frees the storage under a parameter.
    """
    cdef Py_ssize_t needed = (<Py_ssize_t>x.storage_offset() + span) * itemsize
    cdef Py_ssize_t held = x.untyped_storage().nbytes()
    if held < needed:
        raise ValueError(
            f"a tensor of shape {tuple(x.shape)} needs {needed} bytes, but its storage has {held}; "
            "the storage was freed or shrunk, or a resize_ failed"
        )


cpdef as_numpy(x, capsule):
    """A view of a CPU tensor from its DLPack capsule, which the view keeps alive.

    Unlike ``np.from_dlpack``, it takes bfloat16, and a tenth of the time.
    """
    cdef DLTensor* tensor = <DLTensor*>PyCapsule_GetPointer(capsule, "dltensor")
    if tensor.device_type != DL_CPU or tensor.lanes != 1 or tensor.code >= len(DTYPES):
        raise BufferError("the capsule does not hold ordinary numbers in host memory")
    cdef cnp.dtype dtype = DTYPES[tensor.code][tensor.bits // 8]
    cdef cnp.npy_intp shape[MAX_DIMS]
    cdef cnp.npy_intp strides[MAX_DIMS]
    cdef cnp.npy_intp itemsize = dtype.itemsize, span = 1
    cdef bint is_empty = False
    cdef int axis
    if tensor.ndim > MAX_DIMS:
        raise ValueError(f"a tensor has {tensor.ndim} dimensions, but the most is {MAX_DIMS}")
    for axis in range(tensor.ndim):
        shape[axis] = tensor.shape[axis]
        is_empty |= shape[axis] == 0
        if tensor.strides:
            strides[axis] = tensor.strides[axis] * itemsize
            span += (shape[axis] - 1) * tensor.strides[axis]
        else:
            span *= shape[axis]
    if not is_empty:
        if tensor.data or not x._is_zerotensor():
            check_storage(x, span, itemsize)
        if not tensor.data:
            raise BufferError("the capsule has a shape but no data")

    return view_of(
        capsule, NULL if is_empty else tensor.data + tensor.byte_offset, dtype, tensor.ndim, shape,
        &strides[0] if tensor.strides and not is_empty else NULL,
    )


cdef object call_getter(object instance, void* getter):
    return (<object>getter)(instance)


def untraced_property(getter):
    """A read-only property that ``torch.compile`` calls before each run, to get an input.

    Dynamo traces into an ordinary property, but not into a descriptor that is written in C.
    """
    cdef bytes name = getter.__name__.encode()
    cdef PyGetSetDef* definition = <PyGetSetDef*>PyMem_Calloc(1, sizeof(PyGetSetDef))
    if not definition:
        raise MemoryError
    Py_INCREF((name, getter))  # like its definition, they last as long as the process
    definition.name, definition.get, definition.closure = name, call_getter, <void*>getter
    return PyDescr_NewGetSet(<PyTypeObject*>object, definition)
