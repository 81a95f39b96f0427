"""Starts the checks of ``on_each_rank`` and the examples under ``mpiexec``."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests import manual

MPIEXEC = Path(sys.executable).with_name("mpiexec")


def run(ranks, *arguments, path=()):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    environment["PYTHONPATH"] = os.pathsep.join([".", *path])
    # mpi4py's runner aborts the job when one rank fails, where the others would wait for it.
    command = [MPIEXEC, "-n", str(ranks), sys.executable, "-m", "mpi4py", *arguments]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_ranks_agree_with_one_process(ranks):
    assert run(ranks, "-m", "tests.mpi.on_each_rank").count("done") == ranks


def test_emulated_cupy_arrays_go_through_the_host():
    output = run(2, "-m", "tests.mpi.on_each_rank", "cuda", path=["tests/cuda/standin"])
    assert output.count("done") == 2


def test_the_example():
    output = run(3, "examples/hpc.py", "--stencil", "9")
    assert "3 ranks" in output
    assert float(output.split("relative residual")[1].split()[0]) < 1e-7


@pytest.mark.parametrize("page", manual.programs("mpi4py"))
def test_the_manual(page):
    run(2, "-c", manual.programs("mpi4py")[page])
