"""What runs inside a library's process: preparing, timing and summarising one case."""

import ctypes
import math
import pickle
import re
import statistics
import sys
import timeit
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

import benchmarks.suites  # noqa: F401  (fills OPERATIONS)
from benchmarks.cases import OPERATIONS, SUBJECTS, Case, Way
from benchmarks.libraries import LIBRARIES

CLOSE = 1.4  # A probe is too noisy to choose between spellings within this factor.
PROBE_SECONDS = 0.005
SLOW_SECONDS = 0.5  # One call this long is as good a measure as several.


def sketch(result: Any) -> list[float]:
    """A few random sums in which every element of a dense, sparse or saved result takes part."""
    if isinstance(result, Path):
        result = (scipy.sparse.load_npz if result.suffix == ".npz" else scipy.io.mmread)(result)
    if not scipy.sparse.issparse(result):
        result = np.atleast_1d(result)
        result = result.astype(np.result_type(result, np.float32), copy=False)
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


def size_of(array: Any, dtype: str) -> int:
    """The bytes of an operand or result. One of a half type comes here as float32."""
    if isinstance(array, list):
        return sum(size_of(part, dtype) for part in array)
    if scipy.sparse.issparse(array):
        indices = array.coords if array.format == "coo" else (array.indptr, array.indices)
        return size_of([array.data, *indices], dtype)
    if not isinstance(array, np.ndarray):
        return 0
    return array.nbytes // (2 if dtype.endswith("16") and array.dtype == np.float32 else 1)


def resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def as_tuple(result: Any) -> tuple:
    return result if type(result) is tuple else (result,)


def through_float32(way: Way, half: Any, single: Any) -> Way:
    """A peer's way round half types: its matrix stays float32, and it casts the dense arrays."""

    def call(*operands: Any) -> tuple:
        return tuple(map(half.cast, as_tuple(way.call(*map(single.cast, operands)))))

    return Way(call, lambda *operands: tuple(map(half.cast, way.prepare(*operands))), way.layout)


class Trial:
    """One spelling of a case, with its operands converted."""

    def __init__(self, library: Any, way: Way, sources: list, case: Case) -> None:
        self.library, self.way, self.case = library, way, case
        self.sources = [x.asformat(way.layout) if scipy.sparse.issparse(x) else x for x in sources]
        self.renew()

    def renew(self) -> None:
        self.operands: tuple = ()
        convert = self.library.sparse
        converted = (convert(x) if scipy.sparse.issparse(x) else x for x in self.sources)
        self.operands = self.way.prepare(*converted)

    def probe(self, warm: bool, hopeless: float) -> tuple:
        """Set ``seconds`` and ``memory`` by a few calls, and give the results of one."""
        if self.case.memory:
            if not warm:
                self.way.call(*self.operands)
                self.renew()
            if memory := sys.modules.get("spcore._kernels.memory"):
                memory.make_room()  # what it keeps for recycling would hide the peak
            ctypes.CDLL(None).malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
            before = resident_bytes("VmRSS")
            if not self.case.first:  # What later calls keep on the pattern counts too.
                self.way.call(*self.operands)
        modules, start = len(sys.modules), perf_counter()
        results = as_tuple(self.way.call(*self.operands))
        self.seconds = perf_counter() - start
        self.memory = resident_bytes("VmHWM") - before if self.case.memory else None
        slow = self.seconds > SLOW_SECONDS
        cold = len(sys.modules) > modules or not (warm or slow)
        settled = slow and (self.case.first or self.case.memory)
        if cold or not (settled or self.seconds > hopeless):
            self.seconds = min(self.seconds, *self.times(PROBE_SECONDS))
        return results

    def times(self, duration: float) -> list[float]:
        """Time calls, each of which allocates and frees its result."""
        call, times, end = self.way.call, [], perf_counter() + duration
        while not times or perf_counter() < end:
            if self.case.first:
                self.renew()
            operands = self.operands
            start = perf_counter()
            call(*operands)
            times.append(perf_counter() - start)
        return times


def spellings(name: str, case: Case, operands: tuple) -> Iterator[tuple[Any, list[Way], list]]:
    """Each of a library's ways, then what it may fall back on, and the operands that they take."""
    peer, half = name not in SUBJECTS, LIBRARIES[name](case.dtype, case.layout)
    for dtype in [case.dtype] + ["float32"] * (peer and half.dtype.itemsize == 2):
        library = LIBRARIES[name](dtype, case.layout)
        sources = [library.dense(x) if isinstance(x, np.ndarray) else x for x in operands]
        for way in OPERATIONS[case.operation].ways[name]:
            way = way if dtype == case.dtype else through_float32(way, half, library)
            # A peer that refuses a layout keeps its matrix in another, but for first calls.
            others = ("csr", "coo") * (peer and not (way.layout or case.first))
            others = [replace(way, layout=layout) for layout in others if layout != case.layout]
            yield library, [way, *others], sources


class Session:
    """The calls that a library's process answers."""

    def __init__(self) -> None:
        self.trials: dict[str, list[Trial]] = {}
        self.warm: set[tuple[str, str]] = set()  # The very first call may import or compile.

    def prepare(self, name: str, case: Case, drawn: Path, hopeless: float) -> dict[str, Any]:
        """Try each spelling and keep the quick ones. One past ``hopeless`` is called only once."""
        with drawn.open("rb") as file:
            operands = pickle.load(file)
        warm, best = (name, case.operation) in self.warm, math.inf
        trials, refusals = [], []
        for library, ways, sources in spellings(name, case, operands):
            for way in ways:
                try:
                    trial = Trial(library, way, sources, case)
                    outcome = trial.probe(warm, max(0.02, min(hopeless, 3 * best)))
                except Exception as error:  # Libraries refuse in many ways.
                    refusals.append(error.with_traceback(None))
                    continue
                trials.append(trial)
                if trial.seconds < best:
                    best, memory, results = trial.seconds, trial.memory, outcome
                break
        if not trials:
            raise refusals[-1]
        self.warm.add((name, case.operation))
        self.trials[name] = [trial for trial in trials if trial.seconds <= CLOSE * best]
        results = tuple(map(library.export, results))
        return {
            "seconds": best,
            "memory": memory,
            "sketches": [sketch(x) for x in results if OPERATIONS[case.operation].repeatable],
            "operand_bytes": sum(size_of(x, case.dtype) for x in operands),
            "result_bytes": sum(size_of(x, case.dtype) for x in results),
        }

    def time(self, name: str, duration: float) -> float:
        share = duration / len(self.trials[name])
        return min(statistics.median(trial.times(share)) for trial in self.trials[name])

    def release(self) -> None:
        self.trials.clear()

    def machine(self) -> dict[str, float]:
        """Bytes read and float32 GEMM operations per second, by NumPy's BLAS."""
        square, large = np.ones((1536, 1536), np.float32), np.ones((1 << 14, 1 << 12), np.float32)
        gemm = min(timeit.repeat(lambda: square @ square, number=1, repeat=6))
        read = min(timeit.repeat(lambda: large @ large[0], number=1, repeat=6))
        return {"bandwidth": large.nbytes / read, "gemm": 2 * len(square) ** 3 / gemm}
