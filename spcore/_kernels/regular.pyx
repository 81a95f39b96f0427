"""Index arrays of blocks and diagonals, with no sorting. ``spcore._backends`` has the contracts."""

cimport numpy as cnp
from libc.stdint cimport INT64_MAX, int32_t, int64_t
from libc.string cimport memcpy, memset

from spcore._kernels.memory cimport empty
from spcore._kernels.plan cimport share_start
from spcore._kernels.strided cimport (
    Index, Indices, Scratch, ceil_div, index_at, indices_of, make_scratch,
)
from spcore._kernels.task_runner cimport parallel_for, workers_for

import numpy as np

cnp.import_array()

cdef enum:
    CHUNK = 8192


# A strip is the `height` segments that make one segment of tiles.
cdef struct Tiling:
    int64_t* ptr
    int64_t* tile_ptr
    Indices idx, tile_idx, perm
    void* places  # NULL while tiles are counted
    Py_ssize_t strips, shares, height, width, segment_step, index_step
    Scratch cursors


def tile(
    cnp.ndarray ptr, cnp.ndarray idx, cnp.ndarray perm, Py_ssize_t height, Py_ssize_t width,
    bint flipped,
):
    cdef Tiling job
    job.strips, job.height, job.width = (ptr.shape[0] - 1) // height, height, width
    job.segment_step, job.index_step = 1 if flipped else width, height if flipped else 1
    cdef cnp.ndarray tile_ptr = np.zeros(job.strips + 1, np.int64)
    job.ptr, job.tile_ptr = <int64_t*>ptr.data, <int64_t*>tile_ptr.data
    job.idx, job.perm, job.places = indices_of(idx), indices_of(perm), NULL
    job.shares = min(ceil_div(idx.shape[0], CHUNK), job.strips)
    cdef int workers = workers_for(4.0 * idx.shape[0])
    cursors = make_scratch(  # no-cython-lint
        &job.cursors, workers, min(height, ptr.shape[0]), tile_ptr.dtype
    )
    parallel_for(tile_task, &job, job.shares, workers)
    cdef Py_ssize_t strip
    for strip in range(job.strips):
        job.tile_ptr[strip + 1] += job.tile_ptr[strip]
    tile_idx = empty((job.tile_ptr[job.strips],), idx.dtype)
    cdef cnp.ndarray places = empty((len(tile_idx), height, width), idx.dtype)
    job.tile_idx, job.places = indices_of(tile_idx), places.data
    parallel_for(tile_task, &job, job.shares, workers)
    return tile_ptr, tile_idx, places.ravel()


cdef void tile_task(void* argument, Py_ssize_t share, int worker) noexcept nogil:
    cdef Tiling job = (<Tiling*>argument)[0]  # a copy, which no store can alias
    cdef int64_t* cursors = <int64_t*>(job.cursors.data + worker * job.cursors.step)
    cdef Py_ssize_t strip, size = ceil_div(job.strips, job.shares)
    for strip in range(share * size, min((share + 1) * size, job.strips)):
        if job.idx.wide:
            tile_strip(&job, strip, cursors, <int64_t*>job.idx.data)
        else:
            tile_strip(&job, strip, cursors, <int32_t*>job.idx.data)


cdef inline void tile_strip(
    const Tiling* job, Py_ssize_t strip, int64_t* cursors, Index* idx
) noexcept nogil:
    """Merge the segments: the lowest index that any of them has left names the next tile."""
    cdef const int64_t* ptr = job.ptr + strip * job.height
    cdef Py_ssize_t i, entry, stop, tiles = 0, area = job.height * job.width
    cdef int64_t number, corner, lowest = INT64_MAX
    cdef Index* places = NULL
    if job.places:
        tiles = job.tile_ptr[strip]
        memset(
            <Index*>job.places + tiles * area, -1,
            (job.tile_ptr[strip + 1] - tiles) * area * sizeof(Index),
        )
    for i in range(job.height):
        cursors[i] = ptr[i]
        if ptr[i] < ptr[i + 1]:
            lowest = min(lowest, <int64_t>idx[ptr[i]])
    while lowest < INT64_MAX:
        number = <Index>lowest // <Index>job.width
        corner, lowest = number * job.width, INT64_MAX
        if job.places:
            (<Index*>job.tile_idx.data)[tiles] = <Index>number
            places = <Index*>job.places + tiles * area
        for i in range(job.height):
            entry, stop = cursors[i], ptr[i + 1]
            while entry < stop and idx[entry] - corner < job.width:
                if places:
                    places[i * job.segment_step + (idx[entry] - corner) * job.index_step] = (
                        <Index>index_at(job.perm, entry)
                    )
                entry += 1
            if entry < stop:
                lowest = min(lowest, <int64_t>idx[entry])
            cursors[i] = entry
        tiles += 1
    if not job.places:
        job.tile_ptr[strip + 1] = tiles


def untile(cnp.ndarray tile_ptr, cnp.ndarray tile_idx, Py_ssize_t height, Py_ssize_t width):
    cdef Tiling job
    job.strips, job.height, job.width = tile_ptr.shape[0] - 1, height, width
    cdef cnp.ndarray ptr = empty((job.strips * height + 1,), np.int64)
    cdef cnp.ndarray places = empty((tile_idx.shape[0] * height,), tile_idx.dtype)
    cdef cnp.ndarray idx = empty((places.shape[0] * width,), tile_idx.dtype)
    job.ptr, job.tile_ptr, job.places = <int64_t*>ptr.data, <int64_t*>tile_ptr.data, places.data
    job.idx, job.tile_idx = indices_of(idx), indices_of(tile_idx)
    job.shares, job.ptr[0] = 1 + (idx.shape[0] + ptr.shape[0]) // CHUNK, 0
    parallel_for(untile_task, &job, job.shares, workers_for(job.shares * CHUNK))
    return ptr, idx, places


cdef void untile_task(void* argument, Py_ssize_t share, int worker) noexcept nogil:
    cdef Tiling job = (<Tiling*>argument)[0]
    cdef Py_ssize_t strip
    for strip in range(
        share_start(job.tile_ptr, job.strips, share, job.shares),
        share_start(job.tile_ptr, job.strips, share + 1, job.shares),
    ):
        if job.idx.wide:
            untile_strip(&job, strip, <int64_t*>job.tile_idx.data)
        else:
            untile_strip(&job, strip, <int32_t*>job.tile_idx.data)


cdef inline void untile_strip(const Tiling* job, Py_ssize_t strip, Index* tile_idx) noexcept nogil:
    """All segments of a strip have the indices of its first."""
    cdef Py_ssize_t i, j, first = job.tile_ptr[strip], tiles = job.tile_ptr[strip + 1] - first
    cdef Py_ssize_t length = tiles * job.width, start = first * job.height * job.width
    cdef Index* idx = <Index*>job.idx.data + start
    cdef Index* places = <Index*>job.places + first * job.height
    for j in range(job.width):
        for i in range(tiles):
            idx[i * job.width + j] = <Index>(tile_idx[first + i] * job.width + j)
    for i in range(job.height):
        job.ptr[strip * job.height + i + 1] = start + (i + 1) * length
        if i:
            memcpy(idx + i * length, idx, length * sizeof(Index))
        for j in range(tiles):
            places[i * tiles + j] = <Index>((first + j) * job.height + i)


cdef struct Banding:
    const int64_t* offsets
    const int64_t* origins
    int64_t* ptr
    Indices idx, places
    Py_ssize_t count, segments, bound, chunk


def bands(offsets, origins, Py_ssize_t segments, Py_ssize_t bound, dtype):
    cdef cnp.ndarray table = np.array([offsets, origins], np.int64)
    cdef cnp.ndarray ptr = empty((segments + 1,), np.int64)
    cdef Banding job
    job.count, job.segments, job.bound = len(offsets), segments, bound
    job.offsets, job.origins = <int64_t*>table.data, <int64_t*>table.data + job.count
    job.ptr, job.chunk = <int64_t*>ptr.data, ceil_div(CHUNK, job.count + 1)
    cdef Py_ssize_t entries = entries_before(&job, segments)
    idx, places = empty((entries,), dtype), empty((entries,), dtype)
    job.idx, job.places, job.ptr[0] = indices_of(idx), indices_of(places), 0
    parallel_for(band_task, &job, ceil_div(segments, job.chunk), workers_for(2.0 * entries))
    return ptr, idx, places


cdef Py_ssize_t entries_before(const Banding* job, Py_ssize_t segment) noexcept nogil:
    cdef Py_ssize_t band, first, entries = 0
    for band in range(job.count):
        first = max(-job.offsets[band], 0)
        entries += max(min(segment - first, job.bound - max(job.offsets[band], 0)), 0)
    return entries


cdef void band_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Banding job = (<Banding*>argument)[0]
    if job.idx.wide:
        band_chunk(&job, task * job.chunk, <int64_t*>job.idx.data)
    else:
        band_chunk(&job, task * job.chunk, <int32_t*>job.idx.data)


cdef inline void band_chunk(const Banding* job, Py_ssize_t first, Index* idx) noexcept nogil:
    cdef Index* places = <Index*>job.places.data
    cdef Py_ssize_t segment, band, out = entries_before(job, first)
    cdef int64_t offset
    for segment in range(first, min(first + job.chunk, job.segments)):
        for band in range(job.count):
            offset = job.offsets[band]
            if -segment <= offset < job.bound - segment:
                idx[out] = <Index>(segment + offset)
                places[out] = <Index>(job.origins[band] + segment + offset)
                out += 1
        job.ptr[segment + 1] = out
