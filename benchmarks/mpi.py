"""Two one-thread ranks beside one two-thread process, and the traffic of a product.

Run it as ``python -m benchmarks.mpi``; it starts ``mpiexec`` itself.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import spcore as sp
from examples.hpc import stencil_rows

MPIEXEC = Path(sys.executable).with_name("mpiexec")


def median_time(work: Callable[[], Any]) -> float:
    times = []
    for _ in range(200):
        start = perf_counter()
        work()
        times.append(perf_counter() - start)
    return statistics.median(times)


def measure(what: str, side: int) -> None:
    """Runs on each rank. The first prints the result."""
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    start, stop = (side**3 * rank // comm.size for rank in (comm.rank, comm.rank + 1))
    local, x = stencil_rows(side, start, stop), np.ones(stop - start)
    if what == "traffic":
        targets = sp.mpi.from_local_rows(local, comm)._plan.exchange.targets
        result: Any = [len(targets), sum(map(len, targets.values())) * x.itemsize]
    elif what == "petsc":
        from petsc4py import PETSc

        arrays = local.indptr.astype(PETSc.IntType), local.indices, local.values
        A = PETSc.Mat().createAIJ([(len(x), side**3)] * 2, csr=arrays, comm=comm)
        vector, out = A.createVecs()
        vector.set(1)
        result = median_time(lambda: A.mult(vector, out))
    else:
        A = local if what == "process" else sp.mpi.from_local_rows(local, comm)
        result = median_time(lambda: A @ x)
    results = comm.gather(result)
    if results:
        print(json.dumps(max(results)))


def launch(what: str, side: int, ranks: int, threads: int) -> Any:
    command = [MPIEXEC, "-n", str(ranks), sys.executable, "-m", "benchmarks.mpi"]
    command += ["--side", str(side), "--measure", what]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    return json.loads(subprocess.check_output(command, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=114, help="of the cube of grid points")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        return measure(arguments.measure, arguments.side)

    jobs = {"process": (1, 2), "ranks": (2, 1)}
    if importlib.util.find_spec("petsc4py"):
        jobs["petsc"] = (2, 1)
    rounds = [{what: launch(what, arguments.side, *jobs[what]) for what in jobs} for _ in range(7)]
    best = {what: min(times[what] for times in rounds) for what in jobs}
    print(f"A @ x in float64, seven-point stencil on {arguments.side}^3 points")
    for what, (ranks, threads) in jobs.items():
        share = best["process"] / best[what]
        print(f"{what:8} {ranks} x {threads} threads {1e3 * best[what]:7.2f} ms {share:6.0%}")
    print("\nranks  messages     bytes  (sent by the busiest rank in one product)")
    for ranks in (2, 4, 8, 16):
        print("{:5} {:9} {:9}".format(ranks, *launch("traffic", arguments.side, ranks, 1)))


if __name__ == "__main__":
    main()
