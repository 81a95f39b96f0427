"""Moving values without arithmetic, and summing segments of them."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from spcore._kernels.plan cimport Plan, Span, plan_entries, share_start
from spcore._kernels.strided cimport (
    COMPLEX64, FLOAT32, INT64, Batch, Index, Indices, Kind, Matrix, Operand, aligned, ceil_div,
    compute_dtype, compute_kind, describe_batch, describe_dense, describe_values, from_corner,
    index_at, indices_of, kind_of, matrix_at,
)
from spcore._kernels.task_runner cimport Task, parallel_for, workers_for

import numpy as np

cnp.import_array()

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)

ctypedef fused Addable:
    float
    double
    uint64_t

cdef enum:
    CHUNK = 8192
    ZEROING_CHUNK = 1 << 21
    STRIP_BYTES = 1 << 15  # of a dense result, which stay in the cache once zeroed
    SHORT_RUN_BYTES = 128
    RUNS_AHEAD = 8
    PICK_GROUP = 4
    SUMS_AT_ONCE = 64
    MOST_LISTED = 256  # entries in those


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
    # To fill the dense array strip by strip:
    const int64_t* ptr
    Py_ssize_t matrices, strips, strip_rows


def gather(pattern, cnp.ndarray x, cnp.ndarray out):
    exchange(pattern, out, x, False)


def scatter(pattern, cnp.ndarray values, cnp.ndarray out):
    cdef Py_ssize_t size = cnp.PyArray_NBYTES(out)
    if pattern.storage.ptr is not None and not pattern.transposed:
        fill_strips(pattern, values, out, workers_for(size / 16.0 + 6.0 * cnp.PyArray_SIZE(values)))
        return
    cdef Zeroing job = Zeroing(out.data, size)
    parallel_for(zero_task, &job, ceil_div(size, ZEROING_CHUNK), workers_for(size / 16.0))
    exchange(pattern, values, out, True)


cdef struct Zeroing:
    char* data
    Py_ssize_t size


cdef void zero_task(void* argument, Py_ssize_t chunk, int worker) noexcept nogil:
    cdef Zeroing* job = <Zeroing*>argument
    cdef Py_ssize_t start = chunk * ZEROING_CHUNK
    memset(job.data + start, 0, min(<Py_ssize_t>ZEROING_CHUNK, job.size - start))


cdef int describe_exchange(
    Exchange* job, pattern, cnp.ndarray values, cnp.ndarray dense, bint to_dense
) except -1:
    cdef int entry_axes = len(pattern.entry_shape)
    describe_batch(&job.batch, pattern.batch, values, entry_axes, True)
    describe_values(&job.values, &job.batch, values, entry_axes > 1)
    describe_dense(&job.dense, &job.batch, dense)
    job.rows, job.cols = pattern.shape
    job.height, job.width = pattern.blocksize
    job.itemsize, job.to_dense = cnp.PyArray_ITEMSIZE(values), to_dense
    return 0


cdef int fill_strips(pattern, cnp.ndarray values, cnp.ndarray dense, int workers) except -1:
    """Compressed rows need no coordinates, and the dense array is passed over only once."""
    cdef Exchange job
    cdef cnp.ndarray ptr = pattern.storage.ptr
    job.ptr, job.col = <int64_t*>ptr.data, indices_of(pattern.storage.minor)
    job.matrices = pattern.form.matrices
    describe_exchange(&job, pattern, values, dense, True)
    job.strip_rows = ceil_div(STRIP_BYTES, job.height * job.cols * job.itemsize)
    job.strips = ceil_div(job.rows // job.height, job.strip_rows)
    parallel_for(strip_task, &job, job.batch.shared_count * job.matrices * job.strips, workers)
    return 0


cdef void strip_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Exchange* job = <Exchange*>argument
    cdef Py_ssize_t matrix = task // job.strips % job.matrices, rows = job.rows // job.height
    cdef Py_ssize_t shared = task // job.strips // job.matrices, size = job.itemsize
    cdef Py_ssize_t first = task % job.strips * job.strip_rows, row, entry
    cdef Py_ssize_t last = min(first + job.strip_rows, rows)
    cdef Matrix values = matrix_at(&job.values, &job.batch, shared, matrix)
    cdef Matrix dense = matrix_at(&job.dense, &job.batch, shared, matrix)
    cdef const int64_t* ptr = job.ptr + matrix * rows
    memset(
        from_corner(dense, first * job.height, 0).data, 0,
        (last - first) * job.height * job.cols * size,
    )
    dense = from_corner(dense, 0, -matrix * job.cols)
    cdef bint is_usual = job.height * job.width == 1 and not job.col.wide
    for row in range(first, last):
        if is_usual and size == 4:
            fill_row(job, ptr + row, values.data, from_corner(dense, row, 0).data, 4)
        elif is_usual and size == 8:
            fill_row(job, ptr + row, values.data, from_corner(dense, row, 0).data, 8)
        else:
            for entry in range(ptr[row], ptr[row + 1]):
                exchange_block(job, values, dense, entry, row)


cdef inline void fill_row(
    Exchange* job, const int64_t* ends, char* values, char* row, const Py_ssize_t size
) noexcept nogil:
    cdef const int32_t* col = <const int32_t*>job.col.data
    cdef Py_ssize_t entry, stride = job.values.entry_stride, step = job.dense.first.col_stride
    for entry in range(ends[0], ends[1]):
        memcpy(row + col[entry] * step, values + entry * stride, size)


cdef int exchange(pattern, cnp.ndarray values, cnp.ndarray dense, bint to_dense) except -1:
    cdef Exchange job
    cdef Plan plan = plan_entries(pattern)
    row, col = pattern.coordinates
    job.row, job.col = indices_of(row), indices_of(col)
    job.spans, job.span_count = plan.spans.data(), plan.spans.size()
    describe_exchange(&job, pattern, values, dense, to_dense)
    cdef Py_ssize_t tasks = job.batch.shared_count * job.span_count
    parallel_for(exchange_task, &job, tasks, workers_for(6.0 * cnp.PyArray_SIZE(values)))
    return 0


cdef void exchange_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Exchange* job = <Exchange*>argument
    cdef Span span = job.spans[task % job.span_count]
    cdef Matrix values = matrix_at(&job.values, &job.batch, task // job.span_count, span.matrix)
    cdef Matrix dense = matrix_at(&job.dense, &job.batch, task // job.span_count, span.matrix)
    dense = from_corner(dense, -span.matrix * job.rows, -span.matrix * job.cols)
    cdef Py_ssize_t entry
    cdef bint is_usual = job.height * job.width == 1 and not job.row.wide
    if is_usual and job.itemsize == 4:
        exchange_entries(job, span, values.data, dense, 4)
    elif is_usual and job.itemsize == 8:
        exchange_entries(job, span, values.data, dense, 8)
    else:
        for entry in range(span.start, span.stop):
            exchange_block(job, values, dense, entry, index_at(job.row, entry))


cdef inline void exchange_block(
    Exchange* job, Matrix values, Matrix dense, Py_ssize_t entry, Py_ssize_t row
) noexcept nogil:
    cdef Py_ssize_t width = job.width, size = job.itemsize
    cdef Matrix block = from_corner(dense, row * job.height, index_at(job.col, entry) * width)
    values.data += entry * job.values.entry_stride
    if values.col_stride == dense.col_stride == size:
        width, size = 1, size * width  # a row of a block moves at once
    if job.to_dense:
        values, block = block, values
    if size == 4:  # a constant takes copy_item's choice out of the loops
        copy_matrix(values, block, job.height, width, 4)
    elif size == 8:
        copy_matrix(values, block, job.height, width, 8)
    else:
        copy_matrix(values, block, job.height, width, size)


cdef inline void copy_matrix(
    Matrix target, Matrix source, Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(rows):
        for j in range(cols):
            copy_item(from_corner(target, i, j).data, from_corner(source, i, j).data, size)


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
    const int64_t* ptr  # of sums, or of runs
    Py_ssize_t segments, sources, targets, item_bytes, shares
    Kind kind


def take(index_map, cnp.ndarray values, cnp.ndarray out):
    cdef Taking job
    cdef cnp.ndarray ptr = index_map.ptr, result = out
    job.kind = kind_of(values)
    if ptr is not None and job.kind != compute_kind(job.kind):
        values = values.astype(compute_dtype(job.kind), "C")
        result = np.empty_like(out, values.dtype)
    values = cnp.PyArray_GETCONTIGUOUS(aligned(values))
    cdef Task task = pick_task if ptr is None else sum_task
    if index_map.runs is None:
        index = index_map.index
    else:
        task, (ptr, index) = run_task, index_map.runs
    cdef Py_ssize_t width = index_map.width
    job.source, job.target, job.index = values.data, result.data, indices_of(index)
    job.sources, job.targets = index_map.sources, index_map.targets
    job.segments, job.item_bytes = job.targets, width * cnp.PyArray_ITEMSIZE(values)
    cdef Py_ssize_t copies = cnp.PyArray_SIZE(out) // (job.targets * width), work = job.targets
    if ptr is not None:
        job.ptr, job.segments = <int64_t*>ptr.data, ptr.shape[0] - 1
        work = job.segments + job.ptr[job.segments]
    work *= width
    job.shares = min(ceil_div(work, CHUNK), job.segments)
    parallel_for(task, &job, copies * job.shares, workers_for(2.0 * copies * work))
    if result is not out:
        with np.errstate(over="ignore"):
            np.copyto(out, result, "unsafe")


cdef void run_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Taking job = (<Taking*>argument)[0]  # a copy, which no store can alias
    cdef Py_ssize_t copy = task // job.shares, share = task % job.shares, size = job.item_bytes
    cdef const char* source = job.source + copy * job.sources * size
    cdef char* target = job.target + copy * job.targets * size
    cdef Py_ssize_t run, start, out, length, room
    cdef Py_ssize_t last = share_start(job.ptr, job.segments, share + 1, job.shares)
    for run in range(share_start(job.ptr, job.segments, share, job.shares), last):
        prefetch(source + index_at(job.index, min(run + RUNS_AHEAD, last - 1)) * size)
        start, out = index_at(job.index, run), job.ptr[run]
        length, room = job.ptr[run + 1] - out, min(job.ptr[last] - out, job.sources - start)
        # Writing past a short run saves a missed branch; the next one writes over it.
        if length * size <= SHORT_RUN_BYTES <= room * size:
            memcpy(target + out * size, source + start * size, SHORT_RUN_BYTES)
        else:
            memcpy(target + out * size, source + start * size, length * size)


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
    cdef Py_ssize_t start = job.targets * share // job.shares
    cdef Py_ssize_t stop = job.targets * (share + 1) // job.shares
    cdef Py_ssize_t size = words * sizeof(Word)
    cdef const char* source = job.source + copy * job.sources * size
    cdef Indices index = job.index
    target += copy * job.targets * words
    if words == 1 and job.sources and index.wide:
        start += pick_words(target + start, source, <int64_t*>index.data + start, stop - start)
    elif words == 1 and job.sources:
        start += pick_words(target + start, source, <int32_t*>index.data + start, stop - start)
    for item in range(start, stop):
        place = index_at(index, item)
        if place >= 0:
            copy_item(<char*>(target + item * words), source + place * size, size)
        else:
            memset(target + item * words, 0, size)


cdef inline Py_ssize_t pick_words(
    Word* target, const char* source, const Index* index, Py_ssize_t count
) noexcept nogil:
    """Items of one word, for as many whole groups as there are. Returns the items done."""
    cdef Word word
    cdef int64_t place, is_present
    cdef Py_ssize_t i, item = 0
    cdef Index signs = 0
    for i in range(count):
        signs |= index[i]
    while item + PICK_GROUP <= count:
        if signs >= 0:
            for i in range(PICK_GROUP):
                memcpy(&word, source + <size_t>index[item + i] * sizeof(Word), sizeof(Word))
                target[item + i] = word
        else:  # Absent items come in no order that a branch could predict.
            for i in range(PICK_GROUP):
                place = index[item + i]
                is_present = ~place >> 63
                memcpy(&word, source + (place & is_present) * sizeof(Word), sizeof(Word))
                target[item + i] = word & <Word>is_present
        item += PICK_GROUP
    return item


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
    cdef Py_ssize_t copy = task // job.shares, share = task % job.shares, segment, i, j
    cdef Py_ssize_t width = job.item_bytes // sizeof(Addable)
    cdef const Addable* source = <const Addable*>job.source + copy * job.sources * width
    target += copy * job.targets * width
    cdef Py_ssize_t stop, last = share_start(job.ptr, job.targets, share + 1, job.shares)
    segment = share_start(job.ptr, job.targets, share, job.shares)
    while segment < last:
        stop = min(segment + SUMS_AT_ONCE, last)
        if width == 1 and job.ptr[stop] - job.ptr[segment] <= MOST_LISTED:
            sum_listed(source, job.index, job.ptr + segment, stop - segment, target + segment)
        else:
            for i in range(segment, stop):
                for j in range(width):
                    target[i * width + j] = sum_items(
                        source + j, width, job.index, job.ptr[i], job.ptr[i + 1]
                    )
        segment = stop


cdef inline void sum_listed(
    const Addable* source, Indices index, const int64_t* ptr, Py_ssize_t count, Addable* sums
) noexcept nogil:
    """Short segments, entry by entry: a missed branch at each end would stall the loads."""
    cdef uint8_t starts[MOST_LISTED + 1]  # how many segments start at each entry
    cdef Py_ssize_t i, segment = 0, entries = ptr[count] - ptr[0]
    memset(starts, 0, entries + 1)
    memset(sums, 0, count * sizeof(Addable))
    for i in range(1, count):
        starts[ptr[i] - ptr[0]] += 1
    for i in range(entries):
        segment += starts[i]
        sums[segment] += source[index_at(index, ptr[0] + i)]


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
