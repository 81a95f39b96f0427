# The transpose of a dense matrix, in squares that fit the registers.

cdef void transpose(
    Number* target, Py_ssize_t target_step, const Number* source, Py_ssize_t source_step,
    Py_ssize_t rows, Py_ssize_t cols,
) noexcept nogil:
    """``target[j, i] = source[i, j]``. Whole cache lines move at a time on both sides."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(Number), line = CACHE_LINE // sizeof(Number)
    cdef Py_ssize_t band, square, i, j
    cdef const Number* corner
    for band in range(ceil_div(rows, line)):
        for square in range(ceil_div(cols, lanes)):
            i, j = band * line, square * lanes
            while i < min((band + 1) * line, rows):
                corner = source + i * source_step + j
                if i + lanes <= rows and j + lanes <= cols:
                    transpose_square(
                        target + j * target_step + i, target_step, corner, source_step, lanes, lanes
                    )
                else:
                    transpose_edge(
                        target + j * target_step + i, target_step, corner, source_step,
                        min(rows - i, lanes), min(cols - j, lanes),
                    )
                i += lanes


cdef inline void transpose_square(
    Number* target, Py_ssize_t target_step, const Number* source, Py_ssize_t source_step,
    Py_ssize_t rows, Py_ssize_t cols,
) noexcept nogil:
    """``transpose`` for up to as many rows and columns as a register has lanes."""
    cdef vec[Number] square[MOST_LANES]
    cdef Prefix read, written
    cdef Py_ssize_t k, lanes = VECTOR_BYTES // sizeof(Number)
    read.set(cols * sizeof(Number))
    written.set(rows * sizeof(Number))
    for k in range(lanes):
        if cols == lanes:
            square[k].load(source + min(k, rows - 1) * source_step)
        else:
            square[k].load_first(source + min(k, rows - 1) * source_step, read)
    square[0].transpose()
    for k in range(lanes):
        if k < cols and rows == lanes:
            square[k].store(target + k * target_step)
        elif k < cols:
            square[k].store_first(target + k * target_step, written)


cdef void transpose_edge(
    Number* target, Py_ssize_t target_step, const Number* source, Py_ssize_t source_step,
    Py_ssize_t rows, Py_ssize_t cols,
) noexcept nogil:
    cdef Py_ssize_t i, j
    if MASKS_ARE_FREE and rows * cols * sizeof(Number) > 3 * VECTOR_BYTES:
        transpose_square(target, target_step, source, source_step, rows, cols)
        return
    for j in range(cols):
        for i in range(rows):
            target[j * target_step + i] = source[i * source_step + j]
