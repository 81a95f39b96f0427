# Rows of blocks times one panel, or times a vector.

cdef enum:
    # A tile of sums has up to this many rows and vectors, which leaves registers for the factors.
    TILE_ROWS = 4
    TILE_VECTORS = 3


cdef void block_rows(const Rows* rows, const Number* values) noexcept nogil:
    cdef Prefix tail
    cdef int vectors = measure_row(rows.cols * sizeof(Number), &tail)
    cdef Py_ssize_t row, top, height
    for row in range(rows.count):
        top = 0
        while top < rows.height:
            # A thin panel needs a tall tile to keep the adders busy. Five or six rows are better
            # as two even tiles than as a full one and a thin one.
            height = rows.height - top
            if height >= 8 and vectors == 1:
                height = 8
            else:
                height = 3 if height == 5 or height == 6 else min(height, <Py_ssize_t>TILE_ROWS)
            if height == 8:
                block_tile(8, 1, rows, values, row, top, tail)
            elif height == 4:
                block_strip(4, vectors, rows, values, row, top, tail)
            elif height == 3:
                block_strip(3, vectors, rows, values, row, top, tail)
            elif height == 2:
                block_strip(2, vectors, rows, values, row, top, tail)
            else:
                block_strip(1, vectors, rows, values, row, top, tail)
            top += height


cdef inline void block_strip(
    const int height, int vectors,
    const Rows* rows, const Number* values, Py_ssize_t row, Py_ssize_t top, Prefix& tail,
) noexcept nogil:
    if rows.cols == 1 and rows.x_step == 1 and rows.col_step == 1 and rows.width:
        block_dots(height, rows, values, row, top)
    elif vectors == 0:
        block_tile(height, 0, rows, values, row, top, tail)
    elif vectors == 1:
        block_tile(height, 1, rows, values, row, top, tail)
    elif vectors == 2:
        block_tile(height, 2, rows, values, row, top, tail)
    else:
        block_tile(height, 3, rows, values, row, top, tail)


cdef inline void block_tile(
    const int height, const int vectors,
    const Rows* rows, const Number* values, Py_ssize_t row, Py_ssize_t top, Prefix tail,
) noexcept nogil:
    """Rows ``top`` to ``top + height`` of each block in a block row, times the panel.

    The next block and its rows of the panel are fetched meanwhile.
    """
    cdef vec[Number] sums[TILE_ROWS * TILE_VECTORS]
    cdef const Place* place = rows.places + rows.ptr[row]
    cdef const Place* end = rows.places + rows.ptr[row + 1]
    cdef const Number* strip = values + top * rows.row_step
    cdef const Number* part = values + top * rows.width
    cdef Py_ssize_t line
    clear_tile(&sums[0], height, vectors)
    while place < end:
        line = 0
        while True:
            prefetch(part + place[1].values + line)
            line += CACHE_LINE // sizeof(Number)
            if line >= height * rows.width:
                break
        add_block(
            &sums[0], height, vectors, vectors > 1, rows, strip + place.values,
            <const Number*>rows.x + place.x, place[1].x - place.x, tail,
        )
        place += 1
    store_tile(&sums[0], height, vectors, rows, row * rows.height + top, tail)


cdef void one_block(const Rows* rows, const Number* a) noexcept nogil:
    """``block_rows`` for a single block, with less to set up for each tile."""
    cdef Prefix tail
    cdef int vectors = measure_row(rows.cols * sizeof(Number), &tail)
    if vectors == 0 or rows.height % TILE_ROWS:
        block_rows(rows, a)
    elif vectors == 1 and rows.height % 8 == 0:
        even_tiles(8, 1, rows[0], a, tail)
    elif vectors == 1 and rows.height % 12 == 0:
        even_tiles(12, 1, rows[0], a, tail)
    elif vectors == 1:
        even_tiles(TILE_ROWS, 1, rows[0], a, tail)
    elif vectors == 2:
        even_tiles(TILE_ROWS, 2, rows[0], a, tail)
    else:
        even_tiles(TILE_ROWS, 3, rows[0], a, tail)


cdef inline void even_tiles(
    const int height, const int vectors, Rows rows, const Number* a, Prefix& tail
) noexcept nogil:
    cdef vec[Number] sums[TILE_ROWS * TILE_VECTORS]
    cdef Py_ssize_t top = 0
    while top < rows.height:
        clear_tile(&sums[0], height, vectors)
        add_block(
            &sums[0], height, vectors, False, &rows, a + top * rows.row_step,
            <const Number*>rows.x, 0, tail,
        )
        store_tile(&sums[0], height, vectors, &rows, top, tail)
        top += height


cdef inline void clear_tile(vec[Number]* sums, const int height, const int vectors) noexcept nogil:
    cdef int i
    for i in range(height * max(vectors, 1)):
        sums[i].zero()


cdef inline void add_block(
    vec[Number]* sums, const int height, const int vectors, const bint prefetches,
    const Rows* rows, const Number* a, const Number* x, Py_ssize_t ahead, Prefix& tail,
) noexcept nogil:
    cdef vec[Number] x_row[TILE_VECTORS]
    cdef Py_ssize_t _, last = rows.cols - VECTOR_BYTES // sizeof(Number)
    cdef Py_ssize_t row_step = rows.row_step, col_step = rows.col_step, x_step = rows.x_step
    cdef int i, j, used = max(vectors, 1)
    for _ in range(rows.width):
        load_row(&x_row[0], vectors, x, last, tail)
        if prefetches:
            prefetch_row(x + ahead, vectors)
        for i in range(height):
            for j in range(used):
                sums[i * used + j].add_scaled(a[i * row_step], x_row[j])
        a += col_step
        x += x_step


cdef inline void store_tile(
    vec[Number]* sums, const int height, const int vectors, const Rows* rows, Py_ssize_t top,
    Prefix& tail,
) noexcept nogil:
    cdef Py_ssize_t y_step = rows.y_step, last = rows.cols - VECTOR_BYTES // sizeof(Number)
    cdef Number* y = <Number*>rows.y + top * y_step
    cdef int i
    if vectors:
        for i in range(height):
            store_row(&sums[i * vectors], vectors, y + i * y_step, last, tail)
        return
    # The sums stay in registers only if every loop over them is simple enough to be unrolled.
    cdef vec[Number] copies[TILE_ROWS]
    for i in range(height):
        copies[i] = sums[i]
    for i in range(height):
        copies[i].store_first(y + i * y_step, tail)


cdef inline void block_dots(
    const int height, const Rows* rows, const Number* values, Py_ssize_t row, Py_ssize_t top
) noexcept nogil:
    """The same times a vector, with the lanes along the rows of the blocks."""
    cdef vec[Number] sums[TILE_ROWS]
    cdef vec[Number] part, x_part
    cdef Prefix tail
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(Number), entry, j
    cdef Py_ssize_t whole = set_tail(&tail, rows.width * sizeof(Number)) - 1
    cdef const Number* a
    cdef const Number* x
    cdef int i
    for i in range(height):
        sums[i].zero()
    for entry in range(rows.ptr[row], rows.ptr[row + 1]):
        a = values + rows.places[entry].values + top * rows.row_step
        x = <const Number*>rows.x + rows.places[entry].x
        for j in range(whole):
            x_part.load(x + j * lanes)
            for i in range(height):
                part.load(a + i * rows.row_step + j * lanes)
                sums[i].add_product(part, x_part)
        x_part.load_first(x + whole * lanes, tail)
        for i in range(height):
            part.load_first(a + i * rows.row_step + whole * lanes, tail)
            sums[i].add_product(part, x_part)
    for i in range(height):
        (<Number*>rows.y)[(row * rows.height + top + i) * rows.y_step] = sums[i].sum()
