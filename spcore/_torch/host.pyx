"""Kernels on CPU tensors, compiled because this is on the path of even the smallest product."""

cimport numpy as cnp

from spcore._kernels.dlpack cimport as_numpy
from spcore._kernels.memory cimport snapshot
from spcore._kernels.task_runner cimport enter_openmp, leave_openmp

import numpy as np
import torch
from torch import from_numpy, get_num_threads, is_grad_enabled
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack

from spcore._dense import BFLOAT16

cnp.import_array()

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


cpdef bint is_transformed() except -1:
    """Whether forward mode or a transform of ``torch.func`` is on."""
    return forward_ad._current_level >= 0 or _are_functorch_transforms_active()


cpdef bint is_recorded(tuple operands) except -1:
    """Whether reverse mode follows any of the operands."""
    for x in operands:
        if x is not None and type(x) is not cnp.ndarray and x.requires_grad:
            return is_grad_enabled()
    return False


cpdef bint is_intercepted() except -1:
    """Whether something watches or replaces torch's dispatcher."""
    return _len_torch_dispatch_stack() or _is_tracing()


def if_unwatched(function, structure, tuple operands):
    """``if_plain``, provided that no mode of torch has anything to do with the call."""
    if is_transformed() or is_intercepted() or _is_any_autocast_enabled():
        return None
    for x in operands:
        if type(x) is not cnp.ndarray and type(x) not in PLAIN_TYPES:
            return None
    return None if is_recorded(operands) else if_plain(function, structure, operands, None)


cpdef plain_view(x):
    """A NumPy view of a tensor, or None if it is not simply its data on the host."""
    if type(x) not in PLAIN_TYPES or not x.is_cpu or x.is_neg():
        return None
    try:
        view = as_numpy(x, to_dlpack(x))
    except (BufferError, RuntimeError, KeyError):  # no memory, or none that NumPy can read
        return None
    return None if cnp.PyArray_ISCOMPLEX(view) and x.is_conj() else view


cpdef if_plain(function, structure, tuple operands, dict options):
    """``run_on_host`` on views of the tensors, or None if one has no ``plain_view``."""
    cdef list views = []
    for x in operands:
        if x is not None:
            x = snapshot(x) if type(x) is cnp.ndarray else plain_view(x)
            if x is None:
                return None
        views.append(x)
    return run_on_host(function, structure, views, options)


cpdef run_on_host(function, structure, list arrays, dict options):
    """``function(structure, *arrays, **options)`` on torch's threads, as a tensor or None."""
    cdef cnp.ndarray out
    enter_openmp(get_num_threads())
    try:
        out = function(structure, *arrays, **options) if options else function(structure, *arrays)
    finally:
        leave_openmp()
    if out is None:
        return None
    if out.descr is BFLOAT16:
        result = from_numpy(out.view(np.int16)).view(torch.bfloat16)
    else:
        result = from_numpy(out)
    # NumPy gives an empty array other strides than torch expects.
    return result if cnp.PyArray_SIZE(out) else result.new_empty(result.shape)
