# Rows of single entries times a vector, in each spelling of their columns. Both the vector and
# the result are contiguous.

cdef enum:
    SHORT_ROWS_AT_ONCE = 128  # so that their products stay in the nearest cache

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
    if ptr[rows.count] - ptr[0] < rows.short_below * rows.count:
        for i in range(ceil_div(rows.count, SHORT_ROWS_AT_ONCE)):
            row = i * SHORT_ROWS_AT_ONCE
            short_rows_times_vector(
                ptr + row, min(rows.count - row, <Py_ssize_t>SHORT_ROWS_AT_ONCE), values, idx, x,
                <Number*>rows.products, y + row,
            )
        return
    for row in range(rows.count):
        y[row] = row_times_vector(values + ptr[row], idx + ptr[row], ptr[row + 1] - ptr[row], x)


cdef inline void short_rows_times_vector(
    const int64_t* ptr, Py_ssize_t count, const Number* values, const Column* idx, const Number* x,
    Number* products, Number* y,
) noexcept nogil:
    """All the products and then each row's sum, so that few branches hang on a row's length."""
    cdef vec[Number] part, x_part, result
    cdef Py_ssize_t i, lanes = VECTOR_BYTES // sizeof(Number), entry = ptr[0], stop = ptr[count]
    products -= entry
    while entry + lanes <= stop:
        part.load(values + entry)
        x_part.gather(x, idx + entry)
        result.zero()
        result.add_product(part, x_part)
        result.store(products + entry)
        entry += lanes
    for i in range(entry, stop):
        products[i] = times(values[i], x[idx[i]])
    sum_short_rows(ptr, count, products, y)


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
    for i in range(<Py_ssize_t>(VECTOR_BYTES // sizeof(Number)) + 1):
        prefixes[i].set(i * sizeof(Number))
    for row in range(rows.count):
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
