"""Moving values without arithmetic, and summing segments of them."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from spcore._kernels.plan cimport Plan, Span, plan_entries, share_start
from spcore._kernels.strided cimport (
    COMPLEX64, FLOAT32, INT64, Batch, Indices, Kind, Matrix, Operand, aligned, ceil_div,
    compute_dtype, compute_kind, describe_batch, describe_dense, describe_values, from_corner,
    index_at, indices_of, kind_of, matrix_at,
)
from spcore._kernels.task_runner cimport parallel_for, workers_for

import numpy as np

cnp.import_array()

ctypedef fused Addable:
    float
    double
    uint64_t

cdef enum:
    CHUNK = 8192
    ZEROING_CHUNK = 1 << 21


cdef inline void copy_item(char* target, const char* source, Py_ssize_t size) noexcept nogil:
    """With a constant size, a copy is one instruction rather than a call."""
    if size == 4:
        memcpy(target, source, 4)
    elif size == 8:
        memcpy(target, source, 8)
    elif size == 2:
        memcpy(target, source, 2)
    elif size == 16:
        memcpy(target, source, 16)
    else:
        memcpy(target, source, size)


cdef struct Exchange:
    Batch batch
    Operand values, dense
    Indices row, col
    const Span* spans
    Py_ssize_t span_count, rows, cols, height, width, itemsize
    bint to_dense


def gather(pattern, cnp.ndarray x, cnp.ndarray out):
    exchange(pattern, out, x, False)


def scatter(pattern, cnp.ndarray values, cnp.ndarray out):
    cdef Zeroing job = Zeroing(out.data, out.nbytes)
    parallel_for(zero_task, &job, ceil_div(job.size, ZEROING_CHUNK), workers_for(job.size / 16.0))
    exchange(pattern, values, out, True)


cdef struct Zeroing:
    char* data
    Py_ssize_t size


cdef void zero_task(void* argument, Py_ssize_t chunk, int worker) noexcept nogil:
    cdef Zeroing* job = <Zeroing*>argument
    cdef Py_ssize_t start = chunk * ZEROING_CHUNK
    memset(job.data + start, 0, min(<Py_ssize_t>ZEROING_CHUNK, job.size - start))


cdef int exchange(pattern, cnp.ndarray values, cnp.ndarray dense, bint to_dense) except -1:
    cdef Exchange job
    cdef Plan plan = plan_entries(pattern)
    cdef bint blocks = len(pattern.entry_shape) > 1
    describe_batch(&job.batch, pattern.batch, values, len(pattern.entry_shape), True)
    describe_values(&job.values, &job.batch, values, blocks)
    describe_dense(&job.dense, &job.batch, dense)
    row, col = pattern.coordinates
    job.row, job.col = indices_of(row), indices_of(col)
    job.spans, job.span_count = plan.spans.data(), plan.spans.size()
    job.rows, job.cols = pattern.shape
    job.height, job.width = pattern.blocksize
    job.itemsize, job.to_dense = values.itemsize, to_dense
    cdef Py_ssize_t tasks = job.batch.shared_count * job.span_count
    parallel_for(exchange_task, &job, tasks, workers_for(6.0 * values.size))
    return 0


cdef void exchange_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Exchange* job = <Exchange*>argument
    cdef Span span = job.spans[task % job.span_count]
    cdef Matrix values = matrix_at(&job.values, &job.batch, task // job.span_count, span.matrix)
    cdef Matrix dense = matrix_at(&job.dense, &job.batch, task // job.span_count, span.matrix)
    dense = from_corner(dense, -span.matrix * job.rows, -span.matrix * job.cols)
    cdef Py_ssize_t entry, i, j, width = job.width, size = job.itemsize
    if job.height * width == 1 and not job.row.wide and (size == 4 or size == 8):
        if size == 4:
            exchange_entries(job, span, values.data, dense, 4)
        else:
            exchange_entries(job, span, values.data, dense, 8)
        return
    if values.col_stride == dense.col_stride == size:
        width, size = 1, size * width  # a row of a block moves at once
    cdef Matrix block
    cdef char* stored
    for entry in range(span.start, span.stop):
        block = from_corner(
            dense, index_at(job.row, entry) * job.height, index_at(job.col, entry) * job.width
        )
        for i in range(job.height):
            for j in range(width):
                stored = from_corner(values, i, j).data + entry * job.values.entry_stride
                if job.to_dense:
                    copy_item(from_corner(block, i, j).data, stored, size)
                else:
                    copy_item(stored, from_corner(block, i, j).data, size)


cdef inline void exchange_entries(
    Exchange* job, Span span, char* values, Matrix dense, const Py_ssize_t size
) noexcept nogil:
    """The usual case, in a loop short enough to have many cache misses under way at once."""
    cdef const int32_t* row = <const int32_t*>job.row.data
    cdef const int32_t* col = <const int32_t*>job.col.data
    cdef Py_ssize_t entry, stride = job.values.entry_stride
    if job.to_dense:
        for entry in range(span.start, span.stop):
            memcpy(from_corner(dense, row[entry], col[entry]).data, values + entry * stride, size)
    else:
        for entry in range(span.start, span.stop):
            memcpy(values + entry * stride, from_corner(dense, row[entry], col[entry]).data, size)


cdef struct Taking:
    const char* source
    char* target
    Indices index
    const int64_t* ptr
    Py_ssize_t sources, targets, item_bytes, shares
    Kind kind


def take(index_map, cnp.ndarray values, cnp.ndarray out):
    cdef Taking job
    cdef cnp.ndarray ptr = index_map.ptr, result = out
    job.kind = kind_of(values)
    if ptr is not None and job.kind != compute_kind(job.kind):
        values = values.astype(compute_dtype(job.kind), "C")
        result = np.empty_like(out, values.dtype)
    values = np.ascontiguousarray(aligned(values))
    job.source, job.target, job.index = values.data, result.data, indices_of(index_map.index)
    job.sources, job.targets = index_map.sources, index_map.targets
    job.item_bytes = index_map.width * values.itemsize
    cdef Py_ssize_t copies = out.size // (job.targets * index_map.width), work = job.targets
    if ptr is not None:
        job.ptr = <int64_t*>ptr.data
        work += job.ptr[job.targets]
    work *= index_map.width
    job.shares = min(ceil_div(work, CHUNK), job.targets)
    cdef int workers = workers_for(2.0 * copies * work)
    parallel_for(pick_task if ptr is None else sum_task, &job, copies * job.shares, workers)
    if result is not out:
        with np.errstate(over="ignore"):
            np.copyto(out, result, "unsafe")


cdef void pick_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Taking* job = <Taking*>argument
    if job.item_bytes == 4:
        pick(job, task, <uint32_t*>job.target, 1)
    elif job.item_bytes == 8:
        pick(job, task, <uint64_t*>job.target, 1)
    elif job.item_bytes == 2:
        pick(job, task, <uint16_t*>job.target, 1)
    else:
        pick(job, task, <uint8_t*>job.target, job.item_bytes)


ctypedef fused Word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline void pick(Taking* job, Py_ssize_t task, Word* target, Py_ssize_t words) noexcept nogil:
    cdef Py_ssize_t copy = task // job.shares, share = task % job.shares, item, place
    cdef Py_ssize_t size = words * sizeof(Word)
    cdef const char* source = job.source + copy * job.sources * size
    cdef Indices index = job.index
    cdef Word word
    target += copy * job.targets * words
    if job.sources == 0:
        source = <char*>target  # something to read in place of nothing
    for item in range(job.targets * share // job.shares, job.targets * (share + 1) // job.shares):
        place = index_at(index, item)
        if words == 1:
            # Absent items come in no order that a branch could predict.
            memcpy(&word, source + max(place, 0) * size, sizeof(Word))
            target[item] = word & -<Word>(place >= 0)
        elif place >= 0:
            copy_item(<char*>(target + item * words), source + place * size, size)
        else:
            memset(target + item * words, 0, size)


cdef void sum_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    """Complex numbers add as pairs of reals."""
    cdef Taking* job = <Taking*>argument
    cdef Kind kind = compute_kind(job.kind)
    if kind == FLOAT32 or kind == COMPLEX64:
        sum_segments(job, task, <float*>job.target)
    elif kind == INT64:
        sum_segments(job, task, <uint64_t*>job.target)
    else:
        sum_segments(job, task, <double*>job.target)


cdef void sum_segments(Taking* job, Py_ssize_t task, Addable* target) noexcept nogil:
    cdef Py_ssize_t copy = task // job.shares, share = task % job.shares, segment, j
    cdef Py_ssize_t width = job.item_bytes // sizeof(Addable)
    cdef const Addable* source = <const Addable*>job.source + copy * job.sources * width
    target += copy * job.targets * width
    for segment in range(
        share_start(job.ptr, job.targets, share, job.shares),
        share_start(job.ptr, job.targets, share + 1, job.shares),
    ):
        for j in range(width):
            target[segment * width + j] = sum_items(
                source + j, width, job.index, job.ptr[segment], job.ptr[segment + 1]
            )


cdef Addable sum_items(
    const Addable* source, Py_ssize_t stride, Indices index, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Long segments add by halves, so that rounding errors grow with the log of the length."""
    cdef Py_ssize_t i, middle = (start + stop) // 2
    if stop - start > 256:
        return (
            sum_items(source, stride, index, start, middle)
            + sum_items(source, stride, index, middle, stop)
        )
    cdef Addable[4] sums = [0, 0, 0, 0]
    while start + 4 <= stop:
        for i in range(4):
            sums[i] += source[index_at(index, start + i) * stride]
        start += 4
    for i in range(start, stop):
        sums[0] += source[index_at(index, i) * stride]
    return (sums[0] + sums[1]) + (sums[2] + sums[3])
