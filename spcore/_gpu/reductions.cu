// Work along the rows of a view. A team of lanes owns each row: a part of a warp for short rows,
// and a whole block for the long ones. A layer of the grid is one shared batch.
#include "operands.cuh"

constexpr int LONG_ROW_THREADS = 512;
enum { SUM, LARGEST, SMALLEST };

// NaN wins, as in NumPy.
template <class S> __device__ S combine(int how, S a, S b) {
    if (how == SUM) return a + b;
    return (how == LARGEST ? b > a : b < a) || b != b ? b : a;
}

struct Teams {
    i64 bits;           // a team has 2**bits lanes
    i64 rows;           // of blocks
    i64 longest_short;  // longer rows belong to the other launch
    i64 height, width;  // of a block
};

// One lane's share of one row of elements.
struct Line {
    i64 row, within, begin, length;  // `length` counts elements; it is 0 if the row is not ours
    int lane, lanes;
    bool is_ours;

    // `listed` names the long rows, or is absent in the launch for short ones.
    __device__ Line(const Teams& teams, const i64* ptr, Index listed) {
        lanes = 1 << teams.bits, lane = threadIdx.x & (lanes - 1);
        const i64 number = thread_number() >> teams.bits;
        is_ours = number < teams.rows * teams.height;
        row = is_ours ? listed.or_identity(number / teams.height) : 0;
        within = number % teams.height, begin = ptr[row];
        length = ptr[row + 1] - begin;
        is_ours = is_ours && (listed.words || length <= teams.longest_short);
        length = is_ours ? length * teams.width : 0;
    }

    template <class T>
    __device__ T* at(i64 i, T* values, const Strides& strides, Index perm, i64 width) const {
        const i64 entry = width == 1 ? i : u64(i) / u64(width);
        const i64 slot = perm.or_identity(begin + entry);
        return values + slot * strides.entry + within * strides.row + (i - entry * width) * strides.col;
    }

    // Gives every lane its team's total. All threads of the block must call it.
    template <class S> __device__ S total(int how, S part) const {
        __shared__ S of_warp[LONG_ROW_THREADS / 32];
        for (int flip = 1; flip < min(lanes, 32); flip *= 2) {
            part = combine(how, part, from_partner(part, flip));
        }
        if (lanes <= 32) return part;
        __syncthreads();  // the last total has been read
        if (lane % 32 == 0) of_warp[lane / 32] = part;
        __syncthreads();  // this one has been written
        part = of_warp[0];
        for (int warp = 1; warp < lanes / 32; ++warp) part = combine(how, part, of_warp[warp]);
        return part;
    }
};

// `start` is the neutral number. A row of fewer than `full` elements also has absent ones.
template <class T>
__global__ void __launch_bounds__(LONG_ROW_THREADS, 1)
reduce_rows(Teams teams, const i64* ptr, Index listed, Index perm,
            const T* values, const __grid_constant__ Strides value_strides,
            T* out, const __grid_constant__ Strides out_strides, Grid grid,
            i64 how, T start, i64 full, i64 batches) {
    const u32 batch = layer_number();
    if (batch >= batches) return;
    const Line line(teams, ptr, listed);
    values = value_strides.block(values, batch, 0).data;
    T total = start;
    for (i64 i = line.lane; i < line.length; i += line.lanes) {
        total = combine(how, total, *line.at(i, values, value_strides, perm, teams.width));
    }
    total = line.total(how, total);
    if (!line.is_ours || line.lane) return;
    const u32 matrix = grid.matrix_of(line.row);
    *out_strides.matrix(out, batch, matrix).at(grid.top(line.row, matrix) + line.within, 0) =
        line.length < full ? combine(how, total, T(0)) : total;
}

__device__ inline float exponential(float x) { return expf(x); }
__device__ inline double exponential(double x) { return exp(x); }
__device__ inline float logarithm(float x) { return logf(x); }
__device__ inline double logarithm(double x) { return log(x); }

template <class T>
__global__ void __launch_bounds__(LONG_ROW_THREADS, 1)
softmax(Teams teams, const i64* ptr, Index listed, Index perm,
        const T* values, const __grid_constant__ Strides value_strides,
        T* out, const __grid_constant__ Strides out_strides, bool takes_logarithm, i64 batches) {
    using S = Sum<T>;
    const u32 batch = layer_number();
    if (batch >= batches) return;
    const Line line(teams, ptr, listed);
    values = value_strides.block(values, batch, 0).data;
    out = out_strides.block(out, batch, 0).data;
    const auto read = [&](i64 i) { return widen(*line.at(i, values, value_strides, perm, teams.width)); };

    const S masked = __uint_as_float(0xff800000);  // minus infinity
    S shift = masked, total = 0;
    for (i64 i = line.lane; i < line.length; i += line.lanes) shift = combine(LARGEST, shift, read(i));
    shift = line.total(LARGEST, shift);
    if (shift == masked) shift = 0;
    for (i64 i = line.lane; i < line.length; i += line.lanes) total += exponential(read(i) - shift);
    total = line.total(SUM, total);
    if (total == 0) total = 1;
    total = takes_logarithm ? logarithm(total) : 1 / total;
    for (i64 i = line.lane; i < line.length; i += line.lanes) {
        const S x = read(i) - shift;
        *line.at(i, out, out_strides, perm, teams.width) =
            narrow<T>(takes_logarithm ? x - total : exponential(x) * total);
    }
}

// A thread for each element of the result, so that neighbours read neighbouring columns of x.
// It writes the extreme product to `out` or, if there are `places`, where that comes from.
template <class T>
__global__ void __launch_bounds__(THREADS)
extreme_products(const i64* ptr, Index idx, Index perm,
                 const T* values, const __grid_constant__ Strides value_strides,
                 const T* x, const __grid_constant__ Strides x_strides,
                 void* out, const __grid_constant__ Strides out_strides, Grid grid,
                 i64 cols, bool largest, bool places, i64 batches) {
    const u32 batch = layer_number();
    const i64 height = grid.block_height, width = grid.block_width;
    const i64 line = u64(thread_number()) / u64(cols), col = thread_number() - line * cols;
    if (batch >= batches || line >= grid.matrices * grid.block_rows * height) return;
    const i64 row = u64(line) / u64(height), within = line - row * height;
    const u32 matrix = grid.matrix_of(row);
    const Matrix<const T> dense = x_strides.matrix(x, batch, matrix);
    values = value_strides.block(values, batch, 0).at(within, 0);
    T best = 0;
    i64 best_place = -1, best_column = -1;
#pragma unroll 1
    for (i64 entry = ptr[row]; entry < ptr[row + 1]; ++entry) {
        const i64 slot = perm.or_identity(entry), left = grid.left(idx[entry], matrix);
#pragma unroll 1
        for (i64 j = 0; j < width; ++j) {
            const T value = values[slot * value_strides.entry + j * value_strides.col];
            const T product = value * *dense.at(left + j, col);
            if (best_place < 0 || (largest ? product > best : product < best) || product != product) {
                best = product, best_column = left + j;
                best_place = (slot * height + within) * width + j;
            }
        }
    }
    const i64 top = grid.top(row, matrix) + within;
    if (places) {
        const Matrix<i64> result = out_strides.matrix(static_cast<i64*>(out), batch, matrix);
        *result.at(top, col) = best_place, *result.at(top, cols + col) = best_column;
    } else {
        *out_strides.matrix(static_cast<T*>(out), batch, matrix).at(top, col) = best;
    }
}
