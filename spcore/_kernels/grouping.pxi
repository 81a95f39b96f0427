# A stable counting sort of all entries by a key.

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)

cdef enum:
    AHEAD = 16  # entries
    SCATTERED_FROM_SEGMENTS = 512
    CACHED_ENTRIES = 1 << 19
    SHORT_SEGMENT = 64  # entries


cdef struct Grouping:
    Indices keys, idx, new_idx, perm
    Py_ssize_t size, segments, parts
    char* cursors  # per part and segment
    bint prefetches


def compress(cnp.ndarray keys, cnp.ndarray idx, Py_ssize_t segments):
    """Threads each count and move a part of the entries, as far as memory for counts allows."""
    cdef Grouping job
    job.keys, job.idx = indices_of(keys), indices_of(idx)
    job.size, job.segments = keys.size, segments
    job.parts = max(1, min(workers_for(job.size), job.size // (segments + 1)))
    cdef bint is_scattered = (
        segments >= SCATTERED_FROM_SEGMENTS and share_of_strays(keys, 1, 16) > 0.25
    )
    job.prefetches = choose("prefetch", is_scattered and job.size > CACHED_ENTRIES)
    # Parts that write to the same short segments would pass cache lines back and forth.
    if is_scattered and job.size < min(SHORT_SEGMENT * segments, <Py_ssize_t>CACHED_ENTRIES):
        job.parts = 1
    cdef cnp.ndarray ptr = empty((segments + 1,), np.int64)
    cdef cnp.ndarray cursors = empty((job.parts, segments), keys.dtype)
    job.cursors = cursors.data
    cdef bint in_order
    if job.keys.wide:
        in_order = count_keys(&job, <int64_t*>keys.data, <int64_t*>ptr.data)
    else:
        in_order = count_keys(&job, <int32_t*>keys.data, <int64_t*>ptr.data)
    if in_order:
        return ptr, idx, None
    new_idx, perm = empty_like(idx), empty_like(idx)
    job.new_idx, job.perm = indices_of(new_idx), indices_of(perm)
    parallel_for(group_task, &job, job.parts, job.parts)
    return ptr, new_idx, perm


cdef bint count_keys(Grouping* job, Index* keys, int64_t* ptr) noexcept:
    """Fill ``ptr``, put each cursor where its part starts, and tell if the keys are sorted."""
    cdef Index* cursors = <Index*>job.cursors
    cdef Py_ssize_t segment, part
    cdef Index count, total = 0
    job.perm.data = NULL
    parallel_for(group_task, job, job.parts, job.parts)
    with nogil:
        for segment in range(job.segments):
            ptr[segment] = total
            for part in range(job.parts):
                count = cursors[part * job.segments + segment]
                cursors[part * job.segments + segment] = total
                total += count
        ptr[job.segments] = total
        return is_sorted(keys, keys + job.size)


cdef void group_task(void* argument, Py_ssize_t part, int worker) noexcept nogil:
    cdef Grouping* job = <Grouping*>argument
    if job.keys.wide:
        group_part(job, part, <int64_t*>job.keys.data)
    else:
        group_part(job, part, <int32_t*>job.keys.data)


cdef void group_part(Grouping* job, Py_ssize_t part, Index* keys) noexcept nogil:
    """Count the part's keys or, once there is a ``perm`` to fill, move its entries."""
    cdef Index* cursors = <Index*>job.cursors + part * job.segments
    cdef Index* idx = <Index*>job.idx.data
    cdef Index* new_idx = <Index*>job.new_idx.data
    cdef Index* perm = <Index*>job.perm.data
    cdef Py_ssize_t i
    cdef Index place
    cdef Py_ssize_t start = job.size * part // job.parts, stop = job.size * (part + 1) // job.parts
    if not perm:
        for i in range(job.segments):
            cursors[i] = 0
        for i in range(start, stop):
            cursors[keys[i]] += 1
        return
    cdef Py_ssize_t prefetch_until = stop - 2 * AHEAD if job.prefetches else 0
    for i in range(start, stop):
        if i < prefetch_until:
            prefetch(cursors + keys[i + 2 * AHEAD])
            place = cursors[keys[i + AHEAD]]
            prefetch(new_idx + place)
            prefetch(perm + place)
        place = cursors[keys[i]]
        cursors[keys[i]] = place + 1
        new_idx[place], perm[place] = idx[i], <Index>i
