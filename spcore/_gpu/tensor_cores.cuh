// A thread block's matrix product on tensor cores: half-precision factors, float32 sums.
#include "operands.cuh"

template <class T> constexpr bool IS_BFLOAT16 = false;
template <> constexpr bool IS_BFLOAT16<BFloat16> = true;

using Line = Bits<16>;  // eight elements

// The corner of a factor that a tile starts at. What lies past `rows` and `cols` counts as zero.
// Rows start on a line, and a line that `cols` cuts is padded with zeros.
template <class T> struct Window {
    const T* data;
    i64 row_stride;
    int rows, cols;
};

template <int ROWS, int COLS> struct SharedTile {
    static constexpr int LINES = COLS / 8;  // in a row
    Line lines[ROWS * LINES];

    // Lines are permuted within their row, so that one column of eight rows covers all banks.
    __device__ Line* at(u32 row, u32 line) {
        u32 shift = LINES >= 8 ? row % 8 : row * LINES / 8 % LINES;
        return &lines[row * LINES + (line ^ shift)];
    }

    template <int BLOCK_THREADS, class T> __device__ void start_copy(Window<T> from) {
        constexpr int ROWS_AT_ONCE = BLOCK_THREADS / LINES;
        const int top = threadIdx.x / LINES, line = threadIdx.x % LINES;
        const int rows = line * 8 < from.cols ? from.rows - top : 0;
        const T* source = from.data + top * from.row_stride + line * 8;
        if (ROWS_AT_ONCE > ROWS && top >= ROWS) return;
#pragma unroll
        for (int row = 0; row < ROWS; row += ROWS_AT_ONCE) {
            ptx::start_copy(at(top + row, line), source, row < rows);
            source += ROWS_AT_ONCE * from.row_stride;
        }
    }
};

// An M x N sum of products of M x K and K x N tiles. With B_TRANSPOSED the latter come as N x K.
template <class T, int M, int N, int K, int WARPS_DOWN, int WARPS_ACROSS, bool B_TRANSPOSED>
struct TileProduct {
    static constexpr int BLOCK_THREADS = 32 * WARPS_DOWN * WARPS_ACROSS;
    static constexpr int WARP_ROWS = M / WARPS_DOWN, WARP_COLS = N / WARPS_ACROSS;

    struct Stage {
        SharedTile<M, K> a;
        SharedTile<B_TRANSPOSED ? N : K, B_TRANSPOSED ? K : N> b;
    };
    // A block may declare 48 KB.
    static constexpr int STAGES = 4 * sizeof(Stage) <= 48 * 1024 ? 4 : 3;

    union Shared {
        Stage stages[STAGES];
        float slabs[WARPS_DOWN * WARPS_ACROSS][16][WARP_COLS + 1];  // odd, to spread over banks
    };

    Shared& shared;
    float sums[WARP_ROWS / 16][WARP_COLS / 8][4] = {};
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    int top = warp / WARPS_ACROSS * WARP_ROWS, left = warp % WARPS_ACROSS * WARP_COLS;

    // Adds `steps` products. Each call of next(a, b) gives the windows of the following one.
    template <class Next> __device__ void add(i64 steps, Next next) {
        int filling = 0, draining = 0;
#pragma unroll 1
        for (i64 step = 1 - STAGES; step < steps; ++step) {
            if (step >= 0) {
                ptx::wait_for_copies<STAGES - 2>();
                // All copies for this step have landed, and all are done with the step before,
                // whose stage is filled next.
                __syncthreads();
            }
            if (step + STAGES - 1 < steps) {
                Window<T> a, b;
                next(a, b);
                shared.stages[filling].a.template start_copy<BLOCK_THREADS>(a);
                shared.stages[filling].b.template start_copy<BLOCK_THREADS>(b);
                filling = filling + 1 == STAGES ? 0 : filling + 1;
            }
            ptx::commit_copies();
            if (step >= 0) {
                multiply(shared.stages[draining]);
                draining = draining + 1 == STAGES ? 0 : draining + 1;
            }
        }
    }

    __device__ void multiply(Stage& stage) {
#pragma unroll
        for (int k = 0; k < K; k += 16) {
            unsigned a[WARP_ROWS / 16][4];
#pragma unroll
            for (int i = 0; i < WARP_ROWS / 16; ++i) {
                int row = top + 16 * i + lane % 16;
                ptx::load_matrices<false>(a[i], stage.a.at(row, k / 8 + lane / 16));
            }
#pragma unroll
            for (int j = 0; j < WARP_COLS / 16; ++j) {
                int col = left + 16 * j;
                unsigned b[4];
                if constexpr (B_TRANSPOSED) {
                    int row = col + lane / 16 * 8 + lane % 8;
                    ptx::load_matrices<false>(b, stage.b.at(row, k / 8 + lane / 8 % 2));
                } else {
                    ptx::load_matrices<true>(b, stage.b.at(k + lane % 16, col / 8 + lane / 16));
                }
#pragma unroll
                for (int i = 0; i < WARP_ROWS / 16; ++i) {
                    ptx::mma<IS_BFLOAT16<T>>(sums[i][2 * j], a[i], b[0], b[1]);
                    ptx::mma<IS_BFLOAT16<T>>(sums[i][2 * j + 1], a[i], b[2], b[3]);
                }
            }
        }
    }

    // Calls write(row, col, sums) all over the tile, with eight sums that run across from there, or
    // down. A lane's own lie in scattered pairs, so they pass through shared memory to form lines.
    template <class Write> __device__ void finish(bool down, Write write) {
        __syncthreads();  // The slabs overlay stages that other warps may still be reading.
        auto& slab = shared.slabs[warp];
#pragma unroll
        for (int i = 0; i < WARP_ROWS / 16; ++i) {
#pragma unroll
            for (int j = 0; j < WARP_COLS / 8; ++j) {
#pragma unroll
                for (int e = 0; e < 4; ++e) {
                    slab[lane / 4 + e / 2 * 8][8 * j + lane % 4 * 2 + e % 2] = sums[i][j][e];
                }
            }
            __syncwarp();
#pragma unroll 1
            for (int first = 8 * lane; first < 16 * WARP_COLS; first += 8 * 32) {
                const int row = down ? first % 16 : first / WARP_COLS;
                const int col = down ? first / 16 : first % WARP_COLS;
                float line[8];
#pragma unroll
                for (int e = 0; e < 8; ++e) line[e] = slab[row + e * down][col + e * !down];
                write(top + 16 * i + row, left + col, line);
            }
            __syncwarp();  // The next rows overwrite the slab.
        }
    }
};
