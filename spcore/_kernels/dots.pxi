# Dot products of listed pairs of rows, as many at a time as a register has lanes.

# Two matrices. Listed rows of the major one tend to repeat, and those of the minor one to jump.
cdef struct Dots:
    const void* major
    const void* minor
    Py_ssize_t major_step, minor_step, depth
    bint prefetches, in_order


cdef void dot_rows(
    const Dots* given, const Index* major, const Index* minor, Py_ssize_t count, Number* products
) noexcept nogil:
    cdef Py_ssize_t i, entry = 0, lanes = VECTOR_BYTES // sizeof(Number)
    cdef Prefix tail
    cdef Py_ssize_t vectors = set_tail(&tail, given.depth * sizeof(Number))
    cdef Dots local = given[0]  # a copy, which no store can alias
    cdef const Dots* dots = &local
    while entry + lanes <= count:
        if dots.prefetches and entry + 3 * lanes <= count:
            for i in range(entry + 2 * lanes, entry + 3 * lanes):
                prefetch_row(<Number*>dots.minor + minor[i] * dots.minor_step, min(vectors, 8))
        if dots.in_order and major[entry] == major[entry + lanes - 1]:
            dot_lanes(True, dots, major + entry, minor + entry, vectors, tail, products + entry)
        else:
            dot_lanes(False, dots, major + entry, minor + entry, vectors, tail, products + entry)
        entry += lanes
    if entry == count:
        return

    # The last pair fills up the last group.
    cdef Index last_major[MOST_LANES]
    cdef Index last_minor[MOST_LANES]
    cdef Number last_products[MOST_LANES]
    for i in range(lanes):
        last_major[i] = major[min(entry + i, count - 1)]
        last_minor[i] = minor[min(entry + i, count - 1)]
    dot_rows(given, &last_major[0], &last_minor[0], lanes, &last_products[0])
    for i in range(count - entry):
        products[entry + i] = last_products[i]


cdef inline void dot_lanes(
    const bint one_row, const Dots* dots, const Index* major, const Index* minor,
    Py_ssize_t vectors, Prefix& tail, Number* products,
) noexcept nogil:
    """With ``one_row``, all pairs have the same major row, which is then loaded once."""
    cdef vec[Number] sums[MOST_LANES]
    cdef const Number* majors[MOST_LANES]
    cdef const Number* minors[MOST_LANES]
    cdef vec[Number] a, b
    cdef Py_ssize_t i, lanes = VECTOR_BYTES // sizeof(Number), col = (vectors - 1) * lanes
    for i in range(lanes):
        majors[i] = <const Number*>dots.major + major[0 if one_row else i] * dots.major_step
        minors[i] = <const Number*>dots.minor + minor[i] * dots.minor_step
        if i == 0 or not one_row:
            a.load_first(majors[i] + col, tail)
        b.load_first(minors[i] + col, tail)
        sums[i].zero()
        sums[i].add_product(a, b)
    for col in range(vectors - 1):
        for i in range(lanes):
            a.load(majors[i] + col * lanes)
            b.load(minors[i] + col * lanes)
            sums[i].add_product(a, b)
    a.sum_each(&sums[0])
    a.store(products)
