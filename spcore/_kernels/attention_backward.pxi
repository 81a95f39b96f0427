# The gradients of attention, in five products. A tile goes over its row twice: to find the softmax,
# whose weights it keeps, and to use them. A task owns a share of one head's rows, and sums for the
# keys that they see. The shares ignore the thread count and are added in a fixed order.

cdef enum:
    KEPT_KEYS = 4096  # Weights past these are computed again.
    LEAST_TASKS = 8
    MOST_TASKS = 64
    # A share beyond the least must repay its sums with about this many queries for each key.
    QUERIES_PER_SHARE = 1024


cdef struct Backward:
    Attention attention  # whose `out` is the result of the forward pass
    Operand grad, to_q, to_k, to_v, to_mask
    Py_ssize_t shares, kept_chunks
    # For each share (or each worker, if heads are not shared out) and each column of blocks: sums
    # for k, then sums for v, and whether they have been written.
    char* sums
    uint8_t* begun
    Py_ssize_t sums_size
    bint adding_shares


def attend_backward(
    pattern, cnp.ndarray q, cnp.ndarray k, cnp.ndarray v, cnp.ndarray mask, cnp.ndarray result,
    cnp.ndarray grad, cnp.ndarray out, *, double scale, bint causal, bint to_mask,
):
    from spcore._primitives.attention import split_gradients

    cdef Backward job
    cdef Attention* base = &job.attention
    result, grad = aligned(result), aligned(grad)
    _alive = describe_attention(base, pattern, q, k, v, mask, result, scale, causal)
    gradients = split_gradients(pattern, q, grad, to_mask, out)
    if to_mask and causal:
        gradients[3].fill(0)  # Blocks in the future are never visited.
    describe_dense(&job.grad, &base.batch, grad)
    describe_dense(&job.to_q, &base.batch, gradients[0])
    describe_dense(&job.to_k, &base.batch, gradients[1])
    describe_dense(&job.to_v, &base.batch, gradients[2])
    describe_values(&job.to_mask, &base.batch, gradients[3], True)

    cdef Py_ssize_t heads = base.batch.shared_count * base.matrices
    cdef Py_ssize_t queries = pattern.slots * base.height // max(pattern.form.extent[1], 1)
    job.shares = min(ceil_div(MOST_TASKS, heads), queries // QUERIES_PER_SHARE)
    job.shares = max(min(max(job.shares, ceil_div(LEAST_TASKS, heads)), base.block_rows), 1)
    cdef int workers = <int>min(attention_workers(base, pattern, 5), heads * job.shares)

    cdef cnp.dtype dtype = compute_dtype(kind_of(out))
    cdef Py_ssize_t keys = base.chunk_blocks * base.width, line = CACHE_LINE // dtype.itemsize
    cdef Py_ssize_t features = ceil_div(base.features + base.value_features, line) * line
    job.kept_chunks = min(ceil_div(KEPT_KEYS, keys), ceil_div(base.block_cols, base.chunk_blocks))
    # Room for all that backward_tile claims, and then for the spare blocks of its steps.
    cdef Py_ssize_t rows = 4 * features + (job.kept_chunks + 2) * (keys + 1) + 2 * base.width + 5
    _scratch = make_scratch(&base.scratch, workers, rows * base.step + base.width * features, dtype)
    job.sums_size = base.width * (base.features + base.value_features)
    columns = (workers if job.shares == 1 else heads * job.shares, base.block_cols)
    cdef cnp.ndarray sums = empty((*columns, job.sums_size), dtype)
    cdef cnp.ndarray begun = empty(columns, cnp.dtype(bool))
    job.sums, job.begun = sums.data, <uint8_t*>begun.data

    job.adding_shares = False
    parallel_for(backward_task, &job, heads * job.shares, workers)
    if job.shares > 1:
        job.adding_shares = True
        parallel_for(backward_task, &job, heads * base.block_cols, workers)


cdef void backward_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Backward* job = <Backward*>argument
    if job.to_q.first.kind == FLOAT64:
        backward_typed(job, task, worker, <double*>job.sums)
    else:
        backward_typed(job, task, worker, <float*>job.sums)


cdef void backward_typed(Backward* job, Py_ssize_t task, int worker, Floating* sums) noexcept nogil:
    cdef Attention* base = &job.attention
    cdef Py_ssize_t cols = base.block_cols, rows = base.block_rows, head, col, row, number
    if job.adding_shares:
        head, col = task // cols, task % cols
        finish_column(job, head, col, head * job.shares * cols + col, sums)
        return
    head = task // job.shares
    cdef Py_ssize_t first = (worker if job.shares == 1 else task) * cols
    cdef Py_ssize_t top = head % base.matrices * rows
    cdef const int64_t* ptr = base.ptr + top
    cdef Py_ssize_t work = ptr[rows] - ptr[0] + rows
    cdef Tile tile
    memset(job.begun + first, 0, cols)
    for row in range(rows):
        # Shares are even in entries plus rows.
        if (ptr[row] - ptr[0] + row) * job.shares // work == task % job.shares:
            for number in range(base.tiles):
                start_tile(&tile, base, head // base.matrices, top + row, number)
                backward_tile(
                    job, &tile, sums + first * job.sums_size, job.begun + first,
                    <Floating*>(base.scratch.data + worker * base.scratch.step),
                )
    for col in range(cols if job.shares == 1 else 0):
        finish_column(job, head, col, first + col, sums)


cdef void finish_column(
    const Backward* job, Py_ssize_t head, Py_ssize_t col, Py_ssize_t first, Floating* sums
) noexcept nogil:
    """Add up the shares of a column of blocks, and write its gradients of k and v."""
    cdef const Attention* base = &job.attention
    cdef Floating* total = NULL
    cdef Py_ssize_t share, place, keys = base.width, size = job.sums_size
    for share in range(job.shares):
        place = first + share * base.block_cols
        if job.begun[place] and total:
            add_to(total, sums + place * size, size)
        elif job.begun[place]:
            total = sums + place * size
    if not total:
        total = <Floating*>memset(sums + first * size, 0, size * sizeof(Floating))
    cdef Py_ssize_t shared = head // base.matrices, matrix = head % base.matrices
    cdef Matrix to_k = from_corner(matrix_at(&job.to_k, &base.batch, shared, matrix), col * keys, 0)
    cdef Matrix to_v = from_corner(matrix_at(&job.to_v, &base.batch, shared, matrix), col * keys, 0)
    write_matrix(to_k, total, base.features, keys, base.features)
    write_matrix(to_v, total + keys * base.features, base.value_features, keys, base.value_features)


cdef void backward_tile(
    const Backward* job, Tile* tile, Floating* sums, uint8_t* begun, Floating* scratch
) noexcept nogil:
    cdef const Attention* base = &job.attention
    cdef Py_ssize_t step = base.step, features = base.features, value_features = base.value_features
    cdef Py_ssize_t chunk_size = base.chunk_blocks * base.width * step, i, j
    cdef Floating* q = claim(&scratch, features * step)
    cdef Floating* q_rows = claim(&scratch, features * step)
    cdef Floating* grad = claim(&scratch, value_features * step)
    cdef Floating* grad_rows = claim(&scratch, value_features * step)
    cdef Floating* to_q = claim(&scratch, features * step)
    cdef Floating* terms = claim(&scratch, max(features, value_features) * step)
    cdef Floating* kept = claim(&scratch, (job.kept_chunks + 1) * chunk_size)
    cdef Floating* kept_peaks = claim(&scratch, (job.kept_chunks + 1) * step)
    cdef Floating* to_scores = claim(&scratch, chunk_size)
    cdef Floating* peak = claim(&scratch, step)
    cdef Floating* total = claim(&scratch, step)
    cdef Floating* mean = claim(&scratch, step)  # of the weights' gradients, under the weights
    cdef Floating* unused = claim(&scratch, 2 * step)
    cdef Floating* weights
    cdef Floating* chunk_peak

    read_transposed(q, base, tile, &base.q, features, base.scale)
    transpose(q_rows, features, q, step, features, tile.count)
    read_transposed(grad, base, tile, &job.grad, value_features, 1)
    transpose(grad_rows, value_features, grad, step, value_features, tile.count)
    read_transposed(terms, base, tile, &base.out, value_features, 1)
    memset(mean, 0, step * sizeof(Floating))
    for i in range(value_features):
        for j in range(tile.lanes):
            mean[j] += grad[i * step + j] * terms[i * step + j]

    cdef Py_ssize_t first_entry = tile.entry, chunk = 0
    start_softmax(peak, total, tile.lanes)
    while next_chunk(tile, base):
        write_scores(kept + chunk * chunk_size, base, tile, q, scratch)
        advance_softmax(kept + chunk * chunk_size, base, tile, peak, total, unused)
        memcpy(kept_peaks + chunk * step, peak, step * sizeof(Floating))
        chunk = min(chunk + 1, job.kept_chunks)
    invert_totals(total, tile.lanes)

    tile.entry, chunk = first_entry, 0
    memset(to_q, 0, features * step * sizeof(Floating))
    while next_chunk(tile, base):
        weights, chunk_peak = kept + chunk * chunk_size, kept_peaks + chunk * step
        if chunk == job.kept_chunks:
            write_scores(weights, base, tile, q, scratch)
            advance_softmax(weights, base, tile, chunk_peak, unused, unused + step)
        dot_with_keys(to_scores, base, tile, <const Floating*>tile.v, &base.v, grad)
        pull_through_softmax(to_scores, weights, base, tile, chunk_peak, peak, total, mean)
        sum_over_keys(terms, base, tile, <const Floating*>tile.k, &base.k, to_scores)
        for i in range(features):
            add_to(to_q + i * step, terms + i * step, tile.lanes)
        sum_over_queries(job, tile, sums, begun, to_scores, q_rows, weights, grad_rows, scratch)
        if job.to_mask.first.data:
            write_to_mask(job, tile, to_scores)
        chunk = min(chunk + 1, job.kept_chunks)
    cdef Floating scale = <Floating>base.scale
    for i in range(features):
        for j in range(tile.lanes):
            to_q[i * step + j] *= scale
    write_transposed(base, tile, &job.to_q, to_q, features)


cdef void pull_through_softmax(
    Floating* gradients, Floating* weights, const Attention* job, const Tile* tile,
    const Floating* chunk_peak, const Floating* peak, const Floating* inverse_total,
    const Floating* mean,
) noexcept nogil:
    """Normalise the weights, and turn their gradients into those of the scores."""
    cdef Floating[TILE_QUERIES] factor
    cdef vec[Floating] x, shift
    cdef Py_ssize_t _, j = 0
    while j < tile.lanes:
        shift.load(peak + j)
        shift.scale(-1)
        shifted_exp(&x, chunk_peak + j, shift)
        x.store(&factor[j])
        j += VECTOR_BYTES // sizeof(Floating)
    for j in range(tile.lanes):
        factor[j] *= inverse_total[j]
    for _ in range(tile.blocks * job.width):
        for j in range(tile.lanes):
            weights[j] *= factor[j]
            gradients[j] = weights[j] * (gradients[j] - mean[j])
        weights += job.step
        gradients += job.step


cdef void sum_over_queries(
    const Backward* job, const Tile* tile, Floating* sums, uint8_t* begun,
    const Floating* to_scores, const Floating* q, const Floating* weights, const Floating* grad,
    Floating* spare,
) noexcept nogil:
    """Add the tile's part of the gradients of the chunk's rows of k and v."""
    cdef const Attention* base = &job.attention
    cdef Py_ssize_t keys = base.width, features = base.features, others = base.value_features
    cdef Factor block = Factor(NULL, keys, tile.count, base.step, 1)
    cdef Py_ssize_t i, col
    cdef Floating* terms
    for i in range(tile.blocks):
        col = tile.keys[i] // keys
        terms = spare if begun[col] else sums + col * job.sums_size
        block.data = to_scores + i * keys * base.step
        multiply(terms, features, block, q, features, features, NULL, 1)
        block.data = weights + i * keys * base.step
        multiply(terms + keys * features, others, block, grad, others, others, NULL, 1)
        if begun[col]:
            add_to(sums + col * job.sums_size, terms, job.sums_size)
        begun[col] = True


cdef void write_to_mask(const Backward* job, const Tile* tile, Floating* to_scores) noexcept nogil:
    cdef const Attention* base = &job.attention
    cdef Matrix block = matrix_at(&job.to_mask, &base.batch, tile.shared, 0)
    cdef char* first = from_corner(block, tile.inset, 0).data
    cdef Py_ssize_t i
    flip(&block)
    for i in range(tile.blocks):
        block.data = first + tile.slots[i] * job.to_mask.entry_stride
        write_matrix(block, to_scores, base.step, base.width, tile.count)
        to_scores += base.width * base.step


cdef inline void add_to(Floating* total, const Floating* terms, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        total[i] += terms[i]
