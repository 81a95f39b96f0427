"""The kernels that gain from wide registers. They are compiled once per instruction set."""

cimport numpy as cnp
from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport INFINITY, log
from libc.stdint cimport INT64_MAX, INT64_MIN, UINT64_MAX
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from spcore._kernels.memory cimport CACHE_LINE, MAX_DIMS, empty, empty_like, view_of
from spcore._kernels.plan cimport (
    MOST_ROWS, Plan, Span, choose, has_strays, is_banded, nth_row, plan_entries, plan_rows,
    share_start, shifts,
)
from spcore._kernels.shorthand cimport *
from spcore._kernels.strided cimport *
from spcore._kernels.task_runner cimport parallel_for, workers_for

import numpy as np

from spcore._solvers import zero_pivot

cnp.import_array()

ctypedef fused Number:
    float
    double
    float complex
    double complex
    uint64_t

cdef enum:
    MOST_LANES = 16

cdef extern from "vector.h" nogil:
    enum: VECTOR_BYTES, MASKS_ARE_FREE

    T times[T](T a, T b)
    bint is_nan[T](T a)
    void finish_streams()
    void prefetch "__builtin_prefetch"(const void* address)

    cdef cppclass Prefix:
        void set(int size)

    cdef cppclass Shuffle:
        void clear()
        void set(int lane, int source, int size)

    cdef cppclass vec[T]:
        void zero()
        void load(const T* source)
        void load_first(const T* source, Prefix& prefix)
        void keep_first(size_t count)
        void gather(const T* base, ...)
        void shuffle(vec[T]& x, Shuffle& how)
        void store(T* target)
        void stream(T* target)
        void store_first(T* target, Prefix& prefix)
        void add(vec[T]& x)
        void add_scaled(T a, vec[T]& x)
        void add_product(vec[T]& a, vec[T]& x)
        void count_larger(vec[T]& keys, T key)
        void sum_each(vec[T]* rows)
        void transpose()
        T sum()
        void fill(T a)
        void scale(T a)
        void keep_extreme(bint largest, vec[T]& x)
        T extreme(bint largest)
        void exp()

narrower = None  # Where this is the AVX-512 build, ``_cpu`` puts the AVX2 build here.


cdef inline bint goes_narrow(bint favoured) except -1:
    """Whether to hand a call to ``narrower``, which is quicker where registers go part empty."""
    return VECTOR_BYTES == 64 and narrower is not None and choose("narrow", favoured)


cdef inline bint ends_half_empty(Py_ssize_t row_bytes) noexcept:
    """Whether a row is so short that it shows if half of its last register goes unused."""
    return row_bytes < 2 * VECTOR_BYTES and (row_bytes - 1) % VECTOR_BYTES < VECTOR_BYTES // 2


include "runs.pxi"
include "transpose.pxi"
include "transfer.pxi"
include "panels.pxi"
include "rows.pxi"
include "scalar_rows.pxi"
include "short_rows.pxi"
include "vector_rows.pxi"
include "block_rows.pxi"
include "small_blocks.pxi"
include "spmm_tasks.pxi"
include "spmm.pxi"
include "scatter_product.pxi"
include "dots.pxi"
include "sddmm.pxi"
include "reduce.pxi"
include "softmax.pxi"
include "extremes.pxi"
include "attention_tiles.pxi"
include "attention.pxi"
include "attention_backward.pxi"
include "sorting.pxi"
include "row_unions.pxi"
include "symbolic.pxi"
include "spgemm.pxi"
include "triangular.pxi"
include "cg_vectors.pxi"
