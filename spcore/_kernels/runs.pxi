# Runs of stored numbers, of any type and stride, to and from the types that kernels compute in.

cdef enum:
    # A compiler converts halves many at a time and the rest singly. A few at a time is quicker.
    MANY_HALVES = 32
    FEW_HALVES = 8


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
    cdef Py_ssize_t i, whole, start
    if kind < FLOAT16:
        copy_run(target, 1, <const Number*>source, stride // <Py_ssize_t>sizeof(Number), count)
    elif Number is float:
        if stride == 2 and count >= FEW_HALVES:  # only a constant step is vectorised
            whole = count - count % MANY_HALVES
            read_halves(target, <const uint16_t*>source, 1, kind, whole)
            for i in range(ceil_div(count - whole, FEW_HALVES)):
                start = min(whole + i * FEW_HALVES, count - FEW_HALVES)
                read_halves(target + start, <const uint16_t*>source + start, 1, kind, FEW_HALVES)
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
    cdef Py_ssize_t i, whole, start
    if kind < FLOAT16:
        copy_run(<Number*>target, stride // <Py_ssize_t>sizeof(Number), source, 1, count)
    elif Number is float:
        if stride == 2 and count >= FEW_HALVES:
            whole = count - count % MANY_HALVES
            write_halves(<uint16_t*>target, 1, kind, source, whole)
            for i in range(ceil_div(count - whole, FEW_HALVES)):
                start = min(whole + i * FEW_HALVES, count - FEW_HALVES)
                write_halves(<uint16_t*>target + start, 1, kind, source + start, FEW_HALVES)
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


cdef inline void move_run(
    const bint writes, char* stored, Py_ssize_t stride, Kind kind, Number* run, Py_ssize_t count
) noexcept nogil:
    if writes:
        write_run(stored, stride, kind, run, count)
    else:
        read_run(run, stored, stride, kind, count)
