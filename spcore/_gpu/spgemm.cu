// Sparse times sparse on known patterns. A thread owns one element of the result: it walks the
// shorter of a row of the left factor and a column of the right one, and searches the other.
#include "operands.cuh"

// The first place in [low, high) whose index is not below `wanted`.
__device__ inline i64 first_not_below(Index idx, i64 low, i64 high, i64 wanted) {
    while (low < high) {
        const i64 middle = (low + high) / 2;
        if (idx[middle] < wanted) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

template <class T>
__global__ void __launch_bounds__(THREADS, 8)
spgemm(Index rows, Index cols,
       const i64* left_ptr, Index left_idx, Index left_perm,
       const i64* right_ptr, Index right_idx, Index right_perm,
       const T* left, const __grid_constant__ Strides left_strides,
       const T* right, const __grid_constant__ Strides right_strides,
       T* out, const __grid_constant__ Strides out_strides,
       i64 height, i64 depth, i64 width, i64 elements, i64 batches) {
    const u32 batch = layer_number();
    const u64 element = thread_number(), area = height * width;
    if (element >= elements || batch >= batches) return;
    const i64 entry = element / area, r = element % area / width, c = element % width;
    i64 i = left_ptr[rows[entry]], j = right_ptr[cols[entry]];
    const i64 left_stop = left_ptr[rows[entry] + 1], right_stop = right_ptr[cols[entry] + 1];
    const bool walks_left = left_stop - i < right_stop - j;

    Sum<T> sum = {};
    while (i < left_stop && j < right_stop) {
        if (walks_left) {
            j = first_not_below(right_idx, j, right_stop, left_idx[i]);
        } else {
            i = first_not_below(left_idx, i, left_stop, right_idx[j]);
        }
        if (i < left_stop && j < right_stop && left_idx[i] == right_idx[j]) {
            const Matrix<const T> a = left_strides.block(left, batch, left_perm.or_identity(i));
            const Matrix<const T> b = right_strides.block(right, batch, right_perm.or_identity(j));
            for (i64 k = 0; k < depth; ++k) {
                sum = add_product(sum, widen(*a.at(r, k)), widen(*b.at(k, c)));
            }
        }
        i += walks_left;
        j += !walks_left;
    }
    *out_strides.block(out, batch, entry).at(r, c) = narrow<T>(sum);
}
