// Attention under a mask of blocks. A thread block owns some rows of one row of blocks, 16 to a
// warp, and the rows that they meet stream past it in slabs of 16. The passes differ in roles:
//
//   pass      owns            streams     writes
//   FORWARD   q               k, v        the result
//   TO_Q      q, grad         k, v        the gradient of q, and a Summary for each query
//   TO_KV     k, v            q, grad     the gradients of k, v and the mask
//
// The first two run an online softmax. The last gets the transposed pattern and mask.
#include "attention_warp.cuh"

enum Pass { FORWARD, TO_Q, TO_KV };

// Scores are kept in powers of two. A peak starts finite, so that hidden scores give 0 and not NaN.
constexpr float LOG2_E = 1.4426950408889634f, LOWEST = -3.4028234e38f;
__device__ inline float hidden() { return __uint_as_float(0xff800000u); }

// A query's softmax, and the mean of its weights' gradients under the weights.
struct alignas(16) Summary {
    float peak, inverse_total, mean, unused;
};

struct Sizes {
    i64 features, value_features, batches, tiles, mask_is_bool, causal;
};

// Where a warp's own rows start.
struct Corner {
    u32 batch, matrix;
    int top;

    template <class T> __device__ Matrix<T> of(T* data, const Strides& strides) const {
        return strides.matrix(data + top * strides.row, batch, matrix);
    }
};

// Where a slab starts, how many rows it has (0 if it is skipped), and whether all scores stand.
struct Place {
    int first, rows, plain;

    __device__ Place of_lane(int lane) const {
        const int both = __shfl_sync(WHOLE_WARP, rows * 2 + plain, lane);
        return {__shfl_sync(WHOLE_WARP, first, lane), both / 2, both % 2};
    }
};

// Whether each block of a bool mask is true throughout. A warp takes a block.
__global__ void find_whole_blocks(const u8* mask, const __grid_constant__ Strides strides,
                                  bool* whole, i64 blocks, i64 batches, i64 height, i64 width) {
    const i64 slot = thread_number() / 32, batch = layer_number(), area = height * width;
    if (slot >= blocks || batch >= batches) return;
    const Matrix<const u8> block = strides.block(mask, batch, slot);
    bool all = true;
    const bool is_one_run = (strides.col == 1 && strides.row == width) ||
                            (strides.row == 1 && strides.col == height);
    if (is_one_run && (u64(block.data) | area) % 16 == 0) {
        for (i64 i = threadIdx.x % 32; i < area / 16; i += 32) {
            const Line line = reinterpret_cast<const Line*>(block.data)[i];
            all &= (line.words[0] & line.words[1] & line.words[2] & line.words[3]) == 0x01010101u;
        }
    } else {
        for (i64 row = 0; row < height; ++row) {
            for (i64 col = threadIdx.x % 32; col < width; col += 32) all &= *block.at(row, col);
        }
    }
    all = __all_sync(WHOLE_WARP, all);
    if (threadIdx.x % 32 == 0) whole[batch * blocks + slot] = all;
}

template <class T, int D, Pass PASS>
__global__ void __launch_bounds__(THREADS) attend(
    const i64* ptr, Index idx, Index perm,
    const T* own, const __grid_constant__ Strides own_strides,
    const T* own_values, const __grid_constant__ Strides own_values_strides,
    const T* other, const __grid_constant__ Strides other_strides,
    const T* other_values, const __grid_constant__ Strides other_values_strides,
    const T* result, const __grid_constant__ Strides result_strides,
    T* out, const __grid_constant__ Strides out_strides,
    T* out_values, const __grid_constant__ Strides out_values_strides,
    const void* mask, const __grid_constant__ Strides mask_strides,
    T* to_mask, const __grid_constant__ Strides to_mask_strides,
    const bool* whole, const __grid_constant__ Strides whole_strides,
    float* all_summaries, Grid grid, Sizes sizes, float factor) {
    constexpr int SLABS = 512 / (D * sizeof(T));  // in a step
    __shared__ Slab<T, D> others[2][SLABS], values[2][SLABS];
    __shared__ Slab<T, D> parked[THREADS / 32];  // TO_KV has no registers left for its rows of v.

    const u32 batch = layer_number();
    if (batch >= sizes.batches) return;
    const u32 block_row = blockIdx.x / u32(sizes.tiles), matrix = grid.matrix_of(block_row);
    const int tile_rows = blockDim.x / 2, tile_inset = blockIdx.x % u32(sizes.tiles) * tile_rows;
    const int tile_top = grid.top(block_row, matrix) + tile_inset;
    const int tile_bottom = tile_top + tile_rows;
    const int warp_inset = threadIdx.x / 32 * 16, quad = threadIdx.x % 32 / 4;
    const int top = tile_top + warp_inset, rows = grid.block_height - tile_inset - warp_inset;
    const int features = sizes.features, value_features = sizes.value_features;
    const Corner corner{batch, matrix, top};

    const i64 first_entry = ptr[block_row];
    const u32 per_block = (grid.block_width + 15) / 16;
    const u32 slabs = (ptr[block_row + 1] - first_entry) * per_block;
    const bool* const whole_blocks = whole_strides.block(whole, batch, 0).data;
    const auto look_up = [&](u32 step) -> Place {
        const u32 slab = step + threadIdx.x % SLABS;
        if (slab >= slabs) return {};
        const i64 entry = first_entry + slab / per_block;
        const int inset = slab % per_block * 16, first = grid.left(idx[entry], matrix) + inset;
        const int count = min(int(grid.block_width) - inset, 16);
        bool plain = count == 16 && sizes.mask_is_bool;
        plain = plain && whole_blocks[perm.or_identity(entry) * whole_strides.entry];
        if (sizes.causal) {
            // How far the keys lie ahead of the queries, at least and at most.
            const int least = (PASS == TO_KV ? tile_top - first - 16 : first - tile_bottom) + 1;
            if (least > 0) return {};
            plain = plain && least + tile_rows + 14 <= 0;
        }
        return {first, count, plain};
    };
    // The offset among a batch's values at which this quad's upper row meets a slab.
    const auto meeting = [&](const Strides& by, u32 slab) {
        const i64 slot = perm.or_identity(first_entry + slab / per_block);
        const int row = tile_inset + warp_inset + quad, col = slab % per_block * 16;
        return slot * by.entry + row * by.row + col * by.col;
    };
    const i64 mask_offset = mask_strides.shared.offset(batch);
    const auto finish_scores = [&](Fragment<16>& scores, u32 slab, Place place) {
        scores.each([&](float& score, int, int) { score *= factor * LOG2_E; });
        if (place.plain) return;
        const i64 start = mask_offset + meeting(mask_strides, slab);
        const int ahead = place.first - top - quad;
        const auto is_seen = [&](int lower, int col) {
            const int future = PASS == TO_KV ? 8 * lower - ahead - col : ahead + col - 8 * lower;
            return (col < place.rows) & (quad + 8 * lower < rows) & (!sizes.causal | (future <= 0));
        };
        const i64 down = mask_strides.row, across = mask_strides.col;
        if (sizes.mask_is_bool) {
            const Matrix<const bool> flags{static_cast<const bool*>(mask) + start, down, across};
            scores.each([&](float& score, int lower, int col) {
                if (!is_seen(lower, col) || !*flags.at(8 * lower, col)) score = hidden();
            });
        } else {
            const Matrix<const T> biases{static_cast<const T*>(mask) + start, down, across};
            scores.each([&](float& score, int lower, int col) {
                const bool seen = is_seen(lower, col);
                const float bias = seen ? widen(*biases.at(8 * lower, col)) : 0;
                // The lowest finite bias must stay finite.
                const float added = bias > hidden() ? fmaxf(bias * LOG2_E, LOWEST) : bias;
                score = seen ? score + added : hidden();
            });
        }
    };

    const Matrix<const T> other_rows = other_strides.matrix(other, batch, matrix);
    const Matrix<const T> value_rows = other_values_strides.matrix(other_values, batch, matrix);
    const auto start_copies = [&](int stage, Place places) {
#pragma unroll 1
        for (int i = 0; i < SLABS; ++i) {
            const Place place = places.of_lane(i);
            if (place.rows == 0) continue;
            others[stage][i].start_copy(other_rows, place.first, place.rows, features);
            values[stage][i].start_copy(value_rows, place.first, place.rows, value_features);
        }
        ptx::commit_copies();
    };
    if (PASS == TO_KV && slabs > 0) {
#pragma unroll 1
        for (int first = 0; first < tile_rows; first += 16) {
            const Matrix<const T> from = own_values_strides.matrix(own_values, batch, matrix);
            const int count = rows + warp_inset - first;
            parked[first / 16].start_copy(from, tile_top + first, count, value_features);
        }
    }
    Place now = look_up(0), next = look_up(SLABS);
    start_copies(0, now);

    Held<T, D> held, held_values;
    held.load(corner.of(own, own_strides), rows, features);
    float peak[2] = {LOWEST, LOWEST}, total[2] = {}, mean[2] = {};
    if constexpr (PASS == TO_Q) {
        Held<T, D> results;
        held_values.load(corner.of(own_values, own_values_strides), rows, value_features);
        results.load(corner.of(result, result_strides), rows, value_features);
        held_values.dot(results, mean);
    }
    Summary* summaries = reinterpret_cast<Summary*>(all_summaries);
    if constexpr (PASS != FORWARD) {
        const i64 queries = PASS == TO_KV ? grid.block_cols * grid.block_width
                                          : grid.block_rows * grid.block_height;
        summaries += (batch * grid.matrices + matrix) * queries;
    }

    Fragment<D> sums, value_sums;
#pragma unroll 1
    for (u32 step = 0; step < slabs; step += SLABS) {
        const int stage = step / SLABS % 2;
        ptx::wait_for_copies<0>();
        __syncthreads();  // This step's slabs have landed, and all are done with the other stage.
        start_copies(1 - stage, next);
        const Place places = now;
        now = next, next = look_up(step + 2 * SLABS);

        if constexpr (PASS == TO_KV) {
#pragma unroll 1
            for (int i = 0; i < SLABS; ++i) {
                const Place place = places.of_lane(i);
                if (place.rows == 0) continue;
                Fragment<16> weights, to_scores;
                others[stage][i].add_dots(weights, held);
                finish_scores(weights, step + i, place);
                values[stage][i].add_dots(to_scores, parked[threadIdx.x / 32]);
                weights.each([&](float& weight, int, int col) {
                    const Summary& query = summaries[place.first + min(col, place.rows - 1)];
                    weight = exp2f(weight - query.peak) * query.inverse_total;
                });
                values[stage][i].add_weighted(value_sums, weights);
                to_scores.each([&](float& gradient, int, int col) {
                    gradient -= summaries[place.first + min(col, place.rows - 1)].mean;
                });
                to_scores.multiply(weights);
                others[stage][i].add_weighted(sums, to_scores);
                if (!to_mask) continue;
                Matrix<T> block = to_mask_strides.block(to_mask, batch, 0);
                block.data += meeting(to_mask_strides, step + i);
                to_scores.each([&](float& gradient, int lower, int col) {
                    if (col < place.rows && quad + 8 * lower < rows) {
                        *block.at(8 * lower, col) = narrow<T>(gradient);
                    }
                });
            }
        } else {
            Fragment<16> weights[SLABS];
            bool present[SLABS];
            float highest[2] = {peak[0], peak[1]}, decay[2];
#pragma unroll
            for (int i = 0; i < SLABS; ++i) {
                const Place place = places.of_lane(i);
                if (!(present[i] = place.rows)) continue;
                others[stage][i].add_dots(weights[i], held);
                finish_scores(weights[i], step + i, place);
                weights[i].each([&](float& score, int lower, int) {
                    highest[lower] = fmaxf(highest[lower], score);
                });
            }
#pragma unroll
            for (int lower = 0; lower < 2; ++lower) {
                highest[lower] = fmaxf(highest[lower], from_partner(highest[lower], 1));
                highest[lower] = fmaxf(highest[lower], from_partner(highest[lower], 2));
                decay[lower] = exp2f(peak[lower] - highest[lower]);
                peak[lower] = highest[lower], total[lower] *= decay[lower];
            }
            sums.each([&](float& sum, int lower, int) { sum *= decay[lower]; });
#pragma unroll
            for (int i = 0; i < SLABS; ++i) {
                if (!present[i]) continue;
                weights[i].each([&](float& weight, int lower, int) {
                    total[lower] += weight = exp2f(weight - peak[lower]);
                });
                if constexpr (PASS == FORWARD) {
                    values[stage][i].add_weighted(sums, weights[i]);
                } else {
                    Fragment<16> to_scores;
                    values[stage][i].add_dots(to_scores, held_values);
                    to_scores.each([&](float& to, int lower, int) { to -= mean[lower]; });
                    to_scores.multiply(weights[i]);
                    others[stage][i].add_weighted(sums, to_scores);
                }
            }
        }
    }

    const Matrix<T> target = corner.of(out, out_strides);
    if constexpr (PASS == TO_KV) {
        sums.write(target, rows, features, factor, factor);
        value_sums.write(corner.of(out_values, out_values_strides), rows, value_features, 1, 1);
    } else {
        sum_over_lanes(total, 0, 2);
#pragma unroll
        for (int lower = 0; lower < 2; ++lower) {
            total[lower] = total[lower] == 0 ? 0 : 1 / total[lower];
            if (PASS == TO_Q && threadIdx.x % 4 == 0 && quad + 8 * lower < rows) {
                summaries[top + quad + 8 * lower] = {peak[lower], total[lower], mean[lower], 0};
            }
        }
        if (PASS == FORWARD) sums.write(target, rows, value_features, total[0], total[1]);
        else sums.write(target, rows, features, factor * total[0], factor * total[1]);
    }
}
