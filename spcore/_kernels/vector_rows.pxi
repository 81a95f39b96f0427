# Rows of single entries times a vector, in each spelling of their columns. Both the vector and
# the result are contiguous.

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
    elif columns.spelling == SHIFTS:
        shifts_times_vector(rows, values, <const int32_t*>columns.code, x)
    elif rows.idx.wide:
        entries_times_vector(rows, values, <const int64_t*>rows.idx.data, x)
    else:
        entries_times_vector(rows, values, <const int32_t*>rows.idx.data, x)


cdef void entries_times_vector(
    const Rows* rows, const Number* values, const Column* idx, const Number* x
) noexcept nogil:
    cdef const int64_t* ptr = rows.ptr
    cdef Number* y = <Number*>rows.y
    cdef Py_ssize_t i, row
    for i in range(rows.count):
        row = rows.order[i]
        y[row] = row_times_vector(values + ptr[row], idx + ptr[row], ptr[row + 1] - ptr[row], x)


cdef inline Number row_times_vector(
    const Number* values, const Column* idx, Py_ssize_t length, const Number* x
) noexcept nogil:
    cdef vec[Number] sums, part, x_part
    cdef Py_ssize_t i, lanes = VECTOR_BYTES // sizeof(Number)
    cdef Number halves[2]
    if length >= lanes:
        # The entries that fill no vector come first, which costs no branch.
        i = ((length - 1) & (lanes - 1)) + 1
        part.load(values)
        x_part.gather(x, idx)
        part.keep_first(i)
        x_part.keep_first(i)
        sums.zero()
        sums.add_product(part, x_part)
        while i < length:
            part.load(values + i)
            x_part.gather(x, idx + i)
            sums.add_product(part, x_part)
            i += lanes
        return sums.sum()
    halves[0] = halves[1] = 0
    for i in range(lanes - 1):
        if i == length:
            break
        halves[i % 2] += times(values[i], x[idx[i]])
    return halves[0] + halves[1]


cdef void shifts_times_vector(
    const Rows* rows, const Number* values, const int32_t* code, const Number* x
) noexcept nogil:
    """Down a stretch, each column moves on by one, so a lane per row reads x in sequence."""
    cdef Number* y = <Number*>rows.y
    cdef Py_ssize_t i, down, height, length, left = rows.count
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(Number)
    values += rows.ptr[0]
    while left:
        height, length, code = code[0], code[1], code + 2
        if height >= lanes:
            for i in range(ceil_div(height, lanes)):
                down = min(i * lanes, height - lanes)
                shifted_rows(values + down * length, code, length, x + down, y + down)
        else:
            for down in range(height):
                y[down] = row_times_vector(values + down * length, code, length, x + down)
        values, code, y, left = values + height * length, code + length, y + height, left - height


cdef inline void shifted_rows(
    const Number* values, const int32_t* idx, Py_ssize_t length, const Number* x, Number* y
) noexcept nogil:
    cdef vec[Number] square[MOST_LANES]
    cdef vec[Number] sums, x_part
    cdef Prefix prefix
    cdef Py_ssize_t i, done = 0, lanes = VECTOR_BYTES // sizeof(Number)
    sums.zero()
    while done < length:
        prefetch_row(values + done * lanes + 512, min(length - done, lanes))
        prefix.set(min(length - done, lanes) * sizeof(Number))
        for i in range(lanes):
            square[i].load_first(values + i * length + done, prefix)
        square[0].transpose()
        for i in range(lanes):
            if done + i < length:
                x_part.load(x + idx[done + i])
                sums.add_product(square[i], x_part)
        done += lanes
    sums.store(y)


cdef void runs_times_vector(
    const Rows* rows, const Number* values, const uint32_t* code, const Number* x
) noexcept nogil:
    cdef Prefix prefixes[MOST_LANES + 1]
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
        (<Number*>rows.y)[row] = even.sum()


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
