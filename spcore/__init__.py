"""Sparse kernels that do not care about layout, for NumPy, CuPy and torch."""

from spcore._array import SparseArray
from spcore._config import get_num_threads, set_num_threads, show_config
from spcore._io import load, save
from spcore._meta import MetaArray
from spcore._ops.constructors import bsc, bsr, coo, csc, csr, stack
from spcore._ops.exchange import asarray
from spcore._ops.layouts import sparse_mask
from spcore._ops.products import addmm, matmul, sampled_addmm
from spcore._pattern import Pattern

__all__ = [
    "MetaArray",
    "Pattern",
    "SparseArray",
    "addmm",
    "asarray",
    "bsc",
    "bsr",
    "coo",
    "csc",
    "csr",
    "get_num_threads",
    "load",
    "matmul",
    "sampled_addmm",
    "save",
    "set_num_threads",
    "show_config",
    "sparse_mask",
    "stack",
]
