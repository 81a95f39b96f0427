"""The CPU backend: picks the kernels for this processor, and offers them under one name."""

import os
from importlib import import_module
from importlib.util import find_spec

import numpy

from spcore._kernels import indices, memory, merge, moves, ranking, regular, selection, task_runner
from spcore._solvers import cg, lu


cdef extern from *:
    """
    #ifdef __x86_64__
    #define HAS(feature) __builtin_cpu_supports(feature)
    #else
    #define HAS(feature) 0
    #endif
    #define RUNS_AVX2 (HAS("avx2") && HAS("fma") && HAS("bmi2"))
    #define RUNS_AVX512 (HAS("avx512f") && HAS("avx512dq") && HAS("avx512vl") && HAS("avx512bw"))
    """
    bint RUNS_AVX2, RUNS_AVX512


cdef class current:
    """The host needs no context. Small operations enter many, and ``nullcontext`` is Python."""

    def __enter__(self):
        pass

    def __exit__(self, kind, error, traceback):
        pass


def _instruction_sets():
    """Those that were built and that this processor runs, the best last."""
    runs = {"baseline": True, "avx2": RUNS_AVX2, "avx512": RUNS_AVX2 and RUNS_AVX512}
    return tuple(name for name in runs if runs[name] and find_spec(f"spcore._kernels.{name}"))


INSTRUCTION_SETS = _instruction_sets()
INSTRUCTION_SET = os.environ.get("SPCORE_ISA") or INSTRUCTION_SETS[len(INSTRUCTION_SETS) - 1]
if INSTRUCTION_SET not in INSTRUCTION_SETS:
    raise ImportError(
        f"SPCORE_ISA is {INSTRUCTION_SET!r}, but this processor and build have only "
        + ", ".join(INSTRUCTION_SETS)
    )

vectorized = import_module(f"spcore._kernels.{INSTRUCTION_SET}.vectorized")
if INSTRUCTION_SET == "avx512" and "avx2" in INSTRUCTION_SETS:
    vectorized.narrower = import_module("spcore._kernels.avx2.vectorized")

MAX_THREADS = task_runner.MAX_THREADS
get_thread_limit = task_runner.get_thread_limit
set_thread_limit = task_runner.set_thread_limit

xp = numpy
empty = memory.empty

# Index work.
adopt = indices.adopt
compress = indices.compress
distinct = indices.distinct
expand = indices.expand
is_canonical = indices.is_canonical
search = indices.search
sort_segments = vectorized.sort_segments
merge_segments = merge.merge_segments
sift = selection.sift
find = selection.find
flag_largest = ranking.flag_largest
tile = regular.tile
untile = regular.untile
bands = regular.bands
multiply_patterns = vectorized.multiply_patterns

# A kernel for each primitive.
spmm = vectorized.spmm
spmv = vectorized.spmv
sddmm = vectorized.sddmm
spgemm = vectorized.spgemm
gather = moves.gather
scatter = moves.scatter
take = moves.take
spread = moves.gather  # which reads an axis of size 1 with stride 0
reduce = vectorized.reduce
softmax = vectorized.softmax
extreme_products = vectorized.extreme_products
extreme_places = vectorized.extreme_places
attend = vectorized.attend
attend_backward = vectorized.attend_backward
substitute = vectorized.substitute
conjugate_gradients = cg.conjugate_gradients
lu_solve = lu.lu_solve

# The vector passes of conjugate gradients.
cg_dots = vectorized.cg_dots
cg_descend = vectorized.cg_descend
cg_turn = vectorized.cg_turn
