// out = alpha * A @ x + beta * addend, over a row view of A.
//
// A task is a short row, or a part of a long one. A row in one part is written at once. The parts
// of any other go to `partials`, and a second launch, AddParts, adds them in a fixed order.
// A layer of the grid is one panel of columns in one shared batch.
#include "tensor_cores.cuh"

struct Part {
    i64 row, begin, end, partial;  // `partial` is -1 for a whole row
};

struct SplitRow {
    i64 row, first_partial, end_partial;
};

struct SpmmSizes {
    i64 width, batches, longest_short_row, parts, split_rows, partials;
};

struct SpmmTiling {
    i64 panels, row_tiles, column_bits, entry_bits;
};

template <class T> struct Spmm {
    const i64* ptr;
    Index idx, perm;
    const Part* parts;
    const SplitRow* split_rows;
    const T *values, *x, *addend;
    T* out;
    Sum<T>* partials;
    const Strides &value_strides, &x_strides, &addend_strides, &out_strides;
    Sum<T> alpha, beta;
    const Grid& grid;
    const SpmmSizes& sizes;
    const SpmmTiling& tiling;
    u32 batch, panel;

    // Parts come first, as they take longest. Any number that is no task gives row -1.
    __device__ Part task(i64 number) const {
        if (number < sizes.parts) return parts[number];
        i64 row = number - sizes.parts;
        if (row >= grid.matrices * grid.block_rows) return {-1, 0, 0, -1};
        i64 begin = ptr[row], end = ptr[row + 1];
        if (end - begin > sizes.longest_short_row) return {-1, 0, 0, -1};
        return {row, begin, end, -1};
    }

    // The x of a row's matrix, shifted so that folded columns index it.
    __device__ Matrix<const T> x_for(i64 row) const {
        u32 matrix = grid.matrix_of(row);
        Matrix<const T> own = x_strides.matrix(x, batch, matrix);
        own.data += grid.left(0, matrix) * own.row_stride;
        return own;
    }

    // Where a block row goes: its first row is row 0.
    __device__ Result<T> result_for(i64 row) const {
        u32 matrix = grid.matrix_of(row);
        Result<T> result{out_strides.matrix(out, batch, matrix),
                         addend_strides.matrix(addend, batch, matrix), addend != nullptr,
                         alpha, beta};
        result.out.data += grid.top(row, matrix) * out_strides.row;
        result.addend.data += grid.top(row, matrix) * addend_strides.row;
        return result;
    }

    __device__ Sum<T>* partial_at(i64 partial, i64 row, i64 col) const {
        i64 block_row = batch * sizes.partials + partial;
        return partials + (block_row * grid.block_height + row) * sizes.width + col;
    }

    // Keeps up to N sums of a part for AddParts.
    template <int N> __device__ void keep(i64 partial, i64 row, i64 col, const Sum<T>* sums) const {
        Sum<T>* to = partial_at(partial, row, col);
#pragma unroll
        for (int i = 0; i < N; ++i) {
            if (col + i < sizes.width) to[i] = sums[i];
        }
    }
};

// A team of lanes takes a task: 2^column_bits lanes side by side, each with V columns, times
// 2^entry_bits that share out the entries. A part gets a whole warp. ROWS is 1 for scalars; with
// blocks a team takes ROWS rows of the block row, and each column of a block is like an entry.
// With V > 1, rows of x are aligned and padded to whole vectors.
template <int V, int ROWS, class Int> struct Teams {
    static constexpr bool BLOCKS = ROWS > 1;
    // Naming a register budget keeps the compiler from serialising loads to save registers.
    static constexpr int RESIDENT_BLOCKS = BLOCKS || sizeof(Int) == 8 ? 4 : V == 8 ? 7 : 8;
    static constexpr int IN_FLIGHT = BLOCKS ? 2 : 4;

    template <class T> static __device__ void run(const Spmm<T>& job) {
        const int column_bits = job.tiling.column_bits;
        const i64 row_tiles = BLOCKS ? job.tiling.row_tiles : 1;
        const i64 part_teams = job.sizes.parts * row_tiles, thread = thread_number();
        const bool takes_part = thread < 32 * part_teams;
        const int team_bits = takes_part ? 5 : column_bits + int(job.tiling.entry_bits);
        const u64 team =
            takes_part ? thread / 32 : part_teams + (thread - 32 * part_teams >> team_bits);
        const Part task = job.task(team / u64(row_tiles));
        const int top = team % u64(row_tiles) * ROWS;

        const int lane = threadIdx.x & (1 << team_bits) - 1, entry_lane = lane >> column_bits;
        const i64 col = ((i64(job.panel) << column_bits) + (lane & (1 << column_bits) - 1)) * V;
        const i64 width = job.sizes.width;
        const bool works = task.row >= 0 && col < width;

        Sum<T> sums[ROWS * V] = {};
        if (works) accumulate(job, task, top, col, entry_lane, 1 << team_bits - column_bits, sums);
        sum_over_lanes(sums, column_bits, team_bits);
        if (!works || entry_lane != 0) return;
        const Result<T> result = job.result_for(task.row);
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            if (BLOCKS && top + r >= job.grid.block_height) break;
            if (task.partial < 0) result.template write<V>(top + r, col, width, sums + r * V);
            else job.template keep<V>(task.partial, top + r, col, sums + r * V);
        }
    }

    template <class T>
    static __device__ void accumulate(const Spmm<T>& job, const Part& task, int top, i64 col,
                                      u32 first, u32 step, Sum<T> (&sums)[ROWS * V]) {
        const Matrix<const T> x = job.x_for(task.row);
        const Matrix<const T> blocks = job.value_strides.block(job.values, job.batch, 0);
        const T *x_column = x.at(0, col), *block_top = blocks.at(top, 0);
        const Int x_stride = x.row_stride, slot_stride = job.value_strides.entry;
        const Int down = blocks.row_stride, across = blocks.col_stride;
        const u32 block_width = BLOCKS ? job.grid.block_width : 1;
        const int rows = BLOCKS ? job.grid.block_height - top : 1;

        const Int end = task.end, entry_step = step / block_width;
        Int position = task.begin + first / block_width;
        u32 inner = first % block_width;
#pragma unroll 1
        while (position < end) {
            // Each kind of load is issued for all entries before any is used.
            Int slots[IN_FLIGHT], block_cols[IN_FLIGHT], inners[IN_FLIGHT];
            bool present[IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; ++i) {
                present[i] = position < end;
                slots[i] = min(position, end - 1), inners[i] = inner;
                block_cols[i] = job.idx.at(slots[i]);
                position += entry_step, inner += step % block_width;
                if (BLOCKS && inner >= block_width) inner -= block_width, ++position;
            }
            if (job.perm.words) {
#pragma unroll
                for (int i = 0; i < IN_FLIGHT; ++i) slots[i] = job.perm.at(slots[i]);
            }
            Vector<T, V> factors[IN_FLIGHT] = {};
            T weights[IN_FLIGHT][ROWS] = {};
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; ++i) {
                const T* factor = advance(x_column, block_cols[i], x_stride * Int(block_width));
                const T* weight = advance(block_top, slots[i], slot_stride);
                if constexpr (BLOCKS) {
                    factor = advance(factor, inners[i], x_stride);
                    weight = advance(weight, inners[i], across);
                }
                if (present[i]) factors[i].load(factor);
#pragma unroll
                for (int r = 0; r < ROWS; ++r, weight = advance(weight, Int(1), down)) {
                    if (present[i] && r < rows) weights[i][r] = *weight;
                }
            }
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; ++i) {
#pragma unroll
                for (int e = 0; e < ROWS * V; ++e) {
                    sums[e] = add_product(sums[e], widen(weights[i][e / V]), factors[i][e % V]);
                }
            }
        }
    }
};

// A thread block takes M rows and 128 columns of a task. Rows of x and of the blocks are aligned
// and padded to whole lines.
template <int M> struct TensorCores {
    static constexpr int RESIDENT_BLOCKS = M == 128 ? 2 : 3, N = 128, K = M == 16 ? 16 : 32;
    static constexpr int WARPS_DOWN = M == 128 ? 2 : 1;

    template <class T> static __device__ void run(const Spmm<T>& job) {
        using Product = TileProduct<T, M, N, K, WARPS_DOWN, 4 / WARPS_DOWN, false>;
        __shared__ typename Product::Shared shared;
        // 2^column_bits neighbouring thread blocks share a task, and so its values in the cache.
        const u32 row_tiles = job.tiling.row_tiles, column_bits = job.tiling.column_bits;
        const u32 tile = blockIdx.x >> column_bits, neighbour = blockIdx.x - (tile << column_bits);
        const i64 left = ((i64(job.panel) << column_bits) + neighbour) * N;
        const Part task = job.task(tile / row_tiles);
        if (task.row < 0 || left >= job.sizes.width) return;
        const int top = tile % row_tiles * M, cols = min(job.sizes.width - left, i64(N));
        const int height = job.grid.block_height, width = job.grid.block_width;
        const Matrix<const T> x = job.x_for(task.row);
        const Matrix<const T> blocks = job.value_strides.block(job.values, job.batch, 0);

        Window<T> next_a{nullptr, blocks.row_stride, height - top, 0};
        Window<T> next_b{nullptr, x.row_stride, 0, cols};
        i64 position = task.begin, slot = 0, block_col = 0;
        // A block's indices are asked for while the one before it is multiplied.
        const auto fetch_indices = [&] {
            if (position == task.end) return;
            block_col = job.idx[position], slot = job.perm.or_identity(position);
            ++position;
        };
        fetch_indices();
        Product product{shared};
        const i64 steps = (task.end - task.begin) * ((width + K - 1) / K);
        product.add(steps, [&](Window<T>& a, Window<T>& b) {
            if (next_a.cols <= 0) {
                next_a.data = blocks.at(top, 0) + slot * job.value_strides.entry;
                next_b.data = x.at(block_col * width, left);
                next_a.cols = next_b.rows = width;
                fetch_indices();
            }
            a = next_a, b = next_b;
            next_a.data += K, next_a.cols -= K;
            next_b.data += K * x.row_stride, next_b.rows -= K;
        });

        Result<T> result = job.result_for(task.row);
        const bool down = task.partial < 0 && result.out.row_stride == 1;
        if (down) result.out = result.out.transposed(), result.addend = result.addend.transposed();
        product.finish(down, [&](int row, int col, const float* sums) {
            row += top;
            if (row >= height || col >= cols) return;
            if (task.partial >= 0) return job.template keep<8>(task.partial, row, left + col, sums);
            const i64 along = down ? row : left + col, end = down ? height : job.sizes.width;
            result.template write<8>(down ? left + col : row, along, end, sums);
        });
    }
};

// A warp takes 2^column_bits columns of one row of a split block row.
struct AddParts {
    static constexpr int RESIDENT_BLOCKS = 8;

    template <class T> static __device__ void run(const Spmm<T>& job) {
        const u64 warp = thread_number() / 32, height = job.grid.block_height;
        if (warp >= job.sizes.split_rows * height) return;
        const SplitRow split = job.split_rows[warp / height];
        const int column_bits = job.tiling.column_bits, lane = threadIdx.x % 32;
        const i64 row = warp % height;
        const i64 col = (i64(job.panel) << column_bits) + (lane & (1 << column_bits) - 1);

        Sum<T> sum[1] = {};
        if (col < job.sizes.width) {
            const i64 first = split.first_partial + (lane >> column_bits);
#pragma unroll 4
            for (i64 partial = first; partial < split.end_partial; partial += 32 >> column_bits) {
                sum[0] = sum[0] + *job.partial_at(partial, row, col);
            }
        }
        sum_over_lanes(sum, column_bits, 5);
        if (lane >> column_bits != 0 || col >= job.sizes.width) return;
        job.result_for(split.row).template write<1>(row, col, job.sizes.width, sum);
    }
};

template <class T, class Strategy>
__global__ void __launch_bounds__(THREADS, Strategy::RESIDENT_BLOCKS)
spmm(const i64* ptr, Index idx, Index perm, const i64* parts, const i64* split_rows,
     const T* values, const __grid_constant__ Strides value_strides,
     const T* x, const __grid_constant__ Strides x_strides,
     const T* addend, const __grid_constant__ Strides addend_strides,
     T* out, const __grid_constant__ Strides out_strides,
     Sum<T>* partials, Sum<T> alpha, Sum<T> beta, Grid grid, SpmmSizes sizes, SpmmTiling tiling) {
    u32 batch = layer_number(), panel = 0;
    if (u32(tiling.panels) > 1) panel = batch % u32(tiling.panels), batch /= u32(tiling.panels);
    if (batch >= sizes.batches) return;
    Strategy::run(Spmm<T>{ptr, idx, perm, reinterpret_cast<const Part*>(parts),
                          reinterpret_cast<const SplitRow*>(split_rows), values, x, addend, out,
                          partials, value_strides, x_strides, addend_strides, out_strides, alpha,
                          beta, grid, sizes, tiling, batch, panel});
}
