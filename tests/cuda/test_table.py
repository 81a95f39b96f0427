"""The table's column for CuPy."""

import cupy
import numpy as np
import pytest

import spcore as sp
from tests.table import LAYOUTS, ROWS, check


def to_gpu(x):
    return x.to_device("cuda") if isinstance(x, sp.SparseArray) else cupy.asarray(x)


def to_host(x):
    if isinstance(x, sp.SparseArray):
        assert x.device == "cuda:0"
        return x.to_device("cpu")
    return np.asarray(x.get())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("row", ROWS, ids=str)
def test_cupy(row, layout):
    for case in row.cases(layout):
        check(row, case, to_gpu, to_host)
