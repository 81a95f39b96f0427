# Rows of single entries times one panel.

cdef enum:
    ROW_VECTORS = 8  # the widest panel: its sums stay in registers for a whole row
    PREFETCH_AHEAD = 12  # entries


# One span times one panel. Entries count as in the view, and rows from the span's first.
cdef struct Rows:
    const int64_t* ptr
    const uint16_t* order
    Py_ssize_t count
    Indices idx, perm
    const void* values
    Py_ssize_t entry_step, row_step, col_step  # of the values, in numbers
    Py_ssize_t height, width  # of a block
    const void* x
    void* y
    Py_ssize_t x_step, y_step, cols
    Py_ssize_t prefetch_until  # the entry at which to stop, so 0 for none


cdef void scalar_rows(const Rows* rows, const Number* values, const Index* idx) noexcept nogil:
    cdef Prefix tail
    cdef int vectors = set_tail(&tail, rows.cols * sizeof(Number))
    if vectors == 1:
        rows_times_panel(1, 4, rows, values, idx, tail)
    elif vectors == 2:
        rows_times_panel(2, 2, rows, values, idx, tail)
    elif vectors == 3:
        rows_times_panel(3, 2, rows, values, idx, tail)
    elif vectors == 4:
        rows_times_panel(4, 1, rows, values, idx, tail)
    elif vectors == 5:
        rows_times_panel(5, 1, rows, values, idx, tail)
    elif vectors == 6:
        rows_times_panel(6, 1, rows, values, idx, tail)
    elif vectors == 7:
        rows_times_panel(7, 1, rows, values, idx, tail)
    else:
        rows_times_panel(8, 1, rows, values, idx, tail)


cdef inline void rows_times_panel(
    const int vectors, const int ways,
    const Rows* rows, const Number* values, const Index* idx, Prefix tail,
) noexcept nogil:
    """A narrow panel keeps several ``ways`` of sums, so as not to wait for each addition."""
    cdef vec[Number] sums[ROW_VECTORS]
    cdef const Number* x = <const Number*>rows.x
    cdef Py_ssize_t i, row, entry, stop, step = rows.x_step, until = rows.prefetch_until
    cdef int j, way
    for i in range(rows.count):
        row = i if until else rows.order[i]
        entry, stop = rows.ptr[row], rows.ptr[row + 1]
        for j in range(vectors * ways):
            sums[j].zero()
        while entry + ways <= stop:
            for way in range(ways):
                if entry < until:
                    prefetch_row(x + idx[entry + way + PREFETCH_AHEAD] * step, vectors)
                add_row(
                    &sums[way * vectors], vectors, values[entry + way], x + idx[entry + way] * step,
                    tail,
                )
            entry += ways
        if ways > 1:
            for entry in range(entry, stop):
                if entry < until:
                    prefetch_row(x + idx[entry + PREFETCH_AHEAD] * step, vectors)
                add_row(&sums[0], vectors, values[entry], x + idx[entry] * step, tail)
        for way in range(1, ways):
            for j in range(vectors):
                sums[j].add(sums[way * vectors + j])
        store_row(&sums[0], vectors, <Number*>rows.y + row * rows.y_step, tail)


cdef inline void add_row(
    vec[Number]* sums, const int vectors, Number value, const Number* x, Prefix& tail
) noexcept nogil:
    cdef vec[Number] row[ROW_VECTORS]
    cdef int j
    load_row(&row[0], vectors, x, tail)
    for j in range(vectors):
        sums[j].add_scaled(value, row[j])


cdef inline void prefetch_row(const void* row, Py_ssize_t vectors) noexcept nogil:
    cdef Py_ssize_t line
    for line in range(ceil_div(vectors * VECTOR_BYTES, CACHE_LINE)):
        prefetch(<const char*>row + line * CACHE_LINE)
