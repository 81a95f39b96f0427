// out = alpha * (u @ w) + beta * addend at the entries of a pattern, given by their coordinates.
//
// Work is shared out by entries, so the length of rows does not matter. `wt` is w transposed: both
// factors are read along their rows. A layer of the grid is one shared batch.
#include "tensor_cores.cuh"

struct SddmmSizes {
    i64 entries, depth, batches;
    i64 tiles_down, tiles_across;  // in a block
    i64 team_bits;
};

template <class T> struct Sddmm {
    Index rows, cols;
    const T *u, *wt, *addend;
    T* out;
    const Strides &u_strides, &wt_strides, &addend_strides, &out_strides;
    Sum<T> alpha, beta;
    const Grid& grid;
    const SddmmSizes& sizes;
    u32 batch;

    struct Factors {
        const T *u, *wt;
    };

    // The first row of each factor that the block at a folded position needs.
    __device__ Factors factors_for(i64 row, i64 col) const {
        return factors_for(grid.matrix_of(row), row, col);
    }
    __device__ Factors factors_for(u32 matrix, i64 row, i64 col) const {
        return {u_strides.matrix(u, batch, matrix).at(grid.top(row, matrix), 0),
                wt_strides.matrix(wt, batch, matrix).at(grid.left(col, matrix), 0)};
    }

    __device__ Result<T> result_for(i64 entry) const {
        return {out_strides.block(out, batch, entry), addend_strides.block(addend, batch, entry),
                addend != nullptr, alpha, beta};
    }

    struct Tile {
        i64 entry;
        int top, left;
    };

    template <int SIZE> __device__ Tile tile(u64 number) const {
        const u32 across = sizes.tiles_across, tiles = sizes.tiles_down * across;
        const u32 within = number % tiles;
        return {i64(number / tiles), int(within / across * SIZE), int(within % across * SIZE)};
    }
};

// A team of 2^team_bits lanes shares out the depth, V elements at a time, of four rows of each
// factor. They make four scalar entries, or with BLOCKS a 4x4 tile of one block.
// With V > 1, rows of the factors are aligned and padded with zeros to whole vectors.
template <int V, bool BLOCKS, class Int> struct Teams {
    static constexpr int BLOCK_THREADS = THREADS, SUMS = BLOCKS ? 16 : 4;
    // Naming a register budget keeps the compiler from serialising loads to save registers.
    static constexpr int RESIDENT_BLOCKS = BLOCKS ? 3 : sizeof(Int) == 8 ? 4 : 6;

    template <class T> static __device__ void run(const Sddmm<T>& job) {
        if constexpr (BLOCKS) run_tile(job);
        else run_scalars(job);
    }

    template <class T> static __device__ void run_scalars(const Sddmm<T>& job) {
        // Neighbouring teams take neighbouring entries, so that their reads and writes coalesce.
        const int team_bits = job.sizes.team_bits, teams = 32 >> team_bits;
        const Int first = (thread_number() >> 5) * 4 * teams + (threadIdx.x % 32 >> team_bits);
        const Int entries = job.sizes.entries;
        Int rows[4], cols[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const Int entry = min(first + i * teams, entries - 1);
            rows[i] = job.rows.at(entry), cols[i] = job.cols.at(entry);
        }
        typename Sddmm<T>::Factors factors[4];
        // The four nearly always lie in one matrix, so one turn of this loop serves them all.
#pragma unroll 1
        for (int done = 0; done < 4;) {
            Int row = rows[0];  // Indexing by `done` would move the array out of registers.
#pragma unroll
            for (int i = 1; i < 4; ++i) row = i == done ? rows[i] : row;
            const u32 matrix = job.grid.matrix_of(row);
            const auto origin = job.factors_for(matrix, 0, 0);
            const Int first_pending = done, end_row = (matrix + i64(1)) * job.grid.block_rows;
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                if (i < first_pending || rows[i] >= end_row) continue;
                factors[i] = {advance(origin.u, rows[i], Int(job.u_strides.row)),
                              advance(origin.wt, cols[i], Int(job.wt_strides.row))};
                ++done;
            }
        }
        Sum<T> sums[SUMS] = {};
        accumulate(job, factors, sums);
        Result<T> result = job.result_for(0);
        result.out.row_stride = job.out_strides.entry;
        result.addend.row_stride = job.addend_strides.entry;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const Int entry = first + i * teams;
            if (writes(job, i) && entry < entries) result.template write<1>(entry, 0, 1, sums + i);
        }
    }

    template <class T> static __device__ void run_tile(const Sddmm<T>& job) {
        const auto tile = job.template tile<4>(thread_number() >> job.sizes.team_bits);
        const Int entry = min(tile.entry, job.sizes.entries - 1);
        const int height = job.grid.block_height, width = job.grid.block_width;
        const auto origin = job.factors_for(job.rows.at(entry), job.cols.at(entry));
        typename Sddmm<T>::Factors factors[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            factors[i] = {origin.u + min(tile.top + i, height - 1) * job.u_strides.row,
                          origin.wt + min(tile.left + i, width - 1) * job.wt_strides.row};
        }
        Sum<T> sums[SUMS] = {};
        accumulate(job, factors, sums);
        if (tile.entry >= job.sizes.entries) return;
        const Result<T> result = job.result_for(entry);
        constexpr int RUN = sizeof(T) <= 4 ? 4 : 16 / sizeof(T);  // elements in one store
#pragma unroll
        for (int e = 0; e < 16; e += RUN) {
            if (writes(job, e / RUN) && tile.top + e / 4 < height && tile.left + e % 4 < width) {
                result.template write<RUN>(tile.top + e / 4, tile.left + e % 4, width, sums + e);
            }
        }
    }

    // Every lane of a team ends with all its sums, and they take turns to write.
    template <class T> static __device__ bool writes(const Sddmm<T>& job, int turn) {
        return ((threadIdx.x ^ turn) & (1 << job.sizes.team_bits) - 1) == 0;
    }

    template <class T, class Factors>
    static __device__ void accumulate(const Sddmm<T>& job, const Factors (&factors)[4],
                                      Sum<T> (&sums)[SUMS]) {
        const int team_bits = job.sizes.team_bits, lane = threadIdx.x & (1 << team_bits) - 1;
        const Int u_step = job.u_strides.col, wt_step = job.wt_strides.col;
#pragma unroll 1
        for (Int k = lane * V; k < Int(job.sizes.depth); k += V << team_bits) {
            Vector<T, V> u[4], wt[4];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                u[i].load(V > 1 ? factors[i].u + k : advance(factors[i].u, k, u_step));
                wt[i].load(V > 1 ? factors[i].wt + k : advance(factors[i].wt, k, wt_step));
            }
#pragma unroll
            for (int v = 0; v < V; ++v) {
#pragma unroll
                for (int e = 0; e < SUMS; ++e) {
                    sums[e] = add_product(sums[e], u[BLOCKS ? e / 4 : e][v], wt[e % 4][v]);
                }
            }
        }
        sum_over_lanes(sums, 0, team_bits);
    }
};

// A thread block takes a square tile of one block. Rows of the factors are aligned and padded
// with zeros to whole lines.
template <int SIZE> struct TensorCores {
    static constexpr int WARPS = SIZE >= 64 ? 2 : 1;  // down, and across
    static constexpr int BLOCK_THREADS = 32 * WARPS * WARPS, K = 32;
    static constexpr int RESIDENT_BLOCKS = SIZE == 128 ? 2 : SIZE == 64 ? 4 : 16;

    template <class T> static __device__ void run(const Sddmm<T>& job) {
        using Product = TileProduct<T, SIZE, SIZE, K, WARPS, WARPS, true>;
        __shared__ typename Product::Shared shared;
        const auto tile = job.template tile<SIZE>(blockIdx.x);
        const int height = job.grid.block_height, width = job.grid.block_width;
        const i64 u_stride = job.u_strides.row, wt_stride = job.wt_strides.row;
        const auto origin = job.factors_for(job.rows[tile.entry], job.cols[tile.entry]);

        Product product{shared};
        i64 k = 0;
        product.add((job.sizes.depth + K - 1) / K, [&](Window<T>& a, Window<T>& b) {
            const int rest = min(job.sizes.depth - k, i64(K));
            a = {origin.u + tile.top * u_stride + k, u_stride, height - tile.top, rest};
            b = {origin.wt + tile.left * wt_stride + k, wt_stride, width - tile.left, rest};
            k += K;
        });
        const Result<T> result = job.result_for(tile.entry);
        product.finish(false, [&](int row, int col, const float* sums) {
            row += tile.top, col += tile.left;
            if (row < height && col < width) result.template write<8>(row, col, width, sums);
        });
    }
};

template <class T, class Strategy>
__global__ void __launch_bounds__(Strategy::BLOCK_THREADS, Strategy::RESIDENT_BLOCKS)
sddmm(Index rows, Index cols,
      const T* u, const __grid_constant__ Strides u_strides,
      const T* wt, const __grid_constant__ Strides wt_strides,
      const T* addend, const __grid_constant__ Strides addend_strides,
      T* out, const __grid_constant__ Strides out_strides,
      Sum<T> alpha, Sum<T> beta, Grid grid, SddmmSizes sizes) {
    if (layer_number() >= sizes.batches) return;
    Strategy::run(Sddmm<T>{rows, cols, u, wt, addend, out, u_strides, wt_strides, addend_strides,
                           out_strides, alpha, beta, grid, sizes, layer_number()});
}
