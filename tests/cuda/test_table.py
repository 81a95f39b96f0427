"""The table's column for CuPy."""

import cupy
import numpy as np
import pytest

import spcore as sp
from tests.table import LAYOUTS, ROWS, Case, Maker, assert_matches, check, dense

# The rows of other modules select entries or inspect values, and do so anew on each call.
CAPTURED_MODULES = ("arithmetic", "layouts", "products", "reductions")
CAPTURED_ROWS = [
    row for row in ROWS if row.build.__module__.endswith(CAPTURED_MODULES) and not row.reads_values
]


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


@pytest.mark.parametrize("layout", ["coo", "bsc"])
@pytest.mark.parametrize("row", CAPTURED_ROWS, ids=str)
def test_a_second_call_is_captured(row, layout):
    cell = row.build(Maker(Case(layout, row.dtypes[0], "mixed", "duplicated")))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        operands = [to_gpu(x) for x in cell.operands]
        expected = dense(to_host(cell.call(*operands)))
        stream.begin_capture()
        try:
            result = cell.call(*operands)
        finally:
            graph = stream.end_capture()
        graph.launch()
        assert_matches(to_host(result), expected)
