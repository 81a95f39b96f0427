// How a kernel finds its place in the grid and in its operands. operands.py fills these structs.
#include "numbers.cuh"

constexpr int THREADS = 128;  // in a block, unless the launch says otherwise
constexpr int MAX_INNER_AXES = 5;

// The number of this thread among those of its layer.
__device__ inline i64 thread_number() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// The grid repeats in layers, for batches. Layers past the last one must return at once.
__device__ inline u32 layer_number() { return blockIdx.z * gridDim.y + blockIdx.y; }

// An int32 or int64 array, or none.
struct Index {
    const int* words;
    i64 is_wide;

    __device__ i64 operator[](i64 position) const {
        return is_wide ? reinterpret_cast<const i64*>(words)[position] : words[position];
    }
    // An absent array is the identity.
    __device__ i64 or_identity(i64 position) const { return words ? (*this)[position] : position; }

    // For inner loops that are compiled twice: with int where the planner has seen that all
    // indices and strides fit it, and with i64 for anything.
    __device__ int at(int position) const { return words[position]; }
    __device__ i64 at(i64 position) const { return (*this)[position]; }
};

// base + count * stride. With int this is one instruction, and the stride's bytes must fit an int.
template <class T> __device__ const T* advance(const T* base, i64 count, i64 stride) {
    return base + count * stride;
}
template <class T> __device__ const T* advance(const T* base, int count, int stride) {
    const i64 bytes = ptx::multiply_wide(count, stride * int(sizeof(T)));
    return reinterpret_cast<const T*>(reinterpret_cast<const char*>(base) + bytes);
}

// Batch axes. A broadcast axis has stride 0. Nearly always they merge into the outer one.
struct Axes {
    i64 outer_stride, inner_count;
    struct {
        i64 size, stride;
    } inner[MAX_INNER_AXES];  // fastest first

    __device__ i64 offset(u32 number) const {
        i64 total = 0;
#pragma unroll 1
        for (int axis = 0; axis < int(inner_count); ++axis) {
            const u32 size = inner[axis].size;
            total += number % size * inner[axis].stride;
            number /= size;
        }
        return total + number * outer_stride;
    }
};

template <class T> struct Matrix {
    T* data;
    i64 row_stride, col_stride;

    __device__ T* at(i64 row, i64 col) const { return data + row * row_stride + col * col_stride; }
    __device__ Matrix transposed() const { return {data, col_stride, row_stride}; }
};

// The strides, in elements, of a batch of dense matrices or of a values array.
struct Strides {
    i64 entry, row, col;
    Axes shared, own;

    // The dense matrix that goes with a shared batch and with one of the pattern's matrices.
    template <class T> __device__ Matrix<T> matrix(T* data, u32 batch, u32 matrix) const {
        if (batch | matrix) data += shared.offset(batch) + own.offset(matrix);
        return {data, row, col};
    }
    // The block in a slot of a values array.
    template <class T> __device__ Matrix<T> block(T* data, u32 batch, i64 slot) const {
        if (batch) data += shared.offset(batch);
        return {data + slot * entry, row, col};
    }
};

// A pattern: `matrices` grids of block_rows x block_cols blocks, folded along the diagonal.
struct Grid {
    i64 matrices, block_rows, block_cols, block_height, block_width;

    __device__ u32 matrix_of(i64 folded_row) const {
        return matrices == 1 ? 0 : u32(u64(folded_row) / u64(block_rows));
    }
    // The first row and column, within their own matrix, of a block at a folded position.
    __device__ i64 top(i64 folded_row, u32 matrix) const {
        return (folded_row - matrix * block_rows) * block_height;
    }
    __device__ i64 left(i64 folded_col, u32 matrix) const {
        return (folded_col - matrix * block_cols) * block_width;
    }
};

// Writes alpha * sums + beta * addend, where there is an addend.
template <class T> struct Result {
    Matrix<T> out;
    Matrix<const T> addend;
    bool has_addend;
    Sum<T> alpha, beta;

    // Up to N elements of a row, from `col` on and short of `cols`.
    template <int N>
    __device__ void write(i64 row, i64 col, i64 cols, const Sum<T>* sums) const {
        const int count = N == 1 ? 1 : min(cols - col, i64(N));
        Sum<T> scaled[N];
#pragma unroll
        for (int i = 0; i < N; ++i) scaled[i] = scale(alpha, sums[i]);
        if (has_addend) {
            const T* from = addend.at(row, col);
#pragma unroll
            for (int i = 0; i < N; ++i, from += addend.col_stride) {
                if (i < count) scaled[i] = scaled[i] + scale(beta, widen(*from));
            }
        }
        Vector<T, N> result;
#pragma unroll
        for (int i = 0; i < N; ++i) result.elements[i] = narrow<T>(scaled[i]);
        T* to = out.at(row, col);
        if (N > 1 && count == N && out.col_stride == 1 && u64(to) % sizeof result == 0) {
            return result.store(to);
        }
#pragma unroll
        for (int i = 0; i < N; ++i, to += out.col_stride) {
            if (i < count) *to = result.elements[i];
        }
    }
};
