// Copies matrices with any strides into contiguous rows of `padded_cols`, padded with zeros.
#include "operands.cuh"

constexpr int TILE = 32, WARPS = THREADS / 32;

// A thread block moves one tile, reading along whichever axis is closer to contiguous.
template <class T>
__global__ void __launch_bounds__(THREADS)
pack(const T* source, const __grid_constant__ Strides strides, T* out, i64 rows, i64 cols,
     i64 padded_cols, bool read_down) {
    __shared__ T tile[TILE][TILE + 1];  // One more column spreads a column over all banks.
    const u32 across = (padded_cols + TILE - 1) / TILE, down = (rows + TILE - 1) / TILE;
    const u32 batch = blockIdx.x / across / down;
    const i64 top = i64(blockIdx.x / across % down) * TILE, left = i64(blockIdx.x % across) * TILE;
    const Matrix<const T> from = strides.matrix(source, batch, 0);
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
#pragma unroll
    for (int turn = 0; turn < TILE; turn += WARPS) {
        const int row = read_down ? lane : turn + warp, col = read_down ? turn + warp : lane;
        T element = {};
        if (top + row < rows && left + col < cols) element = *from.at(top + row, left + col);
        tile[row][col] = element;
    }
    __syncthreads();  // A row of the tile may have been read by all warps.
#pragma unroll
    for (int turn = 0; turn < TILE; turn += WARPS) {
        const i64 row = top + turn + warp, col = left + lane;
        if (row < rows && col < padded_cols) {
            out[(batch * rows + row) * padded_cols + col] = tile[turn + warp][lane];
        }
    }
}
