"""The number of threads, and a report of the set-up."""

from __future__ import annotations

import math
import operator
import os
import platform
from importlib import metadata
from pathlib import Path

import threadpoolctl

from spcore import _cpu


def get_num_threads() -> int:
    """The most threads that a CPU kernel uses."""
    return _cpu.get_thread_limit()


def set_num_threads(threads: int) -> None:
    """Set the most threads that a CPU kernel uses. Results do not depend on it."""
    if not 1 <= operator.index(threads) <= _cpu.MAX_THREADS:
        raise ValueError(f"threads is {threads}, but must lie in [1, {_cpu.MAX_THREADS:d}]")
    _cpu.set_thread_limit(threads)


def show_config() -> None:
    """Print the versions, instruction set and thread count in use."""
    print(f"Python {platform.python_version()} on {platform.platform()}")
    for name in ("spcore", "numpy", "scipy", "torch"):
        versions = [package.version for package in metadata.distributions(name=name)]
        print(f"{name}: {versions[0] if versions else 'not installed'}")
    print(f"instruction set: {_cpu.INSTRUCTION_SET} (of {', '.join(_cpu.INSTRUCTION_SETS)})")
    print(f"threads: {get_num_threads()}")


def allowed_cores() -> set[int]:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def share_cores(processes: list[set[int]]) -> None:
    """Take a fair share of the cores beside processes, this among them, that may run on these."""
    _cpu.set_thread_limit(min(get_num_threads(), default_threads(processes)))


def default_threads(processes: list[set[int]]) -> int:
    """``OMP_NUM_THREADS``, or else a share of the cores that affinity and the container allow."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return min(int(asked), _cpu.MAX_THREADS)
    cores = allowed_cores()
    share = len(cores) // sum(not cores.isdisjoint(other) for other in processes)
    return max(1, min([share, *(limit // len(processes) for limit in container_limits(Path("/")))]))


def container_limits(root: Path) -> list[int]:
    """The CPU quotas, in cores, of this process's control groups and of those above them."""
    limits = []
    mount = root / "sys/fs/cgroup"
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in (mount / controllers / level for level in (group, *group.parents)):
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            match " ".join(_read(folder / file) for file in files).split():
                case [quota, period] if quota.isdecimal():
                    limits.append(math.ceil(int(quota) / int(period)))
    return limits


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


class _Controller(threadpoolctl.LibController):
    """Our pool as threadpoolctl sees it. It does OpenMP's job, so it obeys OpenMP's limits."""

    user_api = "openmp"
    internal_api = "spcore"
    filename_prefixes = ("task_runner.",)
    check_symbols = ("PyInit_task_runner",)

    def get_num_threads(self) -> int:
        return get_num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        _cpu.set_thread_limit(num_threads)

    def get_version(self) -> None:
        return None


_cpu.set_thread_limit(default_threads([allowed_cores()]))
threadpoolctl.register(_Controller)
