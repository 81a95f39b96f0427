# Softmax over the stored entries of each row. A task shifts its rows, takes all their
# exponentials in one loop, which fills the registers however short a row is, and then scales.

ctypedef fused Floating:
    float
    double

cdef enum:
    FOLDED_AT_ONCE = 4096  # longer sums go on in double precision


cdef inline void exponentials(Floating* y, const Floating* x, Py_ssize_t count) noexcept nogil:
    cdef vec[Floating] numbers
    cdef Prefix tail
    cdef Py_ssize_t i = 0, lanes = VECTOR_BYTES // sizeof(Floating)
    while i + lanes <= count:
        numbers.load(x + i)
        numbers.exp()
        numbers.store(y + i)
        i += lanes
    if i < count:
        tail.set((count - i) * sizeof(Floating))
        numbers.load_first(x + i, tail)
        numbers.exp()
        numbers.store_first(y + i, tail)


cdef inline bint take_whole_rows(Span* span, const int64_t* ptr) noexcept nogil:
    """Stretch the first piece of a long row over all of it, and refuse the other pieces."""
    span.stop = ptr[span.row + span.rows]
    return span.start == ptr[span.row]


cdef struct Softmax:
    Batch batch
    Operand values, out
    const int64_t* ptr
    const uint16_t* order
    Indices perm
    const Span* spans
    Py_ssize_t span_count, height, width
    bint log
    # If rows are not plain runs of the compute type, each worker lays out a span's rows here.
    char* scratch
    Py_ssize_t scratch_bytes


def softmax(pattern, cnp.ndarray values, cnp.ndarray out, *, bint logarithm):
    cdef Softmax job
    view = pattern.row_view
    if goes_narrow(pattern.slots * pattern.blocksize[1] < SHORT_BELOW * len(view.ptr)):
        return narrower.softmax(pattern, values, out, logarithm=logarithm)
    cdef Plan plan = plan_rows(view, pattern)
    cdef int entry_axes = len(pattern.entry_shape)
    values = aligned(values)
    describe_batch(&job.batch, (), out, entry_axes, True)
    describe_values(&job.values, &job.batch, values, entry_axes > 1)
    describe_values(&job.out, &job.batch, out, entry_axes > 1)
    job.ptr, job.perm = <int64_t*>(<cnp.ndarray>view.ptr).data, indices_of(view.perm)
    job.spans, job.span_count = plan.spans.data(), plan.spans.size()
    job.order, job.log = plan.row_order(), logarithm
    job.scratch = NULL
    job.height, job.width = pattern.blocksize

    cdef int workers = workers_for(4.0 * cnp.PyArray_SIZE(out))
    cdef Kind kind = kind_of(out)
    cdef Py_ssize_t piece, row, longest = plan.most_entries
    cdef cnp.ndarray scratch
    is_plain = job.values.entry_stride == job.out.entry_stride == cnp.PyArray_ITEMSIZE(out)
    if not is_plain or job.height * job.width > 1 or job.perm.data or kind >= FLOAT16:
        for piece in plan.piece_spans:
            row = job.spans[piece].row
            longest = max(longest, job.ptr[row + 1] - job.ptr[row])
        scratch = empty((workers, longest * job.height * job.width), compute_dtype(kind))
        job.scratch, job.scratch_bytes = scratch.data, scratch.nbytes // workers
    parallel_for(softmax_task, &job, job.batch.shared_count * job.span_count, workers)


cdef void softmax_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Softmax* job = <Softmax*>argument
    cdef Span span = job.spans[task % job.span_count]
    cdef char* scratch = job.scratch + worker * job.scratch_bytes if job.scratch else NULL
    if not take_whole_rows(&span, job.ptr):
        return
    if job.out.first.kind == FLOAT64:
        softmax_span(job, task // job.span_count, span, <double*>scratch)
    else:
        softmax_span(job, task // job.span_count, span, <float*>scratch)


cdef void softmax_span(
    Softmax* job, Py_ssize_t shared, Span span, Floating* scratch
) noexcept nogil:
    cdef Matrix values = matrix_at(&job.values, &job.batch, shared, 0)
    cdef Matrix out = matrix_at(&job.out, &job.batch, shared, 0)
    if not scratch:
        softmax_rows(job, span, <const Floating*>values.data, <Floating*>out.data)
        return
    scratch -= span.start * job.height * job.width
    stage_rows(False, job, span, values, job.values.entry_stride, scratch)
    softmax_rows(job, span, scratch, scratch)
    stage_rows(True, job, span, out, job.out.entry_stride, scratch)


cdef inline void stage_rows(
    const bint writes, Softmax* job, Span span, Matrix values, Py_ssize_t stride, Floating* rows
) noexcept nogil:
    """Read stored values into ``rows``, where each row is one run, or write them back."""
    cdef Py_ssize_t row, entry, line, start, length, height = job.height, width = job.width
    cdef char* block
    if height * width == 1 and not job.perm.data:
        move_run(
            writes, values.data + span.start * stride, stride, values.kind, rows + span.start,
            span.stop - span.start,
        )
    elif height * width == 1:
        for entry in range(span.start, span.stop):
            move_run(
                writes, values.data + index_at(job.perm, entry) * stride, 0, values.kind,
                rows + entry, 1,
            )
    else:
        for row in range(span.row, span.row + span.rows):
            start, length = job.ptr[row], job.ptr[row + 1] - job.ptr[row]
            for entry in range(length):
                block = values.data + index_at(job.perm, start + entry) * stride
                for line in range(height):
                    move_run(
                        writes, block + line * values.row_stride, values.col_stride, values.kind,
                        rows + (start * height + line * length + entry) * width, width,
                    )


cdef void softmax_rows(Softmax* job, Span span, const Floating* x, Floating* y) noexcept nogil:
    """``x`` and ``y`` may be the same."""
    cdef Py_ssize_t i, j, row, line, start, length, area = job.height * job.width
    cdef Floating shift, factor
    cdef double total
    for i in range(span.rows):
        row = nth_row(span, job.order, i)
        start, length = job.ptr[row] * area, (job.ptr[row + 1] - job.ptr[row]) * job.width
        for line in range(job.height):
            shift = fold(LARGEST, x + start, length)
            if shift == -INFINITY:  # fully masked
                shift = 0
            for j in range(start, start + length):
                y[j] = x[j] - shift
            start += length
    if not job.log:
        start = span.start * area
        exponentials(y + start, y + start, span.stop * area - start)
    for i in range(span.rows):
        row = nth_row(span, job.order, i)
        start, length = job.ptr[row] * area, (job.ptr[row + 1] - job.ptr[row]) * job.width
        for line in range(job.height):
            total = sum_of_exponentials(y + start, length, not job.log)
            if total != 0 and job.log:
                shift = <Floating>log(total)
                for j in range(start, start + length):
                    y[j] -= shift
            elif total != 0:
                factor = 1 / <Floating>total
                for j in range(start, start + length):
                    y[j] *= factor
            start += length


cdef inline double sum_of_exponentials(
    const Floating* y, Py_ssize_t count, bint taken
) noexcept nogil:
    """The sum of ``y`` if the exponentials are ``taken`` already, and else of ``exp(y)``."""
    cdef Floating terms[FOLDED_AT_ONCE]
    cdef Py_ssize_t length
    cdef double total = 0
    while count > 0:
        length = min(count, <Py_ssize_t>FOLDED_AT_ONCE)
        if not taken:
            exponentials(&terms[0], y, length)
        total += fold(SUM, y if taken else <const Floating*>terms, length)
        y, count = y + length, count - length
    return total
