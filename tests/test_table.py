"""The table's columns for NumPy and for the meta device."""

import pytest

import spcore as sp
from tests.table import LAYOUTS, ROWS, Maker, check

pytestmark = [
    pytest.mark.parametrize("layout", LAYOUTS),
    pytest.mark.parametrize("row", ROWS, ids=str),
]


@pytest.mark.kernels
def test_numpy(row, layout):
    for case in row.cases(layout):
        check(row, case)


def on_meta(x):
    return x.to_device("meta") if isinstance(x, sp.SparseArray) else sp.MetaArray(x.shape, x.dtype)


def test_meta(row, layout):
    for case in row.cases(layout):
        cell = row.build(Maker(case))
        real, meta = cell.call(*cell.operands), cell.call(*map(on_meta, cell.operands))
        assert (meta.device, meta.shape, meta.dtype) == ("meta", real.shape, real.dtype), case
        assert isinstance(meta, sp.SparseArray) == isinstance(real, sp.SparseArray), case
        if isinstance(real, sp.SparseArray):
            assert meta.pattern.form == real.pattern.form, case
            assert meta.nnz in (real.nnz, None), case
        if getattr(meta, "nnz", 0) is None:
            assert meta.nbytes >= real.nbytes, case
        else:
            assert meta.nbytes == real.nbytes, case
