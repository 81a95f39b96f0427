# Attention under a mask of blocks, with an online softmax. A task is one tile of queries.

def attend(
    pattern, cnp.ndarray q, cnp.ndarray k, cnp.ndarray v, cnp.ndarray mask, cnp.ndarray out,
    *, double scale, bint causal,
):
    cdef Attention job
    _alive = describe_attention(&job, pattern, q, k, v, mask, out, scale, causal)
    cdef int workers = attention_workers(&job, pattern, 2)
    cdef Py_ssize_t keys = job.chunk_blocks * job.width
    cdef Py_ssize_t rows = job.features + 2 * job.value_features + keys + 2 * job.width + 3
    _scratch = make_scratch(&job.scratch, workers, rows * job.step, compute_dtype(kind_of(out)))
    cdef Py_ssize_t tasks = job.batch.shared_count * job.matrices * job.block_rows * job.tiles
    parallel_for(attend_task, &job, tasks, workers)


cdef void attend_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Attention* job = <Attention*>argument
    cdef char* scratch = job.scratch.data + worker * job.scratch.step
    cdef Py_ssize_t row = task // job.tiles, rows = job.matrices * job.block_rows
    cdef Tile tile
    start_tile(&tile, job, row // rows, row % rows, task % job.tiles)
    if job.out.first.kind == FLOAT64:
        attend_tile(job, &tile, <double*>scratch)
    else:
        attend_tile(job, &tile, <float*>scratch)


cdef void attend_tile(const Attention* job, Tile* tile, Floating* scratch) noexcept nogil:
    cdef Py_ssize_t step = job.step, features = job.value_features, i, j
    cdef Floating* q = claim(&scratch, job.features * step)
    cdef Floating* sums = claim(&scratch, features * step)
    cdef Floating* terms = claim(&scratch, features * step)
    cdef Floating* weights = claim(&scratch, job.chunk_blocks * job.width * step)
    cdef Floating* peak = claim(&scratch, step)
    cdef Floating* total = claim(&scratch, step)
    cdef Floating* decay = claim(&scratch, step)
    read_transposed(q, job, tile, &job.q, job.features, job.scale)
    start_softmax(peak, total, tile.lanes)
    memset(sums, 0, features * step * sizeof(Floating))

    while next_chunk(tile, job):
        write_scores(weights, job, tile, q, scratch)
        advance_softmax(weights, job, tile, peak, total, decay)
        sum_over_keys(terms, job, tile, <const Floating*>tile.v, &job.v, weights)
        for i in range(features):
            for j in range(tile.lanes):
                sums[i * step + j] = sums[i * step + j] * decay[j] + terms[i * step + j]
    invert_totals(total, tile.lanes)
    for i in range(features):
        for j in range(tile.lanes):
            sums[i * step + j] *= total[j]
    write_transposed(job, tile, &job.out, sums, features)
