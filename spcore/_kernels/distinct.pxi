# Sorted segments without their repeats. Each share is counted, and then written where it starts.

cdef struct Distinction:
    Segments segments
    int64_t* starts  # by share
    int64_t* new_ptr
    int64_t* runs  # NULL while counting
    void* new_idx


def distinct(cnp.ndarray ptr, cnp.ndarray idx):
    cdef Distinction job
    job.segments = segments_of(ptr)
    job.segments.idx, job.runs = indices_of(idx), <int64_t*>NULL
    cdef Py_ssize_t shares = job.segments.shares
    cdef cnp.ndarray starts = np.zeros(shares + 1, np.int64), new_ptr = empty_like(ptr)
    cdef int workers = workers_for(idx.shape[0])
    job.starts, job.new_ptr = <int64_t*>starts.data, <int64_t*>new_ptr.data
    parallel_for(distinct_task, &job, shares, workers)
    starts.cumsum(out=starts)
    cdef Py_ssize_t total = job.starts[shares]
    cdef cnp.ndarray new_idx = empty((total,), idx.descr), runs = empty((total + 1,), np.int64)
    job.new_idx, job.runs = new_idx.data, <int64_t*>runs.data
    job.new_ptr[job.segments.count], job.runs[total] = total, idx.shape[0]
    parallel_for(distinct_task, &job, shares, workers)
    return new_ptr, new_idx, runs


cdef void distinct_task(void* argument, Py_ssize_t share, int worker) noexcept nogil:
    cdef Distinction* job = <Distinction*>argument
    if job.segments.idx.wide:
        distinct_share(job[0], share, <const int64_t*>job.segments.idx.data)
    else:
        distinct_share(job[0], share, <const int32_t*>job.segments.idx.data)


cdef void distinct_share(Distinction job, Py_ssize_t share, const Index* idx) noexcept nogil:
    cdef const int64_t* ptr = job.segments.ptr
    cdef Py_ssize_t first = share_start(ptr, job.segments.count, share, job.segments.shares)
    cdef Py_ssize_t last = share_start(ptr, job.segments.count, share + 1, job.segments.shares)
    cdef Index* new_idx = <Index*>job.new_idx
    cdef Index before
    cdef Py_ssize_t segment, i, kept = job.starts[share] if job.runs else 0, start = 0
    for segment in range(first, last):
        job.new_ptr[segment], before = kept, -1
        for i in range(ptr[segment], ptr[segment + 1]):
            kept += idx[i] != before
            if job.runs:  # A repeat writes the same again, which spares a branch.
                start = i if idx[i] != before else start
                new_idx[kept - 1], job.runs[kept - 1] = idx[i], start
            before = idx[i]
    if not job.runs:
        job.starts[share + 1] = kept
