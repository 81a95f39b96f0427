"""The thread count, and living beside other threads, pools and processes."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import spcore as sp
from spcore._config import container_limits
from tests.table import Case, Maker

THREADED_PRODUCT = """
import os, time, numpy as np, spcore as sp
sp.set_num_threads(3)
A, x = sp.asarray(np.tri(600)), np.ones((600, 64))
def works(): return (A @ x)[-1, -1] == 600
assert works()
"""


def run(code, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=inherited | environment, capture_output=True, text=True, timeout=120
    )


def output(code, **environment):
    process = run(code, **environment)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


def test_the_count_follows_the_environment_and_affinity():
    report = "import spcore; print(spcore.get_num_threads())"
    assert output(report, OMP_NUM_THREADS="3,1") == "3"
    pinned = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert output(pinned + report) == "1"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, [2]),
        ("0::/", {"cpu.max": "50000 100000\n"}, [1]),
        (
            "4:cpu,cpuacct:/docker/x\n3:memory:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [3],
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_container_limits(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert container_limits(tmp_path) == expected


def test_threadpoolctl_sets_and_restores_the_count(set_threads):
    set_threads(5)
    with threadpoolctl.threadpool_limits(1):
        assert sp.get_num_threads() == 1
    assert sp.get_num_threads() == 5


def test_a_bad_count_is_refused():
    with pytest.raises(ValueError, match="threads is 0"):
        sp.set_num_threads(0)
    with pytest.raises(TypeError):
        sp.set_num_threads(1.5)


def test_a_forked_child_has_threads_of_its_own():
    code = """
if os.fork() == 0:
    os._exit(not (works() and len(os.listdir("/proc/self/task")) == 3))
print(os.wait()[1], works())
"""
    assert output(THREADED_PRODUCT + code) == "0 True"


@pytest.mark.parametrize("order", ["spcore, torch", "torch, spcore"])
def test_either_import_order_with_torch_also_in_a_forked_child(order):
    code = """
torch.set_num_threads(3)
def works_on_tensors(): return works() and bool((A @ torch.from_numpy(x))[-1, -1] == 600)
assert works_on_tensors() and torch.ones(10**6).sum() == 10**6
if os.fork() == 0:
    os._exit(not works_on_tensors())
print(os.wait()[1], works_on_tensors())
"""
    assert output(f"import {order}" + THREADED_PRODUCT + code) == "0 True"


def test_a_spawned_process_takes_and_returns_arrays():
    D = np.tri(300)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(sp.matmul, sp.asarray(D, "bsr", blocksize=2), sp.asarray(D)).result(
            120
        )
    assert np.array_equal(result.to_dense(), D @ D)


def test_idle_threads_sleep():
    code = """
def awake(): return sum(
    open(f"/proc/self/task/{task}/stat").read().rpartition(")")[2].split()[0] != "S"
    for task in os.listdir("/proc/self/task")
)
while awake() > 1:
    time.sleep(0.01)
print(works())
"""
    assert output(THREADED_PRODUCT + code) == "True"


def test_python_threads_share_an_array_from_its_first_use(set_threads):
    set_threads(3)
    make = Maker(Case("coo", np.dtype("int64"), order="duplicated"))
    x = make.dense(300, 40)
    with ThreadPoolExecutor(8) as pool:
        for _ in range(5):
            A = make.sparse((300, 300))
            results = list(pool.map(lambda _, A=A: A.T @ (A.asformat("csc") @ x), range(16)))
            expected = A.to_scipy().T @ (A.to_scipy() @ x)
            assert all(np.array_equal(result, expected) for result in results)


def test_importing_loads_no_heavy_library():
    code = "import sys, spcore; print({'torch', 'cupy', 'scipy', 'mpi4py'} & set(sys.modules))"
    assert output(code) == "set()"


def test_an_unknown_instruction_set_is_refused():
    assert "SPCORE_ISA is 'mmx'" in run("import spcore", SPCORE_ISA="mmx").stderr
