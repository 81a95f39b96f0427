from pathlib import Path

import pytest
from hypothesis import settings
from spcore._kernels.plan import FORCED_STRATEGIES

import spcore
from spcore._cpu import vectorized

pytest.register_assert_rewrite("tests.table")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--data", type=Path, help="a folder with matrices/, mtx/ and mtx-hard/")


@pytest.fixture(scope="session")
def data_folder(request):
    """The folder of outside test data, or None."""
    return request.config.getoption("--data")


@pytest.fixture(params=["wide", "narrow"] if vectorized.narrower else ["wide"])
def each_register_width(request, monkeypatch):
    """The AVX-512 kernels hand some calls to the AVX2 ones, but must get those right too."""
    monkeypatch.setitem(FORCED_STRATEGIES, "narrow", request.param == "narrow")


@pytest.fixture
def set_threads():
    """``set_num_threads``, undone after the test."""
    before = spcore.get_num_threads()
    yield spcore.set_num_threads
    spcore.set_num_threads(before)
