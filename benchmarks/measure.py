"""What runs inside a library's process: preparing, timing and summarising one case."""

import ctypes
import math
import re
import statistics
import timeit
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

import benchmarks.suites  # noqa: F401  (fills OPERATIONS)
from benchmarks.cases import OPERATIONS, Case, Way
from benchmarks.inputs import Draw
from benchmarks.libraries import LIBRARIES

CLOSE = 1.4  # A probe is too noisy to choose between spellings within this factor.
PROBE_SECONDS = 0.01


def sketch(result: Any) -> list[float]:
    """A few random sums in which every element of a dense, sparse or saved result takes part."""
    if isinstance(result, Path):
        result = (scipy.sparse.load_npz if result.suffix == ".npz" else scipy.io.mmread)(result)
    if not scipy.sparse.issparse(result):
        result = np.atleast_1d(result)
    rng = np.random.default_rng(1)
    weights = rng.uniform(1, 2, result.shape[-1]) * rng.choice([-1, 1], result.shape[-1])
    if result.ndim == 1:
        sums = result.toarray() if scipy.sparse.issparse(result) else result
    elif scipy.sparse.issparse(result):
        sums = result @ weights
    else:  # Not by BLAS, whose threads would go on spinning while the next call is timed.
        sums = np.einsum("...j,j", result, weights, dtype=np.result_type(result, float)).ravel()
    sums = (sums.real + sums.imag) * rng.uniform(1, 2, len(sums))
    return [float(sums[start::16].sum()) for start in range(16)]


def size_of(array: Any) -> int:
    if scipy.sparse.issparse(array):
        indices = array.coords if array.format == "coo" else (array.indptr, array.indices)
        return sum(part.nbytes for part in (array.data, *indices))
    return getattr(array, "nbytes", 0)


def resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


class Trial:
    """One spelling of a case, with its operands converted."""

    def __init__(self, library: Any, way: Way, sources: list, first: bool) -> None:
        self.library, self.way, self.sources, self.first = library, way, sources, first
        self.operands: tuple = ()

    def renew(self) -> None:
        convert = self.library.sparse
        self.operands = self.way.prepare(
            *(
                convert(source.asformat(self.way.layout))
                if scipy.sparse.issparse(source)
                else source
                for source in self.sources
            )
        )

    def times(self, duration: float) -> list[float]:
        """Time calls, each of which allocates and frees its result."""
        call, times, end = self.way.call, [], perf_counter() + duration
        while not times or perf_counter() < end:
            if self.first:
                self.renew()
            operands = self.operands
            start = perf_counter()
            call(*operands)
            times.append(perf_counter() - start)
        return times


class Session:
    """The calls that a library's process answers."""

    def __init__(self, library: str, dtype: str) -> None:
        self.name, self.dtype = library, dtype
        self.library = LIBRARIES[library](dtype)
        self.trials: list[Trial] = []
        self.warm: set[Way] = set()  # The very first call may import or compile.

    def prepare(self, case: Case, hopeless: float) -> dict[str, Any]:
        """Try each spelling and keep the quick ones. One past ``hopeless`` is called only once."""
        self.trials = []
        operation = OPERATIONS[case.operation]
        draw = Draw(case.source, case.width, case.layout, self.dtype)
        operands = operation.operands(draw)
        sources = [self.library.dense(x) if isinstance(x, np.ndarray) else x for x in operands]
        best, results, refusal, probes = math.inf, (), None, {}
        for way in operation.ways[self.name]:
            trial = Trial(self.library, way, sources, case.first)
            try:
                trial.renew()
                start = perf_counter()
                result = way.call(*trial.operands)
                seconds = perf_counter() - start
                if way not in self.warm or seconds < max(0.1, min(hopeless, 3 * best)):
                    seconds = min(seconds, *trial.times(PROBE_SECONDS))
            except Exception as error:  # Libraries refuse in many ways.
                refusal = error
                continue
            self.warm.add(way)
            probes[trial] = seconds
            if seconds < best:
                best = seconds
                results = result if isinstance(result, tuple) else (result,)
        if refusal and not probes:
            raise refusal
        self.trials = [trial for trial in probes if probes[trial] <= CLOSE * best]
        results = tuple(map(self.library.export, results))
        flops = 2 * draw.A.nnz * max(case.width, 1) * (4 if draw.dtype.kind == "c" else 1)
        return {
            "seconds": best,
            "sketches": [sketch(result) for result in results if operation.repeatable],
            "flops": flops * operation.products,
            "bytes": sum(map(size_of, operands + results)),
        }

    def time(self, duration: float) -> float:
        share = duration / len(self.trials)
        return min(statistics.median(trial.times(share)) for trial in self.trials)

    def extra_memory(self) -> int:
        """How far a first call raises resident memory at its peak, beyond its results (Linux)."""
        trial = self.trials[0]
        trial.renew()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = resident_bytes("VmRSS")
        results = trial.way.call(*trial.operands)
        growth = resident_bytes("VmHWM") - before
        return max(growth - sum(size_of(self.library.export(x)) for x in results), 0)

    def machine(self) -> dict[str, float]:
        """Bytes read and GEMM operations per second, by NumPy's BLAS."""
        dtype = np.result_type(self.library.dtype, np.float32)
        square, large = np.ones((1536, 1536), dtype), np.ones((1 << 14, 1 << 12), np.float32)
        gemm = min(timeit.repeat(lambda: square @ square, number=1, repeat=6))
        read = min(timeit.repeat(lambda: large @ large[0], number=1, repeat=6))
        flops = 2 * len(square) ** 3 * (4 if dtype.kind == "c" else 1)
        return {"bandwidth": large.nbytes / read, "gemm": flops / gemm}
