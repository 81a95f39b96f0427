// The two products of attention, between the 16 rows that a warp holds and a slab of 16 rows in
// shared memory. Half types use tensor cores, and float32 plain arithmetic in their layout.
#include "tensor_cores.cuh"

// 16 x COLS sums. A quad of lanes has rows quad and quad + 8, and a lane two columns in eight.
template <int COLS> struct Fragment {
    float at[COLS / 8][4] = {};

    // Calls visit(number, lower, col) for this lane's numbers. `lower` is 1 in row quad + 8.
    template <class Visit> __device__ void each(Visit visit) {
#pragma unroll
        for (int j = 0; j < COLS / 8; ++j) {
#pragma unroll
            for (int e = 0; e < 4; ++e) {
                visit(at[j][e], e / 2, 8 * j + int(threadIdx.x % 4 * 2) + e % 2);
            }
        }
    }

    __device__ void multiply(const Fragment& other) {
#pragma unroll
        for (int i = 0; i < COLS / 2; ++i) at[i / 4][i % 4] *= other.at[i / 4][i % 4];
    }

    // Writes the upper and the lower rows, each times its factor, to rows of adjacent elements.
    template <class T>
    __device__ void write(Matrix<T> to, int rows, int cols, float by_upper, float by_lower) {
        const int quad = threadIdx.x % 32 / 4;
        T* const starts[2] = {to.at(quad, 0), to.at(quad + 8, 0)};
        const int ends[2] = {quad < rows ? cols : 0, quad + 8 < rows ? cols : 0};
        each([&](float& sum, int lower, int col) {
            const T element = narrow<T>(sum * (lower ? by_lower : by_upper));
            if (col < ends[lower]) starts[lower][col] = element;
        });
    }
};

// Rows of up to D features, laid out as a Fragment. Rows in memory are aligned and padded.
template <class T, int D> struct Held {
    Vector<T, 2> pairs[D / 8][2];

    __device__ void load(Matrix<const T> from, int rows, int cols) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int row = threadIdx.x % 32 / 4 + 8 * half, col = threadIdx.x % 4 * 2;
            const T* const start = from.data + row * from.row_stride + col;
            const int end = row < rows ? cols - col : 0;
#pragma unroll
            for (int j = 0; j < D / 8; ++j) {
                pairs[j][half].bits = {};
                if (8 * j < end) pairs[j][half].load(start + 8 * j);
            }
        }
    }

    __device__ Vector<T, 2> own_pair(int half, int j) const { return pairs[j][half]; }

    // The sixteen columns from 8 * j on, as mma takes them.
    __device__ void own_square(unsigned (&words)[4], int j) const {
#pragma unroll
        for (int i = 0; i < 4; ++i) words[i] = pairs[j + i / 2][i % 2].bits.words[0];
    }

    // For this lane's two rows, the dot products with the same rows of `other`.
    __device__ void dot(const Held& other, float (&sums)[2]) const {
#pragma unroll
        for (int i = 0; i < D / 2; ++i) {
            sums[i % 2] += pairs[i / 4][i % 2][i / 2 % 2] * other.pairs[i / 4][i % 2][i / 2 % 2];
        }
        sum_over_lanes(sums, 0, 2);
    }
};

template <class T, int D> struct Slab {
    static constexpr int LINE = 16 / sizeof(T), LINES = D / LINE;
    SharedTile<16, 8 * LINES> tile;

    // By the whole thread block. What lies past `rows` and `cols` becomes zero.
    __device__ void start_copy(Matrix<const T> from, int first, int rows, int cols) {
#pragma unroll 1
        for (u32 number = threadIdx.x; number < 16 * LINES; number += blockDim.x) {
            const int row = number / LINES, line = number % LINES;
            const bool present = row < rows && line * LINE < cols;
            const i64 offset = present ? (first + row) * from.row_stride + line * LINE : 0;
            ptx::start_copy(tile.at(row, line), from.data + offset, present);
        }
    }

    // sums += held @ slab.T, where `held` is a Held or another Slab.
    template <class Rows> __device__ void add_dots(Fragment<16>& sums, Rows& held) {
        const int lane = threadIdx.x % 32;
        if constexpr (sizeof(T) == 2) {
#pragma unroll
            for (int k = 0; k < D / 8; k += 2) {
                unsigned a[4], b[4];
                held.own_square(a, k);
                ptx::load_matrices<false>(b, tile.at(lane / 16 * 8 + lane % 8, k + lane / 8 % 2));
                ptx::mma<IS_BFLOAT16<T>>(sums.at[0], a, b[0], b[1]);
                ptx::mma<IS_BFLOAT16<T>>(sums.at[1], a, b[2], b[3]);
            }
        } else {
            // A lane has a quarter of the features, so it works for each lane of its quad in turn.
#pragma unroll 1
            for (int flip = 0; flip < 4; ++flip) {
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    float parts[2] = {};
#pragma unroll
                    for (int j = 0; j < D / 8; ++j) {
                        const auto x = pair(i / 2 * 8 + (lane % 4 ^ flip) * 2 + i % 2, j);
#pragma unroll
                        for (int half = 0; half < 2; ++half) {
                            const auto own = held.own_pair(half, j);
                            parts[half] = parts[half] + own[0] * x[0] + own[1] * x[1];
                        }
                    }
                    sums.at[i / 2][i % 2] += from_partner(parts[0], flip);
                    sums.at[i / 2][i % 2 + 2] += from_partner(parts[1], flip);
                }
            }
        }
    }

    // sums += weights @ slab
    __device__ void add_weighted(Fragment<D>& sums, const Fragment<16>& weights) {
        const int lane = threadIdx.x % 32;
        if constexpr (sizeof(T) == 2) {
            unsigned a[4];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const float* two = &weights.at[i / 2][i % 2 * 2];
                a[i] = ptx::floats_to_halves<IS_BFLOAT16<T>>(two[0], two[1]);
            }
#pragma unroll
            for (int j = 0; j < D / 8; j += 2) {
                unsigned b[4];
                ptx::load_matrices<true>(b, tile.at(lane % 16, j + lane / 16));
                ptx::mma<IS_BFLOAT16<T>>(sums.at[j], a, b[0], b[1]);
                ptx::mma<IS_BFLOAT16<T>>(sums.at[j + 1], a, b[2], b[3]);
            }
        } else {
#pragma unroll 1
            for (int flip = 0; flip < 4; ++flip) {
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    const float upper = from_partner(weights.at[i / 2][i % 2], flip);
                    const float lower = from_partner(weights.at[i / 2][i % 2 + 2], flip);
#pragma unroll
                    for (int j = 0; j < D / 8; ++j) {
                        const auto x = pair(i / 2 * 8 + (lane % 4 ^ flip) * 2 + i % 2, j);
#pragma unroll
                        for (int e = 0; e < 4; ++e) {
                            sums.at[j][e] += (e < 2 ? upper : lower) * x[e % 2];
                        }
                    }
                }
            }
        }
    }

    // As those of Held.
    __device__ Vector<T, 2> own_pair(int half, int j) {
        return pair(threadIdx.x % 32 / 4 + 8 * half, j);
    }
    __device__ void own_square(unsigned (&words)[4], int j) {
        ptx::load_matrices<false>(words, tile.at(threadIdx.x % 16, j + threadIdx.x % 32 / 16));
    }

    // This lane's two of the eight columns from 8 * j on.
    __device__ Vector<T, 2> pair(int row, int j) {
        const int col = 8 * j + threadIdx.x % 4 * 2;
        Vector<T, 2> x;
        x.load(reinterpret_cast<const T*>(tile.at(row, col / LINE)) + col % LINE);
        return x;
    }
};
