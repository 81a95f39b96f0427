# Rows of single entries times one panel.

cdef enum:
    ROW_VECTORS = 8  # the widest panel: its sums stay in registers for a whole row
    PREFETCH_AHEAD = 12  # entries


cdef void scalar_rows(const Rows* rows, const Number* values, const Index* idx) noexcept nogil:
    cdef Prefix tail
    cdef int vectors = measure_row(rows.cols * sizeof(Number), &tail)
    if vectors == 0:
        rows_times_panel(0, 4, rows, values, idx, tail)
    elif vectors == 1:
        rows_times_panel(1, 4, rows, values, idx, tail)
    elif vectors == 2:
        rows_times_panel(2, 2, rows, values, idx, tail)
    elif vectors == 3:
        rows_times_panel(3, 2, rows, values, idx, tail)
    elif vectors == 4:
        rows_times_panel(4, 2, rows, values, idx, tail)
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
    if Index is int32_t and Number is not uint64_t:
        if rows.slab:
            rows_times_slabs(vectors, ways, rows, values, idx, tail)
            return
        if ways > 1 and not rows.order and not rows.prefetch_until and not rows.streams:
            whole_rows(vectors, ways, True, rows, values, idx, tail)
            return
    whole_rows(vectors, ways, False, rows, values, idx, tail)


cdef inline void whole_rows(
    const int vectors, const int ways, const bint plain,
    const Rows* rows, const Number* values, const Index* idx, Prefix tail,
) noexcept nogil:
    """With ``plain`` there is no order, prefetch or stream, whose tests would slow short rows."""
    cdef vec[Number] sums[ROW_VECTORS]
    cdef const char* x = <const char*>rows.x
    cdef const int64_t* ptr = rows.ptr
    cdef const uint16_t* order = rows.order
    cdef Number* y = <Number*>rows.y
    cdef Py_ssize_t i, row, entry, stop, y_step = rows.y_step, until = rows.prefetch_until
    cdef Py_ssize_t stride = rows.x_step * sizeof(Number)
    cdef Py_ssize_t last = rows.cols - VECTOR_BYTES // sizeof(Number)
    cdef int j, way, used = max(vectors, 1)
    for i in range(rows.count):
        row = order[i] if not plain and order else i
        entry, stop = ptr[row], ptr[row + 1]
        for j in range(used * ways):
            sums[j].zero()
        while entry <= stop - ways:
            if not plain and entry < until:
                for way in range(ways):
                    prefetch_row(x + idx[entry + way + PREFETCH_AHEAD] * stride, used)
            for way in range(ways):
                add_row(
                    &sums[way * used], vectors, values[entry + way], x + idx[entry + way] * stride,
                    last, tail,
                )
            entry += ways
        for way in range(ways - 1):
            if entry + way < stop:
                if not plain and entry < until:
                    prefetch_row(x + idx[entry + way + PREFETCH_AHEAD] * stride, used)
                add_row(
                    &sums[way * used], vectors, values[entry + way], x + idx[entry + way] * stride,
                    last, tail,
                )
        for way in range(1, ways):
            for j in range(used):
                sums[j].add(sums[way * used + j])
        if not plain and rows.streams:
            for j in range(vectors):
                sums[j].stream(y + row * y_step + j * (VECTOR_BYTES // sizeof(Number)))
        else:
            store_row(&sums[0], vectors, y + row * y_step, last, tail)


cdef inline void rows_times_slabs(
    const int vectors, const int ways,
    const Rows* rows, const Number* values, const int32_t* idx, Prefix tail,
) noexcept nogil:
    """All rows go through one slab of the panel, while it is in the cache, and then the next.

    A row leaves off at its first entry beyond the slab, so unsorted ones are slow but right.
    """
    cdef vec[Number] sums[ROW_VECTORS]
    cdef int64_t cursors[MOST_ROWS]
    cdef const char* x = <const char*>rows.x
    cdef const int64_t* ptr = rows.ptr
    cdef Number* y
    cdef Py_ssize_t slab, row, entry, stop, slabs = ceil_div(rows.depth, rows.slab)
    cdef Py_ssize_t stride = rows.x_step * sizeof(Number)
    cdef Py_ssize_t last = rows.cols - VECTOR_BYTES // sizeof(Number), end
    cdef int j, way, used = max(vectors, 1)
    for row in range(rows.count):
        cursors[row] = ptr[row]
    for slab in range(slabs):
        end = rows.first_col + rows.depth * (slab + 1) // slabs
        for row in range(rows.count):
            entry, stop, y = cursors[row], ptr[row + 1], <Number*>rows.y + row * rows.y_step
            for j in range(used * ways):
                sums[j].zero()
            if slab:
                load_row(&sums[0], vectors, y, last, tail)
            while entry <= stop - ways and idx[entry + ways - 1] < end:
                for way in range(ways):
                    add_row(
                        &sums[way * used], vectors, values[entry + way],
                        x + idx[entry + way] * stride, last, tail,
                    )
                entry += ways
            cursors[row] = entry
            prefetch(idx + entry + 16)
            prefetch(values + entry + 16)
            while ways > 1 and slab == slabs - 1 and entry < stop:
                add_row(&sums[0], vectors, values[entry], x + idx[entry] * stride, last, tail)
                entry += 1
            for way in range(1, ways):
                for j in range(used):
                    sums[j].add(sums[way * used + j])
            store_row(&sums[0], vectors, y, last, tail)


cdef inline void add_row(
    vec[Number]* sums, const int vectors, Number value, const char* x, Py_ssize_t last, Prefix& tail
) noexcept nogil:
    cdef vec[Number] row[ROW_VECTORS]
    cdef int j
    load_row(&row[0], vectors, <const Number*>x, last, tail)
    for j in range(max(vectors, 1)):
        sums[j].add_scaled(value, row[j])


cdef inline void prefetch_row(const void* row, Py_ssize_t vectors) noexcept nogil:
    cdef Py_ssize_t line
    for line in range(ceil_div(vectors * VECTOR_BYTES, CACHE_LINE)):
        prefetch(<const char*>row + line * CACHE_LINE)
