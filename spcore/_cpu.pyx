"""The CPU backend: picks the kernels for this processor, and offers them under one name."""

import os
from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec

import numpy

from spcore._kernels.indices import adopt, compress, expand, search, sort_segments
from spcore._kernels.merge import merge_segments
from spcore._kernels.moves import gather, scatter, take
from spcore._kernels.selection import flag_largest, sift
from spcore._kernels.strided import empty
from spcore._kernels.task_runner import MAX_THREADS, get_thread_limit, set_thread_limit, use_openmp
from spcore._solvers.cg import conjugate_gradients
from spcore._solvers.lu import lu_solve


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

_vectorized = import_module(f"spcore._kernels.{INSTRUCTION_SET}.vectorized")
spmm = _vectorized.spmm
sddmm = _vectorized.sddmm
reduce = _vectorized.reduce
softmax = _vectorized.softmax
extreme_products = _vectorized.extreme_products
extreme_places = _vectorized.extreme_places
attend = _vectorized.attend
attend_backward = _vectorized.attend_backward
spread = gather  # which reads an axis of size 1 with stride 0
multiply_patterns = _vectorized.multiply_patterns
spgemm = _vectorized.spgemm
substitute = _vectorized.substitute
cg_dots = _vectorized.cg_dots
cg_descend = _vectorized.cg_descend
cg_turn = _vectorized.cg_turn

xp = numpy
current = nullcontext
