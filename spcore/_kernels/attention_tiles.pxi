# What both directions of attention are made of. A tile of queries meets the blocks of its row a
# chunk at a time. Scores lie transposed, a key to a row: the lanes then run along the queries, so
# that the softmax needs no sums across lanes, and keys are read where they lie.

cdef enum:
    TILE_QUERIES = 96
    CHUNK_KEYS = 128


cdef struct Attention:
    Batch batch
    Operand q, mask, whole, out  # `whole` says of each block whether it hides nothing
    Panels k, v
    const int64_t* ptr
    Indices idx, perm
    Py_ssize_t matrices, block_rows, block_cols, height, width
    Py_ssize_t features, value_features
    Py_ssize_t tile_queries, tiles  # how a row of blocks is cut
    Py_ssize_t chunk_blocks, step  # `step` numbers lie between the rows of what is transposed
    double scale
    bint causal
    Scratch scratch


# Some queries of one row of blocks, and the chunk of blocks that they are at.
cdef struct Tile:
    Py_ssize_t shared, matrix
    Py_ssize_t query, inset, count, lanes  # `inset` is within the blocks; `lanes` is padded
    Py_ssize_t entry, stop
    const void* k
    const void* v
    Matrix mask, whole
    Py_ssize_t blocks
    int64_t[CHUNK_KEYS] keys, slots  # the first key of each block, and its place in the values


cdef tuple describe_attention(
    Attention* job, pattern, cnp.ndarray q, cnp.ndarray k, cnp.ndarray v, cnp.ndarray mask,
    cnp.ndarray out, double scale, bint causal,
):
    """Returns the arrays that the job points into, for the caller to keep alive."""
    view = pattern.row_view
    q, mask = aligned(q), aligned(mask)
    # Found anew in each call, since values may change, but once for all heads.
    whole = without_repeats(mask, 0).all((-2, -1)) if kind_of(mask) == BOOL else None
    describe_batch(&job.batch, pattern.batch, out, 2, False)
    describe_dense(&job.q, &job.batch, q)
    describe_dense(&job.out, &job.batch, out)
    describe_values(&job.mask, &job.batch, mask, True)
    describe_values(&job.whole, &job.batch, whole, False)
    k, v = describe_rows(&job.k, &job.batch, k), describe_rows(&job.v, &job.batch, v)
    job.ptr = <int64_t*>(<cnp.ndarray>view.ptr).data
    job.idx, job.perm = indices_of(view.idx), indices_of(view.perm)
    job.matrices = pattern.form.matrices
    job.block_rows, job.block_cols = pattern.form.grid
    job.height, job.width = pattern.blocksize
    job.features, job.value_features = job.k.width, job.v.width
    job.scale, job.causal = scale, causal

    cdef Py_ssize_t line = CACHE_LINE // compute_dtype(kind_of(out)).itemsize
    job.tile_queries = line * ceil_div(job.height, line * ceil_div(job.height, TILE_QUERIES))
    job.tiles = ceil_div(job.height, job.tile_queries)
    # An odd number of lines spreads a column over all sets of the cache.
    job.step = (job.tile_queries // line | 1) * line
    job.chunk_blocks = max(CHUNK_KEYS // job.width, 1)
    return q, k, v, mask, whole


cdef cnp.ndarray without_repeats(cnp.ndarray x, int spared):
    """``x`` with each broadcast axis, but for the last ``spared``, cut to one place."""
    cdef int axis
    return x[tuple([slice(None if x.strides[axis] else 1) for axis in range(x.ndim - spared)])]


cdef cnp.ndarray describe_rows(Panels* rows, Batch* batch, cnp.ndarray x):
    """Describe ``x`` as one panel of adjacent rows, which is packed unless it is that already."""
    x = aligned(x)
    describe_dense(&rows.operand, batch, x)
    cdef Matrix first = rows.operand.first
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(x)
    rows.count, rows.width, rows.step = 1, x.shape[x.ndim - 1], x.shape[x.ndim - 1]
    if first.kind < FLOAT16 and first.col_stride == size and first.row_stride == rows.step * size:
        return x
    return pack(rows, batch, x)


cdef int attention_workers(const Attention* job, pattern, int products) except -1:
    cdef double scores = <double>job.batch.shared_count * pattern.slots * job.height * job.width
    return workers_for(scores * products * (job.features + job.value_features) / VECTOR_BYTES)


cdef inline Floating* claim(Floating** scratch, Py_ssize_t count) noexcept nogil:
    scratch[0] += count
    return scratch[0] - count


cdef void start_tile(
    Tile* tile, const Attention* job, Py_ssize_t shared, Py_ssize_t row, Py_ssize_t number
) noexcept nogil:
    cdef Py_ssize_t matrix = row // job.block_rows
    cdef Py_ssize_t lanes = VECTOR_BYTES // (8 if job.out.first.kind == FLOAT64 else 4)
    tile.shared, tile.matrix, tile.inset = shared, matrix, number * job.tile_queries
    tile.query = row % job.block_rows * job.height + tile.inset
    tile.count = min(job.tile_queries, job.height - tile.inset)
    tile.lanes = ceil_div(tile.count, lanes) * lanes
    tile.entry, tile.stop = job.ptr[row], job.ptr[row + 1]
    tile.k = matrix_at(&job.k.operand, &job.batch, shared, matrix).data
    tile.v = matrix_at(&job.v.operand, &job.batch, shared, matrix).data
    tile.mask = matrix_at(&job.mask, &job.batch, shared, 0)
    tile.whole = matrix_at(&job.whole, &job.batch, shared, 0)


cdef bint next_chunk(Tile* tile, const Attention* job) noexcept nogil:
    """Go on to the next blocks that are not wholly in the future, if there are any."""
    cdef Py_ssize_t key
    tile.blocks = 0
    while tile.entry < tile.stop and tile.blocks < job.chunk_blocks:
        key = (index_at(job.idx, tile.entry) - tile.matrix * job.block_cols) * job.width
        if not job.causal or key < tile.query + tile.count:
            tile.keys[tile.blocks], tile.slots[tile.blocks] = key, index_at(job.perm, tile.entry)
            tile.blocks += 1
        tile.entry += 1
    return tile.blocks > 0


cdef inline Matrix rows_of(
    const Attention* job, const Tile* tile, const Operand* operand
) noexcept nogil:
    return from_corner(matrix_at(operand, &job.batch, tile.shared, tile.matrix), tile.query, 0)


cdef void read_transposed(
    Floating* target, const Attention* job, const Tile* tile, const Operand* operand,
    Py_ssize_t features, double scale,
) noexcept nogil:
    """``scale`` times the tile's rows of an operand, with zeros in the spare lanes."""
    cdef Matrix source = rows_of(job, tile, operand)
    cdef Floating factor = <Floating>scale
    cdef Py_ssize_t i, j
    flip(&source)
    read_matrix(target, job.step, source, features, tile.count)
    for i in range(features):
        for j in range(tile.lanes if scale != 1 or tile.count < tile.lanes else 0):
            target[j] = target[j] * factor if j < tile.count else 0
        target += job.step


cdef void write_transposed(
    const Attention* job, const Tile* tile, const Operand* operand, Floating* source,
    Py_ssize_t features,
) noexcept nogil:
    cdef Matrix target = rows_of(job, tile, operand)
    flip(&target)
    write_matrix(target, source, job.step, features, tile.count)


# A matrix of plain numbers, with steps in numbers.
cdef struct Factor:
    const void* data
    Py_ssize_t rows, cols, row_step, col_step


cdef void multiply(
    Floating* y, Py_ssize_t y_step, Factor a, const Floating* x, Py_ssize_t x_step,
    Py_ssize_t cols, const int64_t* starts, Py_ssize_t blocks,
) noexcept nogil:
    """``y = A @ x``. ``A`` is ``blocks`` of ``a`` side by side, at the columns ``starts``."""
    cdef Rows rows
    cdef int64_t[2] ptr = [0, blocks]
    cdef Py_ssize_t width = even_width(cols, sizeof(Floating), TILE_VECTORS), block, panel
    cdef Place places[CHUNK_KEYS + 1]
    for block in range(blocks):
        places[block] = Place(starts[block] * a.col_step if starts else 0, block * a.cols * x_step)
    places[blocks] = places[0]
    rows.ptr, rows.count, rows.places = ptr, 1, places
    rows.height, rows.width, rows.x_step, rows.y_step = a.rows, a.cols, x_step, y_step
    rows.row_step, rows.col_step = a.row_step, a.col_step
    for panel in range(ceil_div(cols, width)):
        rows.x, rows.y = x + panel * width, y + panel * width
        rows.cols = min(width, cols - panel * width)
        if blocks == 1 and not starts:
            one_block(&rows, <const Floating*>a.data)
        else:
            block_rows(&rows, <const Floating*>a.data)


cdef void dot_with_keys(
    Floating* y, const Attention* job, const Tile* tile, const Floating* data, const Panels* rows,
    const Floating* x,
) noexcept nogil:
    """The chunk's rows of k or v, times transposed rows of the tile."""
    cdef Py_ssize_t i
    cdef Factor block = Factor(NULL, job.width, rows.width, rows.step, 1)
    for i in range(tile.blocks):
        block.data = data + tile.keys[i] * rows.step
        multiply(y + i * job.width * job.step, job.step, block, x, job.step, tile.lanes, NULL, 1)


cdef void sum_over_keys(
    Floating* y, const Attention* job, const Tile* tile, const Floating* data, const Panels* rows,
    const Floating* weights,
) noexcept nogil:
    """For each query, transposed, the weighted sum of the chunk's rows of k or v."""
    cdef Factor block = Factor(data, rows.width, job.width, 1, rows.step)
    multiply(y, job.step, block, weights, job.step, tile.lanes, tile.keys, tile.blocks)


cdef void write_scores(
    Floating* scores, const Attention* job, const Tile* tile, const Floating* q, Floating* spare
) noexcept nogil:
    """The chunk's scores under the mask. ``spare`` has room for those of two blocks."""
    cdef Py_ssize_t block, i, j, slot, past
    cdef Matrix mask
    dot_with_keys(scores, job, tile, <const Floating*>tile.k, &job.k, q)
    for block in range(tile.blocks):
        slot, mask = tile.slots[block], from_corner(tile.mask, tile.inset, 0)
        mask.data += slot * job.mask.entry_stride
        if mask.kind != BOOL:
            add_bias(scores, job, tile.count, mask, spare)
        elif not tile.whole.data[slot * job.whole.entry_stride]:
            hide(scores, job, tile.count, mask, spare)
        past = tile.keys[block] - tile.query
        for i in range(job.width if job.causal and past + job.width > 1 else 0):
            for j in range(min(past + i, tile.count)):
                scores[i * job.step + j] = -INFINITY
        scores += job.width * job.step


cdef inline void add_bias(
    Floating* scores, const Attention* job, Py_ssize_t queries, Matrix mask, Floating* bias
) noexcept nogil:
    cdef Py_ssize_t i, j, step = job.step
    flip(&mask)
    read_matrix(bias, step, mask, job.width, queries)
    for i in range(job.width):
        for j in range(queries):
            scores[i * step + j] += bias[i * step + j]


cdef inline void hide(
    Floating* scores, const Attention* job, Py_ssize_t queries, Matrix mask, Floating* seen
) noexcept nogil:
    cdef Py_ssize_t i, j, step = job.step, keys = job.width, stride = mask.col_stride
    cdef Floating* by_query = seen + keys * step
    cdef const uint8_t* flags
    # As numbers, the flags can be transposed in registers.
    for i in range(queries):
        flags = <const uint8_t*>from_corner(mask, i, 0).data
        for j in range(keys):
            by_query[i * keys + j] = flags[j * stride]
    transpose(seen, step, by_query, keys, queries, keys)
    for i in range(keys):
        for j in range(queries):
            scores[i * step + j] = scores[i * step + j] if seen[i * step + j] else -INFINITY


cdef inline void start_softmax(Floating* peak, Floating* total, Py_ssize_t lanes) noexcept nogil:
    """The peak starts finite, so that hidden scores give 0 and not NaN."""
    cdef Py_ssize_t j
    for j in range(lanes):
        peak[j], total[j] = -FLT_MAX if Floating is float else -DBL_MAX, 0


cdef void advance_softmax(
    Floating* scores, const Attention* job, const Tile* tile, Floating* peak, Floating* total,
    Floating* decay,
) noexcept nogil:
    """Turn scores into ``exp(score - peak)``. Earlier weights are to be scaled by ``decay``."""
    cdef Floating[TILE_QUERIES] highest
    cdef Py_ssize_t keys = tile.blocks * job.width, step = job.step, lanes = tile.lanes, i, j
    memcpy(highest, peak, lanes * sizeof(Floating))
    for i in range(keys):
        for j in range(lanes):
            highest[j] = max(highest[j], scores[i * step + j])
    cdef vec[Floating] shift, x, sums, earlier
    j = 0
    while j < lanes:
        shift.load(&highest[j])
        shift.scale(-1)
        sums.zero()
        for i in range(keys):
            shifted_exp(&x, scores + i * step + j, shift)
            x.store(scores + i * step + j)
            sums.add(x)
        shifted_exp(&x, peak + j, shift)
        x.store(decay + j)
        earlier.load(total + j)
        sums.add_product(earlier, x)
        sums.store(total + j)
        j += VECTOR_BYTES // sizeof(Floating)
    memcpy(peak, highest, lanes * sizeof(Floating))


cdef inline void shifted_exp(
    vec[Floating]* x, const Floating* source, vec[Floating]& shift
) noexcept nogil:
    x.load(source)
    x.add(shift)
    x.exp()


cdef inline void invert_totals(Floating* total, Py_ssize_t lanes) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(lanes):
        total[j] = 1 / total[j] if total[j] != 0 else 0
