# Between operands, of any type and strides, and the plain rows of numbers that kernels work on.

cdef enum:
    RUN = 256  # numbers converted at a time on the stack


# What becomes of a product on its way out: alpha * product + beta * addend.
cdef struct Scaling:
    bint plain  # alpha is 1 and there is no addend
    double[2] alpha, beta  # room for a number of any compute type


cdef int describe_scaling(Scaling* scaling, alpha, beta, addend, Kind kind) except -1:
    scaling.plain = addend is None and alpha == 1
    if not scaling.plain:
        write_number(scaling.alpha, alpha, compute_kind(kind))
        write_number(scaling.beta, beta, compute_kind(kind))
    return 0


cdef int write_number(void* target, number, Kind kind) except -1:
    if kind == FLOAT32:
        (<float*>target)[0] = number.real
    elif kind == FLOAT64:
        (<double*>target)[0] = number.real
    elif kind == COMPLEX64:
        (<float*>target)[0], (<float*>target)[1] = number.real, number.imag
    elif kind == COMPLEX128:
        (<double*>target)[0], (<double*>target)[1] = number.real, number.imag
    else:
        (<uint64_t*>target)[0] = int(number.real) & 0xFFFF_FFFF_FFFF_FFFF
    return 0


cdef inline bint is_one_run(Matrix matrix, Py_ssize_t cols) noexcept nogil:
    return matrix.row_stride == cols * matrix.col_stride


cdef inline bint lies_in_half_columns(Matrix matrix, Py_ssize_t rows) noexcept nogil:
    return matrix.row_stride == 2 != matrix.col_stride and rows >= FEW_HALVES


cdef void move_half_columns(
    bint writes, Matrix halves, float* plain, Py_ssize_t step, Py_ssize_t rows, Py_ssize_t cols
) noexcept nogil:
    """Convert along the columns, where they lie in runs, and transpose a few at a time."""
    cdef float columns[MOST_LANES * RUN]
    cdef Py_ssize_t band, group, j, top, left, height, width
    cdef char* column
    for band in range(ceil_div(rows, RUN)):
        for group in range(ceil_div(cols, MOST_LANES)):
            top, left = band * RUN, group * MOST_LANES
            height = min(rows - top, <Py_ssize_t>RUN)
            width = min(cols - left, <Py_ssize_t>MOST_LANES)
            if writes:
                transpose(&columns[0], RUN, plain + top * step + left, step, height, width)
            for j in range(width):
                column = from_corner(halves, top, left + j).data
                move_run(writes, column, 2, halves.kind, &columns[j * RUN], height)
            if not writes:
                transpose(plain + top * step + left, step, &columns[0], RUN, width, height)


cdef void read_matrix(
    Number* target, Py_ssize_t step, Matrix source, Py_ssize_t rows, Py_ssize_t cols
) noexcept nogil:
    """Convert ``source`` into plain rows that start ``step`` numbers apart."""
    cdef Py_ssize_t i, size = sizeof(Number)
    if cols == 1 and step == 1:
        read_run(target, source.data, source.row_stride, source.kind, rows)
    elif step == cols and is_one_run(source, cols):
        read_run(target, source.data, source.col_stride, source.kind, rows * cols)
    elif source.kind < FLOAT16 and source.row_stride == size and source.col_stride != size:
        transpose(target, step, <Number*>source.data, source.col_stride // size, cols, rows)
    elif Number is float and lies_in_half_columns(source, rows):
        move_half_columns(False, source, <float*>target, step, rows, cols)
    else:
        for i in range(rows):
            read_run(
                target + i * step, from_corner(source, i, 0).data, source.col_stride, source.kind,
                cols,
            )


cdef void write_matrix(
    Matrix target, const Number* source, Py_ssize_t step, Py_ssize_t rows, Py_ssize_t cols
) noexcept nogil:
    cdef Py_ssize_t i, size = sizeof(Number)
    if target.kind < FLOAT16 and target.row_stride == size and target.col_stride != size:
        transpose(<Number*>target.data, target.col_stride // size, source, step, rows, cols)
    elif Number is float and lies_in_half_columns(target, rows):
        move_half_columns(True, target, <float*>source, step, rows, cols)
    else:
        for i in range(rows):
            write_run(
                from_corner(target, i, 0).data, target.col_stride, target.kind, source + i * step,
                cols,
            )


cdef void finish(
    Matrix out, Matrix addend, const Scaling* scaling,
    Number* product, Py_ssize_t step, Py_ssize_t rows, Py_ssize_t cols,
) noexcept nogil:
    """Write ``alpha * product + beta * addend`` to ``out``. The product is spoilt."""
    cdef Py_ssize_t i
    if cols == 1 and step == 1:  # one long row is quicker than many short ones
        flip(&out)
        flip(&addend)
        rows, cols = cols, rows
    elif step == cols and is_one_run(out, cols) and is_one_run(addend, cols):
        rows, cols = 1, rows * cols
    if not scaling.plain:
        for i in range(rows):
            scale_row(product + i * step, cols, scaling, from_corner(addend, i, 0))
    write_matrix(out, product, step, rows, cols)


cdef inline void scale_row(
    Number* row, Py_ssize_t count, const Scaling* scaling, Matrix addend
) noexcept nogil:
    cdef Number terms[RUN]
    cdef Number alpha, beta
    cdef Py_ssize_t run, start, i, length
    memcpy(&alpha, scaling.alpha, sizeof(Number))
    memcpy(&beta, scaling.beta, sizeof(Number))
    # A factor of 1 is skipped, since in complex numbers it would turn infinities into NaN.
    if alpha != 1:
        for i in range(count):
            row[i] = times(alpha, row[i])
    if not addend.data:
        return
    for run in range(ceil_div(count, RUN)):
        start = run * RUN
        length = min(count - start, <Py_ssize_t>RUN)
        read_run(terms, from_corner(addend, 0, start).data, addend.col_stride, addend.kind, length)
        if beta != 1:
            for i in range(length):
                terms[i] = times(beta, terms[i])
        for i in range(length):
            row[start + i] += terms[i]
