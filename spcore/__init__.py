"""Sparse kernels that do not care about layout, for NumPy, CuPy and torch."""

import importlib
from types import ModuleType

from spcore import linalg, masks
from spcore._array import SparseArray
from spcore._config import get_num_threads, set_num_threads, show_config
from spcore._io import load, save
from spcore._meta import MetaArray
from spcore._ops.arithmetic import add, multiply, subtract
from spcore._ops.attention import attention
from spcore._ops.constructors import bsc, bsr, coo, csc, csr
from spcore._ops.creation import diags, eye, random
from spcore._ops.exchange import asarray
from spcore._ops.joins import block_diag, concat, stack
from spcore._ops.layouts import sparse_mask
from spcore._ops.plot import spy
from spcore._ops.products import addmm, matmul, sampled_addmm
from spcore._ops.reductions import aggregate
from spcore._ops.selection import topk, tril, triu
from spcore._ops.softmax import log_softmax, softmax
from spcore._pattern import Pattern

__all__ = [
    "MetaArray",
    "Pattern",
    "SparseArray",
    "add",
    "addmm",
    "aggregate",
    "asarray",
    "attention",
    "block_diag",
    "bsc",
    "bsr",
    "concat",
    "coo",
    "csc",
    "csr",
    "diags",
    "eye",
    "get_num_threads",
    "linalg",
    "load",
    "log_softmax",
    "masks",
    "matmul",
    "multiply",
    "random",
    "sampled_addmm",
    "save",
    "set_num_threads",
    "show_config",
    "softmax",
    "sparse_mask",
    "spy",
    "stack",
    "subtract",
    "topk",
    "tril",
    "triu",
]


def __getattr__(name: str) -> ModuleType:
    """The modules that need another library, which is loaded only when they are first used."""
    if name in ("mpi", "nn", "torch_bridge"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
