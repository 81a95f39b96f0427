// Kernels that copy elements and do no arithmetic. A layer of the grid is one shared batch.
#include "operands.cuh"

// Copies each stored element from a dense array to the values, or with `to_dense` the other way.
template <class T>
__global__ void __launch_bounds__(THREADS)
copy_entries(Index rows, Index cols,
             const T* source, const __grid_constant__ Strides source_strides,
             T* out, const __grid_constant__ Strides out_strides, bool to_dense, Grid grid,
             i64 elements, i64 batches) {
    const u32 batch = layer_number();
    const u64 element = thread_number(), area = grid.block_height * grid.block_width;
    if (element >= elements || batch >= batches) return;
    const i64 entry = element / area;
    const i64 r = element % area / grid.block_width, c = element % grid.block_width;
    const i64 folded_row = rows[entry], folded_col = cols[entry];
    const u32 matrix = grid.matrix_of(folded_row);
    const i64 row = grid.top(folded_row, matrix) + r, col = grid.left(folded_col, matrix) + c;
    if (to_dense) {
        *out_strides.matrix(out, batch, matrix).at(row, col) =
            *source_strides.block(source, batch, entry).at(r, c);
    } else {
        *out_strides.block(out, batch, entry).at(r, c) =
            *source_strides.matrix(source, batch, matrix).at(row, col);
    }
}

constexpr int TAKEN_BY_THREAD = 4;

// out[batch, i, :] = source[batch, index[i], :], or 0 where the index is -1. Sizes and strides
// count in T, which may span several elements. `out` is contiguous.
template <class T>
__global__ void __launch_bounds__(THREADS)
take(Index index, const void* source, void* out, i64 batch_stride, i64 item_stride,
     i64 inner_stride, i64 items, i64 width, i64 batches) {
    const i64 batch = layer_number(), total = items * width;
    if (batch >= batches) return;
    const i64 first = i64(blockIdx.x) * THREADS * TAKEN_BY_THREAD + threadIdx.x;
    i64 from[TAKEN_BY_THREAD], inner[TAKEN_BY_THREAD];
#pragma unroll
    for (int i = 0; i < TAKEN_BY_THREAD; ++i) {
        inner[i] = min(first + i * THREADS, total - 1);
        from[i] = width == 1 ? inner[i] : u64(inner[i]) / u64(width);
        inner[i] -= from[i] * width;
    }
    // Branching once, outside the loads, lets all of them be in flight together.
    if (index.is_wide) {
#pragma unroll
        for (int i = 0; i < TAKEN_BY_THREAD; ++i) from[i] = index[from[i]];
    } else {
#pragma unroll
        for (int i = 0; i < TAKEN_BY_THREAD; ++i) from[i] = index.words[from[i]];
    }
    const T* batch_source = static_cast<const T*>(source) + batch * batch_stride;
    T taken[TAKEN_BY_THREAD] = {};
#pragma unroll
    for (int i = 0; i < TAKEN_BY_THREAD; ++i) {
        if (from[i] >= 0) taken[i] = batch_source[from[i] * item_stride + inner[i] * inner_stride];
    }
#pragma unroll
    for (int i = 0; i < TAKEN_BY_THREAD; ++i) {
        const i64 place = first + i * THREADS;
        if (place < total) static_cast<T*>(out)[batch * total + place] = taken[i];
    }
}
