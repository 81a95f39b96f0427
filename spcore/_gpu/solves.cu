// Substitution, and the vector work of conjugate gradients.
#include "operands.cuh"

template <class Real> __device__ Real minus(Real a, Real b) { return a - b; }
template <class Real> __device__ Complex<Real> minus(Complex<Real> a, Complex<Real> b) {
    return {a.re - b.re, a.im - b.im};
}

template <class Real> __device__ Real magnitude(Real a) { return a < 0 ? -a : a; }
template <class Real> __device__ Real magnitude(Complex<Real> z) {
    return magnitude(z.re) + magnitude(z.im);
}

template <class Real> __device__ Real over(Real a, Real b) { return a / b; }
template <class Real> __device__ Complex<Real> over(Complex<Real> a, Complex<Real> b) {
    // Scaling keeps the squares in range.
    const Real size = magnitude(b);
    const Complex<Real> unit = {b.re / size, -b.im / size}, top = a * unit;
    const Real bottom = b.re * unit.re - b.im * unit.im;
    return {top.re / bottom, top.im / bottom};
}

// A warp solves one row once the rows that it reads are marked in `solved`. Blocks draw their rows
// from `ticket` as they start, so a warp only ever waits for one that is already running.
// The low `col_bits` of a lane pick its column, and the others its share of the entries.
template <class T>
__global__ void __launch_bounds__(THREADS)
substitute(const i64* ptr, Index idx, Index perm,
           const T* values, const __grid_constant__ Strides values_strides,
           const T* b, const __grid_constant__ Strides b_strides,
           T* x, const __grid_constant__ Strides x_strides,
           volatile int* solved, u64* ticket, u64* zero_pivot, Grid grid,
           bool lower, bool unit_diagonal, i64 cols, i64 col_bits, i64 batches) {
    __shared__ u64 turn;
    if (threadIdx.x == 0) turn = atomicAdd(ticket, u64(1));
    __syncthreads();
    const u64 warp = turn * (THREADS / 32) + threadIdx.x / 32, systems = batches * grid.matrices;
    if (warp >= systems * grid.block_rows) return;
    // Neighbouring warps take different systems, which do not wait for each other.
    const u32 batch = warp % systems / grid.matrices, matrix = warp % grid.matrices;
    const i64 row = lower ? warp / systems : grid.block_rows - 1 - warp / systems;
    const i64 first = matrix * grid.block_rows, lane = threadIdx.x % 32;
    const i64 start = ptr[first + row] + (!unit_diagonal && !lower);
    const i64 stop = ptr[first + row + 1] - (!unit_diagonal && lower);
    solved += batch * grid.matrices * grid.block_rows;

    T pivot = {};
    if (!unit_diagonal) {
        pivot = *values_strides.block(values, batch, perm.or_identity(lower ? stop : start - 1)).data;
        if (magnitude(pivot) == 0 && lane == 0) atomicMax(zero_pivot, u64(row + 1));
    }
    for (i64 entry = start + lane; entry < stop; entry += 32) {
        while (!solved[idx[entry]]) __nanosleep(20);
    }
    __threadfence();  // the marks were read before the unknowns will be
    __syncwarp();     // and each lane relies on the marks that the others read

    const Matrix<T> unknowns = x_strides.matrix(x, batch, matrix);
    for (i64 base = 0; base < cols; base += 1 << col_bits) {
        const i64 col = base + lane % (1 << col_bits);
        T sum[1] = {};
        for (i64 entry = start + (lane >> col_bits); entry < stop && col < cols;
             entry += 32 >> col_bits) {
            const T value = *values_strides.block(values, batch, perm.or_identity(entry)).data;
            sum[0] = add_product(sum[0], value, *unknowns.at(idx[entry] - first, col));
        }
        sum_over_lanes(sum, col_bits, 5);
        if (col < cols && lane >> col_bits == 0) {
            const T rest = minus(*b_strides.matrix(b, batch, matrix).at(row, col), sum[0]);
            *unknowns.at(row, col) = unit_diagonal ? rest : over(rest, pivot);
        }
    }
    __threadfence();  // every lane's unknowns are visible before the mark is
    __syncwarp();
    if (lane == 0) solved[first + row] = 1;
}

enum Pass { DOTS, DESCEND, TURN };

// One pass of spcore._solvers.cg over contiguous (matrices, rows, width) arrays. A thread keeps to
// one column and to every `shares`-th row, and writes its own sum.
template <class T>
__global__ void __launch_bounds__(THREADS)
sweep(i64 pass, T* first, T* second, const T* third, const double* steps, double* sums,
      i64 rows, i64 width, i64 shares, i64 matrices) {
    const i64 matrix = layer_number(), thread = thread_number(), threads = shares * width;
    if (thread >= threads || matrix >= matrices) return;
    const i64 column = matrix * width + thread % width, stop = (matrix + 1) * rows * width;
    const T alpha = pass == DOTS ? 0 : steps[column];
    const T beta = pass == TURN ? steps[matrices * width + column] : 0;
    double sum = 0;
    for (i64 i = matrix * rows * width + thread; i < stop; i += threads) {
        if (pass == DOTS) {
            sum += first[i] * second[i];
        } else if (pass == DESCEND) {
            const T residual = first[i] - alpha * second[i];
            first[i] = residual;
            sum += residual * residual;
        } else {
            const T direction = second[i];
            first[i] += alpha * direction;
            second[i] = third[i] + beta * direction;
        }
    }
    if (pass != TURN) sums[matrix * threads + thread] = sum;
}
