# Rows of small blocks times a vector. A block is read as one run of numbers, beside copies of its
# part of the vector that are shuffled to match, and is summed along its rows only at the end.

cdef enum:
    BLOCK_VECTORS = 8  # the most that a small block takes
    BLOCKS_AHEAD = 8


cdef inline bint are_small_blocks(const Rows* rows, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t height = rows.height, width = rows.width
    cdef bint by_rows = rows.col_step == 1 and rows.row_step == width
    cdef bint by_columns = rows.row_step == 1 and rows.col_step == height
    return (
        VECTOR_BYTES > 16  # the baseline cannot shuffle by a table
        and width * size <= VECTOR_BYTES and height * width * size <= BLOCK_VECTORS * VECTOR_BYTES
        and rows.cols == rows.x_step == 1 and (by_rows or by_columns)
    )


cdef void small_blocks_times_vector(const Rows* rows, const Number* values) noexcept nogil:
    cdef Prefix tail
    cdef int vectors = set_tail(&tail, rows.height * rows.width * sizeof(Number))
    if vectors == 1:
        flat_blocks(1, rows[0], values, tail)
    elif vectors == 2:
        flat_blocks(2, rows[0], values, tail)
    elif vectors == 3:
        flat_blocks(3, rows[0], values, tail)
    elif vectors == 4:
        flat_blocks(4, rows[0], values, tail)
    else:
        flat_blocks(vectors, rows[0], values, tail)


cdef inline void flat_blocks(
    const int vectors, Rows rows, const Number* values, Prefix tail
) noexcept nogil:
    cdef vec[Number] sums[BLOCK_VECTORS]
    cdef vec[Number] part, x_part, x_copies
    cdef Number flat[BLOCK_VECTORS * MOST_LANES]
    cdef Shuffle shuffles[BLOCK_VECTORS]
    cdef Prefix x_prefix
    cdef const Number* block
    cdef Number total
    cdef Py_ssize_t row, entry, i, j, lanes = VECTOR_BYTES // sizeof(Number)
    cdef Py_ssize_t prefetch_until = rows.ptr[rows.count] - BLOCKS_AHEAD
    x_prefix.set(rows.width * sizeof(Number))
    for i in range(vectors):
        shuffles[i].clear()
    for i in range(rows.height):
        for j in range(rows.width):
            entry = i * rows.row_step + j * rows.col_step
            shuffles[entry // lanes].set(entry % lanes, j, sizeof(Number))

    for row in range(rows.count):
        for i in range(vectors):
            sums[i].zero()
        for entry in range(rows.ptr[row], rows.ptr[row + 1]):
            if entry < prefetch_until:
                prefetch_row(values + rows.places[entry + BLOCKS_AHEAD].values, vectors)
            block = values + rows.places[entry].values
            x_part.load_first(<const Number*>rows.x + rows.places[entry].x, x_prefix)
            for i in range(vectors):
                if i < vectors - 1:
                    part.load(block + i * lanes)
                else:
                    part.load_first(block + i * lanes, tail)
                x_copies.shuffle(x_part, shuffles[i])
                sums[i].add_product(part, x_copies)
        for i in range(vectors):
            sums[i].store(&flat[i * lanes])
        for i in range(rows.height):
            total = 0
            for j in range(rows.width):
                total = total + flat[i * rows.row_step + j * rows.col_step]
            (<Number*>rows.y)[(row * rows.height + i) * rows.y_step] = total
