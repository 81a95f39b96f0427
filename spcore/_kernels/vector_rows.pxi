# Rows of single entries times a vector, in each spelling of their columns.

ctypedef fused Column:
    uint16_t
    int32_t
    int64_t


cdef void vector_rows(const Rows* rows, const Number* values, Columns columns) noexcept nogil:
    cdef const Number* x = <const Number*>rows.x + columns.base
    if columns.spelling == RUNS:
        runs_times_vector(rows, values, <const uint32_t*>columns.code, x)
    elif columns.spelling == OFFSETS:
        entries_times_vector(rows, values, <const uint16_t*>columns.code, x)
    elif rows.idx.wide:
        entries_times_vector(rows, values, <const int64_t*>rows.idx.data, x)
    else:
        entries_times_vector(rows, values, <const int32_t*>rows.idx.data, x)


cdef void entries_times_vector(
    const Rows* rows, const Number* values, const Column* idx, const Number* x
) noexcept nogil:
    cdef vec[Number] sums, part, x_part
    cdef Number even, odd
    cdef Py_ssize_t i, row, entry, stop, lanes = VECTOR_BYTES // sizeof(Number)
    for i in range(rows.count):
        row = rows.order[i]
        entry, stop = rows.ptr[row], rows.ptr[row + 1]
        even = odd = 0
        if stop - entry >= 2 * lanes:
            sums.zero()
            while entry + lanes <= stop:
                part.load(values + entry)
                x_part.gather(x, idx + entry)
                sums.add_product(part, x_part)
                entry += lanes
            even = sums.sum()
        while entry + 2 <= stop:
            even += times(values[entry], x[idx[entry]])
            odd += times(values[entry + 1], x[idx[entry + 1]])
            entry += 2
        if entry < stop:
            even += times(values[entry], x[idx[entry]])
        (<Number*>rows.y)[row * rows.y_step] = even + odd


cdef void runs_times_vector(
    const Rows* rows, const Number* values, const uint32_t* code, const Number* x
) noexcept nogil:
    cdef Prefix prefixes[17]
    cdef vec[Number] even, odd
    cdef const uint32_t* end
    cdef const Number* value
    cdef Py_ssize_t i, row
    for i in range(VECTOR_BYTES // sizeof(Number) + 1):
        prefixes[i].set(i * sizeof(Number))
    for i in range(rows.count):
        row = rows.order[i]
        value, end, code = values + rows.ptr[row], code + 1 + code[0], code + 1
        even.zero()
        odd.zero()
        while code + 2 <= end:
            value = add_run(&even, value, x, code[0], prefixes)
            value = add_run(&odd, value, x, code[1], prefixes)
            code += 2
        if code < end:
            add_run(&even, value, x, code[0], prefixes)
        code = end
        even.add(odd)
        (<Number*>rows.y)[row * rows.y_step] = even.sum()


cdef inline const Number* add_run(
    vec[Number]* sums, const Number* values, const Number* x, uint32_t run, Prefix* prefixes
) noexcept nogil:
    """Returns the values that follow the run."""
    cdef vec[Number] part, x_part
    cdef Py_ssize_t length = run & (1 << LENGTH_BITS) - 1
    part.load_first(values, prefixes[length])
    x_part.load_first(x + (run >> LENGTH_BITS), prefixes[length])
    sums.add_product(part, x_part)
    return values + length
