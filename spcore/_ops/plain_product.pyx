"""A short way for the usual product, whose checks would outlast the work on a small matrix."""

cimport numpy as cnp

from spcore._kernels.memory cimport empty, snapshot
from spcore._kernels.task_runner cimport prefer_own_threads

import sys

from spcore._cpu import spmm, spmv
from spcore._dense import DTYPES, is_tensor, torch_support

cnp.import_array()

cdef object tensor_type = None, if_unwatched = None  # until the first tensor comes


def plain_product(pattern, values, x):
    """One matrix on the host times a matrix or vector of its dtype, with no derivative to record.

    Anything else, and so every error, gives None and is left to the general way.
    """
    global tensor_type, if_unwatched
    if pattern.batch or pattern.device != "cpu":
        return None
    if type(x) is cnp.ndarray:
        if type(values) is not cnp.ndarray:
            return None
        prefer_own_threads()
        return multiply(pattern, snapshot(values), snapshot(x))
    if type(x) is not tensor_type:
        if not is_tensor(x):
            return None
        tensor_type, if_unwatched = sys.modules["torch"].Tensor, torch_support().if_unwatched
    return if_unwatched(multiply, pattern, (values, x))


def multiply(pattern, cnp.ndarray values, cnp.ndarray x):
    rows, cols = pattern.shape
    if not (
        x.descr is values.descr and x.descr in DTYPES
        and (<object>values).shape == pattern.entry_shape
        and 1 <= x.ndim <= 2 and x.shape[0] == cols and rows and cnp.PyArray_SIZE(x)
    ):
        return None
    if x.ndim == 1:
        out = empty((rows,), x.descr)
        spmv(pattern, values, x, out)
    else:
        out = empty((rows, x.shape[1]), x.descr)
        spmm(pattern, values, x, None, out)
    return out
