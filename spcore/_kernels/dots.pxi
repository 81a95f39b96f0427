# Dot products of listed pairs of rows, as many at a time as a register has lanes.

cdef enum:
    # The vectors in a row, up to which its loop is unrolled, and from which it is taken alone.
    SHORT_DOT_VECTORS = 4
    LONG_DOT_VECTORS = 12
    PAIRS_AHEAD = 16
    SLABS = 256
    MOST_GROUPS = 4096
    MOST_ABREAST = 8  # pairs, whose addresses have to fit the general registers


# Two matrices. Listed rows of the major one tend to repeat, and those of the minor one to jump.
cdef struct Dots:
    const void* major
    const void* minor
    Py_ssize_t major_step, minor_step, depth
    bint prefetches, in_order
    int slab_bits  # a slab is 2**slab_bits minor rows; with 0, groups keep their order


cdef void dot_rows(
    const Dots* dots, const Index* major, const Index* minor, Py_ssize_t count,
    const Number* addend, Number* products,
) noexcept nogil:
    """The dot products, plus ``addend`` unless that is NULL."""
    cdef Py_ssize_t i, lanes = VECTOR_BYTES // sizeof(Number), whole = count - count % lanes
    cdef Py_ssize_t vectors = ceil_div(dots.depth, lanes)
    cdef uint16_t room[MOST_GROUPS]
    cdef const uint16_t* order = NULL
    if dots.slab_bits and 1 < whole // lanes <= MOST_GROUPS:
        order = order_by_slab(minor, whole // lanes, lanes, dots.slab_bits, &room[0])
    if Index is int64_t or Number is uint64_t or vectors > SHORT_DOT_VECTORS:
        dot_groups(0, dots[0], order, major, minor, whole, addend, products)
    elif vectors == 1:
        dot_groups(1, dots[0], order, major, minor, whole, addend, products)
    elif vectors == 2:
        dot_groups(2, dots[0], order, major, minor, whole, addend, products)
    elif vectors == 3:
        dot_groups(3, dots[0], order, major, minor, whole, addend, products)
    else:
        dot_groups(4, dots[0], order, major, minor, whole, addend, products)
    if whole == count:
        return

    # The last pair fills up the last group.
    cdef Index last_major[MOST_LANES]
    cdef Index last_minor[MOST_LANES]
    cdef Number last_products[MOST_LANES]
    for i in range(lanes):
        last_major[i] = major[min(whole + i, count - 1)]
        last_minor[i] = minor[min(whole + i, count - 1)]
    dot_rows(dots, &last_major[0], &last_minor[0], lanes, <Number*>NULL, &last_products[0])
    for i in range(whole, count):
        products[i] = last_products[i - whole] + addend[i] if addend else last_products[i - whole]


cdef const uint16_t* order_by_slab(
    const Index* minor, Py_ssize_t groups, Py_ssize_t lanes, int slab_bits, uint16_t* order
) noexcept nogil:
    """Groups that start at nearby minor rows, taken in turn, find those in the nearest cache."""
    cdef uint16_t starts[SLABS + 1]
    cdef Py_ssize_t i, slab
    memset(starts, 0, sizeof(starts))
    for i in range(groups):
        starts[(minor[i * lanes] >> slab_bits) % SLABS + 1] += 1
    for i in range(SLABS):
        starts[i + 1] += starts[i]
    for i in range(groups):
        slab = (minor[i * lanes] >> slab_bits) % SLABS
        order[starts[slab]] = <uint16_t>i
        starts[slab] += 1
    return order


cdef inline void dot_groups(
    const int known, Dots dots, const uint16_t* order, const Index* major, const Index* minor,
    Py_ssize_t count, const Number* addend, Number* products,
) noexcept nogil:
    """``known`` is the number of vectors in a row, or 0 if that is not a constant."""
    cdef vec[Number] sums[MOST_LANES]
    cdef vec[Number] result, term
    cdef Prefix tail
    cdef Py_ssize_t vectors = set_tail(&tail, dots.depth * sizeof(Number))
    cdef Py_ssize_t group, entry, lanes = VECTOR_BYTES // sizeof(Number)
    if known:
        vectors = known
    for group in range(count // lanes):
        entry = (order[group] if order else group) * lanes
        dots.prefetches &= entry + lanes + PAIRS_AHEAD <= count
        dot_pairs(&sums[0], 0, known, &dots, major + entry, minor + entry, vectors, tail)
        dot_pairs(&sums[0], MOST_ABREAST, known, &dots, major + entry, minor + entry, vectors, tail)
        result.sum_each(&sums[0])
        if addend:
            term.load(addend + entry)
            result.add(term)
        result.store(products + entry)


cdef inline void dot_pairs(
    vec[Number]* sums, const int first, const int known, const Dots* dots, const Index* major,
    const Index* minor, Py_ssize_t vectors, Prefix& tail,
) noexcept nogil:
    """Those pairs of a group, from the ``first`` on, that can go abreast."""
    cdef int i, count = min(<int>(VECTOR_BYTES // sizeof(Number)) - first, <int>MOST_ABREAST)
    if count <= 0:
        return
    sums, major, minor = sums + first, major + first, minor + first
    if dots.prefetches:
        for i in range(PAIRS_AHEAD, PAIRS_AHEAD + count):
            prefetch_row(<Number*>dots.minor + minor[i] * dots.minor_step, min(vectors, 8))
    if dots.in_order and major[0] == major[count - 1]:
        dots_abreast(sums, count, count, dots, major, minor, vectors, tail)
    elif known:
        for i in range(count):
            dot_alone(&sums[i], 1, dots, major[i], minor[i], vectors, tail)
    elif vectors >= LONG_DOT_VECTORS:
        for i in range(count):
            dot_alone(&sums[i], 4, dots, major[i], minor[i], vectors, tail)
    else:
        dots_abreast(sums, count, 1, dots, major, minor, vectors, tail)


cdef inline void dots_abreast(
    vec[Number]* sums, const int count, const int sharing, const Dots* dots, const Index* major,
    const Index* minor, Py_ssize_t vectors, Prefix& tail,
) noexcept nogil:
    """A vector of each pair at a time. So many pairs are ``sharing`` a major row, and its loads."""
    cdef const Number* majors[MOST_LANES]
    cdef const Number* minors[MOST_LANES]
    cdef vec[Number] a, b
    cdef Py_ssize_t i, lanes = VECTOR_BYTES // sizeof(Number), col = (vectors - 1) * lanes
    for i in range(count):
        majors[i] = <const Number*>dots.major + major[i - i % sharing] * dots.major_step
        minors[i] = <const Number*>dots.minor + minor[i] * dots.minor_step
        if i % sharing == 0:
            a.load_first(majors[i] + col, tail)
        b.load_first(minors[i] + col, tail)
        sums[i].zero()
        sums[i].add_product(a, b)
    for col in range(vectors - 1):
        for i in range(count):
            a.load(majors[i] + col * lanes)
            b.load(minors[i] + col * lanes)
            sums[i].add_product(a, b)


cdef inline void dot_alone(
    vec[Number]* total, const int ways, const Dots* dots, Py_ssize_t major, Py_ssize_t minor,
    Py_ssize_t vectors, Prefix& tail,
) noexcept nogil:
    """One pair from end to end, which the processor can fetch ahead of."""
    cdef const Number* first = <const Number*>dots.major + major * dots.major_step
    cdef const Number* second = <const Number*>dots.minor + minor * dots.minor_step
    cdef vec[Number] sums[4]
    cdef vec[Number] a, b
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(Number)
    cdef Py_ssize_t way, col = 0, last = (vectors - 1) * lanes
    for way in range(ways):
        sums[way].zero()
    while col + ways * lanes <= last:
        for way in range(ways):
            a.load(first + col + way * lanes)
            b.load(second + col + way * lanes)
            sums[way].add_product(a, b)
        col += ways * lanes
    for way in range(1, ways):
        if col < last:
            a.load(first + col)
            b.load(second + col)
            sums[way].add_product(a, b)
            col += lanes
    a.load_first(first + last, tail)
    b.load_first(second + last, tail)
    sums[0].add_product(a, b)
    for way in range(1, ways):
        sums[0].add(sums[way])
    total[0] = sums[0]


cdef inline void dots_of_tile(
    const int width, const Dots* dots, int64_t row, int64_t col, Py_ssize_t vectors, Prefix& tail,
    Number* products,
) noexcept nogil:
    """As many rows of ``width`` neighbours as fill a register."""
    cdef vec[Number] sums[MOST_LANES]
    cdef vec[Number] result
    cdef int64_t rows[MOST_LANES]
    cdef int64_t cols[MOST_LANES]
    cdef int i, lanes = VECTOR_BYTES // sizeof(Number), count = min(lanes, <int>MOST_ABREAST)
    for i in range(lanes):
        rows[i], cols[i] = row + i // width, col + i % width
    dots_abreast(&sums[0], count, width, dots, &rows[0], &cols[0], vectors, tail)
    if lanes > count:
        dots_abreast(&sums[count], count, width, dots, &rows[count], &cols[count], vectors, tail)
    result.sum_each(&sums[0])
    result.store(products)
