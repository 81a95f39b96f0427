# The vector work of conjugate gradients; ``spcore._solvers.cg`` has the contracts.
#
# A matrix of any width is read as a flat run of periods, each a whole number of its rows, so one
# loop fills the registers for one column as for many. Sums are kept per chunk, whatever the
# thread count, and added in a fixed order.

ctypedef fused SweepReal:
    float
    double

cdef enum:
    LEAST_PERIOD = 64
    PERIODS_PER_CHUNK = 128

cdef enum SweepKind:
    SWEEP_DOTS
    SWEEP_DESCEND
    SWEEP_TURN


cdef struct Sweep:
    SweepKind kind
    bint is_double
    char* first
    char* second
    char* third
    const double* alpha
    const double* beta
    double* sums  # per matrix, column and chunk
    Py_ssize_t size, width, period, chunks  # of one matrix
    char* scratch
    Py_ssize_t scratch_bytes


def cg_dots(x, y):
    return sweep(SWEEP_DOTS, x, y, y, None, None)


def cg_descend(residual, image, alpha):
    return sweep(SWEEP_DESCEND, residual, image, image, alpha, alpha)


def cg_turn(x, direction, steepest, alpha, beta):
    sweep(SWEEP_TURN, x, direction, steepest, alpha, beta)


cdef cnp.ndarray sweep(
    SweepKind kind, cnp.ndarray first, cnp.ndarray second, cnp.ndarray third,
    cnp.ndarray alpha, cnp.ndarray beta,
):
    cdef Sweep job
    job.kind, job.is_double = kind, kind_of(first) == FLOAT64
    job.first, job.second, job.third = first.data, second.data, third.data
    if alpha is not None:
        job.alpha, job.beta = <double*>alpha.data, <double*>beta.data
    job.width = first.shape[2]
    job.size = first.shape[1] * job.width
    job.period = ceil_div(LEAST_PERIOD, job.width) * job.width
    job.chunks = max(ceil_div(job.size, job.period * PERIODS_PER_CHUNK), 1)

    cdef int workers = workers_for(cnp.PyArray_NBYTES(first) / 8.0)
    cdef cnp.npy_intp[3] shape = [first.shape[0], job.width, job.chunks]
    cdef cnp.ndarray sums = cnp.PyArray_ZEROS(2 + (job.chunks > 1), shape, cnp.NPY_DOUBLE, 0)
    job.scratch_bytes = 3 * job.period * sizeof(double) + 2 * CACHE_LINE
    cdef cnp.npy_intp room = workers * job.scratch_bytes
    cdef cnp.ndarray scratch = cnp.PyArray_EMPTY(1, &room, cnp.NPY_UINT8, 0)
    job.sums, job.scratch = <double*>sums.data, scratch.data
    parallel_for(sweep_task, &job, first.shape[0] * job.chunks, workers)
    return sums.sum(2) if job.chunks > 1 and kind != SWEEP_TURN else sums


cdef void sweep_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Sweep* job = <Sweep*>argument
    cdef char* scratch = job.scratch + worker * job.scratch_bytes
    if job.is_double:
        sweep_chunk(job, task // job.chunks, task % job.chunks, <double*>scratch)
    else:
        sweep_chunk(job, task // job.chunks, task % job.chunks, <float*>scratch)


cdef void sweep_chunk(
    Sweep* job, Py_ssize_t matrix, Py_ssize_t chunk, SweepReal* sums
) noexcept nogil:
    cdef Py_ssize_t i, j, length, period = job.period, width = job.width
    cdef SweepReal* alpha = sums + period
    cdef SweepReal* beta = alpha + period
    for i in range(period):
        sums[i] = 0
    if job.kind != SWEEP_DOTS:
        for j in range(width):
            for i in range(period // width):
                alpha[i * width + j] = <SweepReal>job.alpha[matrix * width + j]
                beta[i * width + j] = <SweepReal>job.beta[matrix * width + j]

    cdef Py_ssize_t start = matrix * job.size + chunk * period * PERIODS_PER_CHUNK
    cdef Py_ssize_t stop = min(start + period * PERIODS_PER_CHUNK, (matrix + 1) * job.size)
    cdef SweepReal* first
    cdef SweepReal* second
    cdef SweepReal* third
    cdef SweepReal value
    while start < stop:
        first, second = <SweepReal*>job.first + start, <SweepReal*>job.second + start
        third, length = <SweepReal*>job.third + start, min(period, stop - start)
        if job.kind == SWEEP_DOTS:
            for i in range(length):
                sums[i] += first[i] * second[i]
        elif job.kind == SWEEP_DESCEND:
            for i in range(length):
                value = first[i] - alpha[i] * second[i]
                first[i] = value
                sums[i] += value * value
        else:
            for i in range(length):
                value = second[i]
                first[i] += alpha[i] * value
                second[i] = third[i] + beta[i] * value
        start += period

    cdef double total
    for j in range(width if job.kind != SWEEP_TURN else 0):
        total = 0
        for i in range(period // width):
            total += sums[i * width + j]
        job.sums[(matrix * width + j) * job.chunks + chunk] = total
