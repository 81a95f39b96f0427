"""Getting to a GPU and back, and what is checked there."""

import pickle
import sys
from pathlib import Path

import cupy
import cupyx.scipy.sparse
import numpy as np
import pytest
import scipy.sparse

import spcore as sp
from spcore import _gpu
from tests.cuda import record_cupy_api
from tests.cuda.cuda_cases import needs_gpu

DENSE = np.array([[0, 2, 0, 1], [0, 0, 0, 0], [3, 0, 4, 0]], "float32")


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_asarray_copies_from_cupyx(layout):
    S = getattr(cupyx.scipy.sparse, f"{layout}_matrix")(scipy.sparse.csr_matrix(DENSE))
    A = sp.asarray(S)
    S.data.fill(0)
    assert (A.layout, A.device) == (layout, "cuda:0")
    np.testing.assert_array_equal(A.to_dense().get(), DENSE)


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_round_trips(layout):
    A = sp.asarray(DENSE, layout).to_device("cuda")
    assert isinstance(A.values, cupy.ndarray)
    np.testing.assert_array_equal(A.to_device("cpu").to_dense(), DENSE)
    np.testing.assert_array_equal(A.to_scipy().toarray(), DENSE)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(A)).to_dense().get(), DENSE)


def test_operands_on_two_devices_are_refused():
    with pytest.raises(ValueError, match="cpu and cuda:0"):
        sp.asarray(DENSE, device="cuda") @ DENSE.T


@pytest.mark.parametrize(
    ("indptr", "indices", "message"),
    [
        ([0, 1, 2], np.array([1, 40], "int8"), r"indices\[1\] is 40, but the array has 32 columns"),
        ([0, 1, 2], [-1, 0], r"indices\[0\] is -1"),
        ([0, 1, 2], [0, 2**32], r"indices\[1\] is 4294967296"),
        ([0, 2, 1], [0], r"indptr\[2\] is 1, but offsets must never decrease"),
        ([0, 1, 3], [0, 1], "indptr ends at 3"),
    ],
)
def test_indices_are_checked_on_the_device(indptr, indices, message):
    with pytest.raises(ValueError, match=message):
        sp.csr(cupy.asarray(indptr), cupy.asarray(indices), cupy.ones(len(indices)), (2, 32))


def test_a_missing_cupy_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match="pip install cupy"):
        _gpu.current_device()


def test_a_missing_gpu_is_named(monkeypatch):
    def no_driver():
        raise cupy.cuda.runtime.CUDARuntimeError(35)

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", no_driver)
    with pytest.raises(RuntimeError, match="install the NVIDIA driver"):
        _gpu.current_device()


def test_a_gpu_that_is_not_there_is_named():
    with pytest.raises(ValueError, match="the last GPU is"):
        sp.asarray(DENSE, device="cuda:99")


@needs_gpu
def test_the_stand_in_offers_nothing_that_cupy_lacks():
    offered = (Path(__file__).parent / "standin" / "cupy" / "api.txt").read_text().splitlines()
    real = {line.strip() for line in record_cupy_api.record(cupy)}
    # Names that NumPy has dropped are not recorded.
    assert [line for line in offered if line not in real and hasattr(np, line.split()[1])] == []
