# The sum, largest or smallest of each row, column or matrix. Lines that lie in one piece are
# folded; any others are accumulated in stored order, so that no view is built.

ctypedef fused Ordered:
    float
    double
    int64_t
    uint64_t

cdef enum:
    SUM
    LARGEST
    SMALLEST

cdef enum:
    LEAST_PART = 8192  # stored elements
    LINES_PER_TASK = 4096
    TOTALS_AHEAD = 32  # entries

cdef dict REDUCTIONS = {"sum": SUM, "max": LARGEST, "min": SMALLEST}


cdef inline Ordered combine(const int how, Ordered a, Ordered b) noexcept nogil:
    """NaN wins, as in NumPy."""
    if how == SUM:
        return a + b
    return b if (b > a if how == LARGEST else b < a) | is_nan(b) else a


cdef inline Ordered neutral(const int how, const Ordered* like) noexcept nogil:
    if how == SUM:
        return 0
    if Ordered is int64_t:
        return INT64_MIN if how == LARGEST else INT64_MAX
    elif Ordered is uint64_t:
        return 0 if how == LARGEST else UINT64_MAX
    else:
        return -INFINITY if how == LARGEST else INFINITY


cdef inline Ordered fold(const int how, const Ordered* x, Py_ssize_t count) noexcept nogil:
    cdef vec[Ordered] totals[4]
    cdef vec[Ordered] term
    cdef Py_ssize_t way, i = 0, lanes = VECTOR_BYTES // sizeof(Ordered)
    cdef Ordered total = neutral(how, x)
    cdef Prefix rest
    if how == SUM or count >= lanes:
        for way in range(4):
            totals[way].fill(total)
        while i + 4 * lanes <= count:
            for way in range(4):
                term.load(x + i)
                combine_lanes(how, &totals[way], &term)
                i += lanes
        for way in range(1, 4 if i else 1):
            combine_lanes(how, &totals[0], &totals[way])
        while i + lanes <= count:
            term.load(x + i)
            combine_lanes(how, &totals[0], &term)
            i += lanes
        # The rest goes at once, which spares short lines a branch that they would miss.
        if how == SUM:
            rest.set((count - i) * sizeof(Ordered))
            term.load_first(x + i, rest)
        else:
            term.load(x + count - lanes)
        combine_lanes(how, &totals[0], &term)
        return totals[0].sum() if how == SUM else totals[0].extreme(how == LARGEST)
    for way in range(lanes - 1):  # the constant bound lets it unroll
        if way == count:
            break
        total = combine(how, total, x[way])
    return total


cdef inline void combine_lanes(
    const int how, vec[Ordered]* total, vec[Ordered]* term
) noexcept nogil:
    if how == SUM:
        total.add(term[0])
    else:
        total.keep_extreme(how == LARGEST, term[0])


cdef enum Stage:
    FOLD_SPANS
    FOLD_PIECES
    ACCUMULATE
    JOIN_PARTS


# Values and results are contiguous. A block has `height` lines of `width` elements.
cdef struct Reduction:
    int how
    Stage stage
    char dtype
    const void* values
    void* out
    Py_ssize_t tasks  # for each place along the shared axes
    Py_ssize_t entries, lines, height, width, line_step, element_step
    double full  # the elements of a line with no absent entry
    void* partials
    # To fold:
    const int64_t* ptr
    const Span* spans
    const Py_ssize_t* piece_spans
    Py_ssize_t pieces
    # To accumulate:
    Indices block_line
    Py_ssize_t parts
    int64_t* counts


def reduce(pattern, values, out, *, how, axis):
    if goes_narrow(how != "sum" and axis is not None):  # each line ends in a fold across lanes
        return narrower.reduce(pattern, values, out, how=how, axis=axis)
    if values.dtype.kind == "c":
        reduce(pattern, values.real, out.real, how=how, axis=axis)
        reduce(pattern, values.imag, out.imag, how=how, axis=axis)
        return
    if None in pattern.batch:
        places = enumerate(pattern.batch, -2 - len(pattern.batch))
        own = [place for place, size in places if size is not None]
        out = np.moveaxis(out, own, range(-2 - len(own), -2))
    cdef cnp.ndarray source = cnp.PyArray_FROM_OF(values, cnp.NPY_ARRAY_CARRAY_RO)
    cdef cnp.ndarray result = out if out.flags.c_contiguous else np.empty(out.shape, out.dtype)

    cdef Reduction job
    job.how, job.dtype = REDUCTIONS[how], ordered_type(source)
    job.values, job.out, job.entries = source.data, result.data, pattern.slots
    job.height, job.width = pattern.blocksize
    job.line_step, job.element_step = job.width, 1
    rows, cols = pattern.shape
    if axis is None:
        job.height, job.width, rows, cols = 1, job.height * job.width, 1, rows * cols
    elif axis == -2:
        job.height, job.width, job.line_step, job.element_step = job.width, job.height, 1, job.width
        rows, cols = cols, rows
    job.lines, job.full = rows * pattern.form.matrices if pattern.batch else rows, cols

    storage = pattern.storage
    if axis is None:
        fold_lines(&job, plan_entries(pattern), result)
    elif pattern.transposed != (axis == -2):
        accumulate_lines(&job, storage.minor, result)
    elif storage.ptr is None:
        accumulate_lines(&job, storage.major, result)
    else:
        plan = plan_rows(storage.by_major, pattern.T if axis == -2 else pattern)
        fold_lines(&job, plan, result)
    if result is not out:
        out[...] = result


cdef char ordered_type(cnp.ndarray x) except 0:
    """The letter by which a task picks its ``Ordered``."""
    cdef Kind kind = kind_of(x)
    if kind == INT64:
        return b"q" if cnp.PyArray_ISSIGNED(x) else b"Q"
    if kind > FLOAT64:
        raise TypeError(f"values has dtype {x.dtype}, but must be widened to reduce")
    return b"f" if kind == FLOAT32 else b"d"


cdef int fold_lines(Reduction* job, Plan plan, cnp.ndarray out) except -1:
    cdef Py_ssize_t copies = cnp.PyArray_SIZE(out) // job.lines
    job.ptr = <int64_t*>plan.offsets.data
    job.spans, job.piece_spans = plan.spans.data(), plan.piece_spans.data()
    job.pieces = plan.piece_spans.size()
    cdef cnp.ndarray partials
    if job.pieces:
        partials = empty((copies * job.height * job.pieces,), out.dtype)
        job.partials = partials.data
    cdef double cycles = job.entries * job.height * job.width / 4.0 + 10.0 * job.lines
    run_stage(job, FOLD_SPANS, copies, plan.spans.size(), cycles)
    if job.pieces:
        run_stage(job, FOLD_PIECES, copies, job.pieces, job.pieces)
    return 0


cdef int accumulate_lines(Reduction* job, cnp.ndarray block_line, cnp.ndarray out) except -1:
    """Each part of the entries has totals of its own, which also keeps rounding errors down."""
    cdef Py_ssize_t copies = cnp.PyArray_SIZE(out) // job.lines
    cdef Py_ssize_t elements = job.entries * job.height * job.width
    job.block_line, job.parts = indices_of(block_line), 1
    while 4 * job.parts * job.parts * max(job.lines, <Py_ssize_t>LEAST_PART) <= elements:
        job.parts *= 2
    cdef cnp.ndarray counts, partials = out
    if job.parts > 1:
        partials = empty((copies * job.parts * job.lines,), out.dtype)
    job.partials = partials.data
    if job.how != SUM:
        counts = np.zeros(copies * job.parts * (job.lines // job.height), np.int64)
        job.counts = <int64_t*>counts.data
    run_stage(job, ACCUMULATE, copies, job.parts, 3.0 * elements)
    if job.parts > 1 or job.how != SUM:
        run_stage(job, JOIN_PARTS, copies, ceil_div(job.lines, LINES_PER_TASK), job.lines)
    return 0


cdef void run_stage(
    Reduction* job, Stage stage, Py_ssize_t copies, Py_ssize_t tasks, double cycles
) noexcept:
    job.stage, job.tasks = stage, tasks
    parallel_for(reduce_task, job, copies * tasks, workers_for(copies * cycles))


cdef void reduce_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Reduction* job = <Reduction*>argument
    if job.dtype == b"f":
        reduce_typed(job, task, <float*>job.out)
    elif job.dtype == b"d":
        reduce_typed(job, task, <double*>job.out)
    elif job.dtype == b"q" and job.how != SUM:
        reduce_typed(job, task, <int64_t*>job.out)
    else:
        reduce_typed(job, task, <uint64_t*>job.out)


cdef void reduce_typed(Reduction* job, Py_ssize_t task, Ordered* out) noexcept nogil:
    if job.how == SUM:
        reduce_stage(SUM, job, task // job.tasks, task % job.tasks, out)
    elif job.how == LARGEST:
        reduce_stage(LARGEST, job, task // job.tasks, task % job.tasks, out)
    else:
        reduce_stage(SMALLEST, job, task // job.tasks, task % job.tasks, out)


cdef inline void reduce_stage(
    const int how, Reduction* job, Py_ssize_t copy, Py_ssize_t task, Ordered* out
) noexcept nogil:
    cdef const Ordered* values = <const Ordered*>job.values
    values += copy * job.entries * job.height * job.width
    out += copy * job.lines
    if job.stage == FOLD_SPANS:
        fold_span(how, job, copy, job.spans[task], values, out)
    elif job.stage == FOLD_PIECES:
        fold_pieces(how, job, copy, job.spans[job.piece_spans[task]], out)
    elif job.stage == ACCUMULATE:
        accumulate_part(how, job, copy, task, values)
    else:
        join_parts(how, job, copy, task, out)


cdef inline Ordered with_absent(
    const int how, const Reduction* job, Ordered total, Py_ssize_t blocks
) noexcept nogil:
    """The ``total`` of a line of so many stored blocks, with its absent entries as 0."""
    if how == SUM or blocks * job.width >= job.full:
        return total
    return combine(how, total, <Ordered>0)


cdef inline void fold_span(
    const int how, Reduction* job, Py_ssize_t copy, Span span, const Ordered* values, Ordered* out
) noexcept nogil:
    cdef Py_ssize_t row, line, start, stop, entry, j, width = job.width
    cdef Ordered total
    cdef Ordered* partials = <Ordered*>job.partials
    cdef const Ordered* block
    if Ordered is not int64_t:
        if (
            how == SUM and job.height * width == 1 and span.piece < 0
            and span.stop - span.start < SHORT_BELOW * span.rows
            and span.stop + MOST_LANES <= job.entries
        ):
            sum_short_rows(job.ptr + span.row, span.rows, values, out + span.row)
            return
    for row in range(span.row, span.row + span.rows):
        start, stop = max(job.ptr[row], span.start), min(job.ptr[row + 1], span.stop)
        for line in range(job.height):
            if job.height == 1:
                total = fold(how, values + start * width, (stop - start) * width)
            else:
                total = neutral(how, values)
                for entry in range(start, stop):
                    block = values + entry * job.height * width + line * job.line_step
                    if job.element_step == 1:
                        total = combine(how, total, fold(how, block, width))
                    else:
                        for j in range(width):
                            total = combine(how, total, block[j * job.element_step])
            if span.piece < 0:
                out[row * job.height + line] = with_absent(how, job, total, stop - start)
            else:
                partials[(copy * job.height + line) * job.pieces + span.piece] = total


cdef inline void fold_pieces(
    const int how, Reduction* job, Py_ssize_t copy, Span first, Ordered* out
) noexcept nogil:
    """Finish a long row, if this is its first piece."""
    if first.start != job.ptr[first.row]:
        return
    cdef Py_ssize_t line, count = 1, stop = job.ptr[first.row + 1]
    while job.spans[job.piece_spans[first.piece + count - 1]].stop != stop:
        count += 1
    cdef Ordered* partials = <Ordered*>job.partials + copy * job.height * job.pieces + first.piece
    for line in range(job.height):
        out[first.row * job.height + line] = with_absent(
            how, job, fold(how, partials + line * job.pieces, count), stop - first.start
        )


cdef inline void accumulate_part(
    const int how, Reduction* job, Py_ssize_t copy, Py_ssize_t part, const Ordered* values
) noexcept nogil:
    cdef Py_ssize_t i, j, entry, line, height = job.height, width = job.width
    cdef Ordered* totals = <Ordered*>job.partials + (copy * job.parts + part) * job.lines
    cdef int64_t* counts = NULL
    cdef Indices block_line = job.block_line
    cdef const int32_t* lines = <const int32_t*>block_line.data
    cdef const Ordered* block
    if how != SUM:
        counts = job.counts + (copy * job.parts + part) * (job.lines // height)
    for i in range(job.lines):
        totals[i] = neutral(how, values)
    cdef Py_ssize_t start = job.entries * part // job.parts
    cdef Py_ssize_t stop = job.entries * (part + 1) // job.parts
    if height * width == 1 and not block_line.wide:
        # The usual case, in a loop short enough to have many cache misses under way at once.
        for entry in range(start, stop):
            prefetch(totals + lines[min(entry + TOTALS_AHEAD, stop - 1)])
            line = lines[entry]
            totals[line] = combine(how, totals[line], values[entry])
            if how != SUM:
                counts[line] += 1
        return
    for entry in range(start, stop):
        line = index_at(block_line, entry)
        if how != SUM:
            counts[line] += 1
        for j in range(width):
            block = values + entry * height * width + j * job.element_step
            for i in range(height):
                totals[line * height + i] = combine(
                    how, totals[line * height + i], block[i * job.line_step]
                )


cdef inline void join_parts(
    const int how, Reduction* job, Py_ssize_t copy, Py_ssize_t task, Ordered* out
) noexcept nogil:
    cdef Py_ssize_t start = task * LINES_PER_TASK, stop = min(start + LINES_PER_TASK, job.lines)
    cdef Py_ssize_t line, part, blocks, block_line, block_lines = job.lines // job.height
    cdef Ordered* totals = <Ordered*>job.partials + copy * job.parts * job.lines
    for part in range(1, job.parts):
        for line in range(start, stop):
            totals[line] = combine(how, totals[line], totals[part * job.lines + line])
    for line in range(start, stop):
        blocks = 0
        if how != SUM:
            block_line = line if job.height == 1 else line // job.height
            for part in range(job.parts):
                blocks += job.counts[(copy * job.parts + part) * block_lines + block_line]
        out[line] = with_absent(how, job, totals[line], blocks)
