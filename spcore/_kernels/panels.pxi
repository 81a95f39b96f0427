# A dense factor as kernels read it: plain rows of the compute type, cut into panels of columns.

cdef enum:
    PACK_ROWS = 128  # per task
    # Packing pays for itself once each row is read about this many times.
    PACK_FROM_REUSE = 48
    # A worker's own copy crosses between no caches, and so pays sooner.
    OWN_FROM_REUSE = 16
    OWN_PANEL_BYTES = 560 << 10
    # What a dense factor can count on keeping close to a core, and in the shared cache.
    NEAR_CACHE_BYTES = 2 << 20
    SHARED_CACHE_BYTES = 12 << 20


cdef struct Panels:
    Operand operand
    Py_ssize_t width, count  # all panels but the last have this width
    Py_ssize_t step, panel_step  # in numbers, from row to row and from panel to panel
    Py_ssize_t rows, cols
    bint packed
    # If workers pack their own panels. Each panel follows a cache line that says which it is.
    Scratch own
    Py_ssize_t own_step  # in bytes, from one to the next; 0 if a worker keeps only the latest


cdef struct Held:
    const char* matrix
    Py_ssize_t panel


cdef struct Packing:
    Batch batch
    Operand source
    Panels target
    Py_ssize_t rows, cols, chunks


cdef object describe_panels(
    Panels* panels, Batch* batch, cnp.ndarray x, bint transposed, Py_ssize_t width, double reuse,
    bint banded, int workers=0, bint in_turn=False,
):
    """Describe ``x`` or its transpose, packed if it must be or if that pays for ``reuse``.

    So many ``workers`` may each pack their own: one at a time if they take the panels ``in_turn``.
    Returns what the panels point into, for the caller to keep alive.
    """
    x = aligned(x)
    describe_dense(&panels.operand, batch, x)
    cdef Matrix* first = &panels.operand.first
    cdef Py_ssize_t rows = x.shape[x.ndim - 2], cols = x.shape[x.ndim - 1]
    if transposed:
        flip(first)
        rows, cols = cols, rows
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(x)
    panels.rows, panels.cols, panels.own.data = rows, cols, <char*>NULL
    panels.width = width = max(1, min(width, cols))
    panels.count = ceil_div(cols, width)
    panels.step, panels.panel_step = first.row_stride // size, width

    cdef bint readable = first.kind < FLOAT16 and (first.col_stride == size or cols == 1)
    if cols == 1 and rows > 1:
        readable &= first.row_stride == size
    elif cols > 1:  # a sliding window's last panel might pass for a vector, which rounds otherwise
        readable &= first.row_stride != size
    cdef Py_ssize_t alignment = min(padded_bytes(width * size), <Py_ssize_t>CACHE_LINE)
    cdef bint tidy = panels.count == 1 and (<size_t>first.data | first.row_stride) % alignment == 0
    # A band stays in the cache as it is, unless its rows compete for the same few sets. But a
    # register as wide as a cache line straddles two at every load, which much reuse adds up.
    cdef bint straddles = VECTOR_BYTES == CACHE_LINE and first.row_stride % CACHE_LINE != 0
    tidy |= banded and first.row_stride % 512 != 0 and not (straddles and reuse >= PACK_FROM_REUSE)
    cdef bint gains = not tidy and rows * cols * size >= 8192
    cdef cnp.dtype dtype = compute_dtype(first.kind)
    cdef Py_ssize_t row_bytes = padded_bytes(width * dtype.itemsize)
    cdef Py_ssize_t kept = 1 if in_turn else panels.count
    if workers and width > 1 and choose(  # a packed column would pass for a vector too
        "own panels",
        (gains or not readable) and own_panels_pay(
            kept * rows * row_bytes, reuse / ceil_div(kept * workers, panels.count), workers
        ),
    ):
        panels.step, panels.packed = row_bytes // dtype.itemsize, True
        return x, make_own_panels(panels, workers, kept, dtype)
    panels.packed = not readable or choose("pack", gains and reuse >= PACK_FROM_REUSE)
    return pack(panels, batch, x.swapaxes(-1, -2) if transposed else x) if panels.packed else x


cdef inline bint own_panels_pay(Py_ssize_t size, double reuse, int workers) noexcept:
    if size <= OWN_PANEL_BYTES:
        return reuse >= OWN_FROM_REUSE
    return reuse >= 2 * OWN_FROM_REUSE and 2 * workers * size <= SHARED_CACHE_BYTES


cdef bint wants_prefetch(
    pattern, Py_ssize_t rows, Py_ssize_t row_bytes, bint banded, bint reused=False
) except -1:
    """The longer the rows and the more they are read, the nearer a cache it pays to fetch from."""
    cdef Py_ssize_t cache = NEAR_CACHE_BYTES if row_bytes >= 2 * CACHE_LINE else SHARED_CACHE_BYTES
    if reused and row_bytes >= 4 * CACHE_LINE:
        cache = 64 << 10
    if banded:
        return choose("prefetch", rows * row_bytes > SHARED_CACHE_BYTES and has_strays(pattern))
    return choose("prefetch", rows * row_bytes > cache)


cdef cnp.ndarray make_own_panels(Panels* panels, int workers, Py_ssize_t kept, cnp.dtype dtype):
    cdef Py_ssize_t worker, i, size = panels.rows * panels.step * dtype.itemsize
    size = CACHE_LINE * (1 + ceil_div(size, CACHE_LINE))
    panels.own_step = size if kept > 1 else 0
    memory = make_scratch(&panels.own, workers, kept * size // dtype.itemsize, dtype)
    for worker in range(workers):
        for i in range(kept):
            held_by(panels, worker, i)[0] = Held(NULL, -1)
    return memory


cdef inline Held* held_by(const Panels* panels, Py_ssize_t worker, Py_ssize_t panel) noexcept nogil:
    return <Held*>(panels.own.data + worker * panels.own.step + panel * panels.own_step)


cdef inline const Number* panel_of(
    const Panels* panels, const Number* matrix, Py_ssize_t panel, int worker
) noexcept nogil:
    """A panel of the matrix whose ``first_panel`` is given."""
    if not panels.own.data:
        return matrix + panel * panels.panel_step
    cdef Held* held = held_by(panels, worker, panel)
    cdef Number* packed = <Number*>(<char*>held + CACHE_LINE)
    cdef Matrix source = panels.operand.first
    cdef Py_ssize_t col = panel * panels.width
    if held.matrix != <const char*>matrix or held.panel != panel:
        held[0], source.data = Held(<const char*>matrix, panel), <char*>matrix
        read_matrix(
            packed, panels.step, from_corner(source, 0, col), panels.rows,
            min(panels.width, panels.cols - col),
        )
    return packed


cdef inline char* first_panel(
    const Panels* panels, const Batch* batch, Py_ssize_t shared, Py_ssize_t own
) noexcept nogil:
    return matrix_at(&panels.operand, batch, shared, own).data


cdef inline Py_ssize_t padded_bytes(Py_ssize_t size) noexcept nogil:
    """The length of a packed row, such that no load from it straddles two cache lines."""
    cdef Py_ssize_t padded = 4
    while padded < min(size, <Py_ssize_t>VECTOR_BYTES):
        padded *= 2
    return ceil_div(size, padded) * padded


cdef cnp.ndarray pack(Panels* panels, Batch* batch, cnp.ndarray x):
    cdef Packing job
    cdef int axis
    # A matrix that is broadcast along a batch axis is packed once.
    x = x[tuple([slice(None if x.strides[axis] else 1) for axis in range(x.ndim - 2)])]
    job.rows, job.cols = x.shape[x.ndim - 2], x.shape[x.ndim - 1]
    cdef cnp.dtype dtype = compute_dtype(kind_of(x))
    panels.step = padded_bytes(panels.width * dtype.itemsize) // dtype.itemsize
    panels.panel_step = job.rows * panels.step
    shape = (*(<object>x).shape[:x.ndim - 2], panels.count, job.rows, panels.step)
    cdef cnp.ndarray packed = empty(shape, dtype)
    describe_dense(&panels.operand, batch, packed, 3)

    describe_batch(&job.batch, (), x, 2, False)
    describe_dense(&job.source, &job.batch, x)
    job.target = panels[0]
    describe_dense(&job.target.operand, &job.batch, packed, 3)
    job.chunks = ceil_div(job.rows, PACK_ROWS if job.cols > 1 else 64 * PACK_ROWS)
    parallel_for(pack_task, &job, job.batch.shared_count * job.chunks, workers_for(packed.size))
    return packed


cdef void pack_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Packing* job = <Packing*>argument
    cdef Matrix target = matrix_at(&job.target.operand, &job.batch, task // job.chunks, 0)
    if target.kind == FLOAT32:
        pack_rows(job, task, <float*>target.data)
    elif target.kind == INT64:
        pack_rows(job, task, <uint64_t*>target.data)
    elif target.kind == COMPLEX128:
        pack_rows(job, task, <double complex*>target.data)
    else:  # a complex64 moves as a double does
        pack_rows(job, task, <double*>target.data)


cdef void pack_rows(Packing* job, Py_ssize_t task, Number* target) noexcept nogil:
    cdef Matrix source = matrix_at(&job.source, &job.batch, task // job.chunks, 0)
    cdef Py_ssize_t rows = PACK_ROWS if job.cols > 1 else 64 * PACK_ROWS
    cdef Py_ssize_t panel, col, row = task % job.chunks * rows
    for panel in range(job.target.count):
        col = panel * job.target.width
        read_matrix(
            target + panel * job.target.panel_step + row * job.target.step,
            job.target.step,
            from_corner(source, row, col),
            min(rows, job.rows - row),
            min(job.target.width, job.cols - col),
        )


cdef inline Py_ssize_t even_width(Py_ssize_t cols, Py_ssize_t size, int most) noexcept nogil:
    """The width that cuts ``cols`` numbers into even panels of at ``most`` so many vectors."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // size, vectors = max(ceil_div(cols, lanes), 1)
    return lanes * ceil_div(vectors, ceil_div(vectors, most))


cdef inline int set_tail(Prefix* tail, Py_ssize_t size) noexcept nogil:
    """The vectors that hold ``size`` bytes. ``tail`` becomes the used part of the last."""
    cdef Py_ssize_t vectors = ceil_div(size, VECTOR_BYTES)
    tail.set(size - (vectors - 1) * VECTOR_BYTES)
    return vectors


# A row of a panel is some `vectors`. Where masks are free, the last is cut to the `tail`, and so
# stays aligned. Elsewhere it starts at `last` and may overlap the one before, and only a row that
# is narrower than one vector, which counts as 0, needs its `tail`.
cdef inline int measure_row(Py_ssize_t size, Prefix* tail) noexcept nogil:
    cdef int vectors = set_tail(tail, size)
    return vectors if MASKS_ARE_FREE or size >= VECTOR_BYTES else 0


cdef inline void load_row(
    vec[Number]* row, const int vectors, const Number* source, Py_ssize_t last, Prefix& tail
) noexcept nogil:
    cdef int j, lanes = VECTOR_BYTES // sizeof(Number)
    cdef int whole = max(vectors - MASKS_ARE_FREE, 0)
    for j in range(whole):
        row[j].load(source + (j * lanes if j == 0 or j < vectors - 1 else last))
    if MASKS_ARE_FREE or vectors == 0:
        row[whole].load_first(source + whole * lanes, tail)


cdef inline void store_row(
    vec[Number]* row, const int vectors, Number* target, Py_ssize_t last, Prefix& tail
) noexcept nogil:
    cdef int j, lanes = VECTOR_BYTES // sizeof(Number)
    cdef int whole = max(vectors - MASKS_ARE_FREE, 0)
    for j in range(whole):
        row[j].store(target + (j * lanes if j == 0 or j < vectors - 1 else last))
    if MASKS_ARE_FREE or vectors == 0:
        row[whole].store_first(target + whole * lanes, tail)
