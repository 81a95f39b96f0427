# Between operands, of any type and strides, and the plain rows of numbers that kernels work on.

cdef enum:
    RUN = 256  # numbers converted at a time on the stack
    MOST_LANES = 16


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


cdef inline float float_from_bits(uint32_t bits) noexcept nogil:
    cdef float number
    memcpy(&number, &bits, 4)
    return number


cdef inline uint32_t bits_of(float number) noexcept nogil:
    cdef uint32_t bits
    memcpy(&bits, &number, 4)
    return bits


# The half conversions are selects on integers, which every compiler vectorises.
cdef inline float from_float16(uint32_t half) noexcept nogil:
    cdef int32_t size = half & 0x7FFF
    cdef uint32_t tiny = bits_of(<float>size * float_from_bits(103 << 23))  # in units of 2**-24
    cdef uint32_t normal = (size << 13) + ((224 if size >= 0x7C00 else 112) << 23)
    return float_from_bits((half & 0x8000) << 16 | (tiny if size < 0x400 else normal))


cdef inline uint16_t to_float16(float number) noexcept nogil:
    cdef uint32_t bits = bits_of(number)
    cdef int32_t size = bits & 0x7FFF_FFFF
    # Adding a half leaves units of 2**-24 in the last bits, rounded to even.
    cdef int32_t tiny = bits_of(float_from_bits(size) + <float>0.5) - 0x3F00_0000
    cdef int32_t normal = min((size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13, 0x7C00)
    cdef int32_t finite = tiny if size < 113 << 23 else normal
    return (bits >> 16 & 0x8000) | (0x7E00 if size > 0x7F80_0000 else finite)


cdef inline uint16_t to_bfloat16(float number) noexcept nogil:
    cdef uint32_t bits = bits_of(number)
    return 0x7FC0 if number != number else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


cdef inline void copy_run(
    Number* target, Py_ssize_t target_step, const Number* source, Py_ssize_t source_step,
    Py_ssize_t count,
) noexcept nogil:
    cdef vec[Number] part
    cdef Py_ssize_t i, lanes = VECTOR_BYTES // sizeof(Number)
    if target_step != 1 or source_step != 1 or count < lanes:
        for i in range(count):
            target[i * target_step] = source[i * source_step]
        return
    for i in range(ceil_div(count, lanes)):
        part.load(source + min(i * lanes, count - lanes))
        part.store(target + min(i * lanes, count - lanes))


cdef inline void read_halves(
    float* target, const uint16_t* source, Py_ssize_t step, Kind kind, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    if kind == FLOAT16:
        for i in range(count):
            target[i] = from_float16(source[i * step])
    else:
        for i in range(count):
            target[i] = float_from_bits(<uint32_t>source[i * step] << 16)


cdef inline void write_halves(
    uint16_t* target, Py_ssize_t step, Kind kind, const float* source, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    if kind == FLOAT16:
        for i in range(count):
            target[i * step] = to_float16(source[i])
    else:
        for i in range(count):
            target[i * step] = to_bfloat16(source[i])


cdef inline void read_run(
    Number* target, const char* source, Py_ssize_t stride, Kind kind, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    if kind < FLOAT16:
        copy_run(target, 1, <const Number*>source, stride // <Py_ssize_t>sizeof(Number), count)
    elif Number is float:
        if stride == 2:  # only a constant step is vectorised
            read_halves(target, <const uint16_t*>source, 1, kind, count)
        else:
            read_halves(target, <const uint16_t*>source, stride // 2, kind, count)
    elif Number is uint64_t:
        for i in range(count):
            if kind == INT32:
                target[i] = (<const uint32_t*>(source + i * stride))[0]
            elif kind == INT16:
                target[i] = (<const uint16_t*>(source + i * stride))[0]
            else:
                target[i] = <uint8_t>source[i * stride]


cdef inline void write_run(
    char* target, Py_ssize_t stride, Kind kind, const Number* source, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    if kind < FLOAT16:
        copy_run(<Number*>target, stride // <Py_ssize_t>sizeof(Number), source, 1, count)
    elif Number is float:
        if stride == 2:
            write_halves(<uint16_t*>target, 1, kind, source, count)
        else:
            write_halves(<uint16_t*>target, stride // 2, kind, source, count)
    elif Number is uint64_t:
        for i in range(count):
            if kind == INT32:
                (<uint32_t*>(target + i * stride))[0] = <uint32_t>source[i]
            elif kind == INT16:
                (<uint16_t*>(target + i * stride))[0] = <uint16_t>source[i]
            else:
                target[i * stride] = <uint8_t>(source[i] != 0 if kind == BOOL else source[i])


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


cdef void read_matrix(
    Number* target, Py_ssize_t step, Matrix source, Py_ssize_t rows, Py_ssize_t cols
) noexcept nogil:
    """Convert ``source`` into plain rows that start ``step`` numbers apart."""
    cdef Py_ssize_t i, size = sizeof(Number)
    if cols == 1 and step == 1:
        read_run(target, source.data, source.row_stride, source.kind, rows)
    elif source.kind < FLOAT16 and source.row_stride == size and source.col_stride != size:
        transpose(target, step, <Number*>source.data, source.col_stride // size, cols, rows)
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
