# The sums of rows that are a few vectors long at most, with few branches that hang on a length.

cdef enum:
    SHORT_BELOW = 24  # entries in an average row


cdef void sum_short_rows(
    const int64_t* ptr, Py_ssize_t count, const Number* terms, Number* y
) noexcept nogil:
    """It reads up to a vector past the last term."""
    cdef vec[Number] sums[MOST_LANES]
    cdef vec[Number] result
    cdef Py_ssize_t i, row = 0, lanes = VECTOR_BYTES // sizeof(Number)
    while row + lanes <= count:
        # Compilers do not unroll a loop around loops, and the sums would then leave the registers.
        sum_four(&sums[0], 0, terms, ptr + row)
        sum_four(&sums[0], 4, terms, ptr + row)
        sum_four(&sums[0], 8, terms, ptr + row)
        sum_four(&sums[0], 12, terms, ptr + row)
        result.sum_each(&sums[0])
        result.store(y + row)
        row += lanes
    for i in range(row, count):
        sum_by_lanes(&result, 0, terms, ptr + i)
        y[i] = result.sum()


cdef inline void sum_four(
    vec[Number]* sums, const int first, const Number* terms, const int64_t* ptr
) noexcept nogil:
    sum_by_lanes(sums, first, terms, ptr)
    sum_by_lanes(sums, first + 1, terms, ptr)
    sum_by_lanes(sums, first + 2, terms, ptr)
    sum_by_lanes(sums, first + 3, terms, ptr)


cdef inline void sum_by_lanes(
    vec[Number]* sums, const size_t row, const Number* terms, const int64_t* ptr
) noexcept nogil:
    cdef size_t lanes = VECTOR_BYTES // sizeof(Number)
    if row >= lanes:
        return
    cdef size_t length = ptr[row + 1] - ptr[row], i = length % lanes
    cdef vec[Number] total, part
    terms += ptr[row]
    total.load(terms)
    total.keep_first(i)
    while i < length:
        part.load(terms + i)
        total.add(part)
        i += lanes
    sums[row] = total
