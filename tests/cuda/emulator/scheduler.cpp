// Runs a CUDA grid on the host: blocks one after another, with a fiber for each thread.
//
// A warp runs as far as it can before the next one starts, and a lane as far as it can before the
// next lane, so that a missing barrier shows in at least one of the two orders.
#include "scheduler.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr int MAX_THREADS = 1024, STACK_BYTES = 128 << 10, MAX_POSTED = 48, MAX_COPIES = 64;

enum State { RUNNABLE, YIELDED, AT_EXCHANGE, AT_BARRIER, EXITED };

struct Copy {
    void* target;
    char bytes[16];
    int group;
};

struct Fiber {
    void* resume[5];
    State state;
    dim3 index;
    unsigned mask;
    alignas(16) char posted[MAX_POSTED];
    int groups, copy_count;
    Copy copies[MAX_COPIES];
};

Fiber fibers[MAX_THREADS], *current;
int fiber_count;
void* scheduler[5];
alignas(16) char delivered[32][MAX_POSTED];
void (*thread_body)(void**);
void** thread_arguments;
const char* error;

// swapcontext makes a system call each time, so it only gives a new fiber its stack.
[[gnu::noipa]] void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void transfer(void** from, void** to) {
    if (!__builtin_setjmp(from)) jump(to);
}

void suspend(State state) {
    current->state = state;
    transfer(current->resume, scheduler);
}

void fail(const char* message) {
    error = message;
    suspend(EXITED);
}

void fiber_main() {
    for (;;) {
        suspend(EXITED);
        thread_body(thread_arguments);
    }
}

void start_fiber(int number) {
    static char* stacks[MAX_THREADS];
    // The offset keeps the tops of the stacks out of one cache set.
    if (!stacks[number]) stacks[number] = (char*)malloc(STACK_BYTES + 4096) + number % 64 * 64;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[number], 0, STACK_BYTES};
    makecontext(&context, fiber_main, 0);
    current = &fibers[number];
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Completes every exchange that all its lanes have reached.
bool complete_exchanges(Fiber* warp, int lanes) {
    bool completed = false;
    for (int first = 0; first < lanes; ++first) {
        if (warp[first].state != AT_EXCHANGE) continue;
        unsigned mask = warp[first].mask, present = 0;
        bool ready = true;
        for (int lane = 0; lane < lanes && ready; ++lane) {
            if (!(mask >> lane & 1) || warp[lane].state == EXITED) continue;
            present |= 1u << lane;
            ready = warp[lane].state == AT_EXCHANGE && warp[lane].mask == mask;
        }
        for (int lane = 0; lane < lanes && ready; ++lane) {
            if (!(present >> lane & 1)) continue;
            memcpy(delivered[lane], warp[lane].posted, MAX_POSTED);
            warp[lane].mask = present;
            warp[lane].state = RUNNABLE;
            completed = true;
        }
    }
    return completed;
}

void run_warp(Fiber* warp, int lanes, bool reversed) {
    do {
        for (int turn = 0; turn < lanes && !error; ++turn) {
            current = &warp[reversed ? lanes - 1 - turn : turn];
            if (current->state != RUNNABLE) continue;
            threadIdx = current->index;
            transfer(scheduler, current->resume);
        }
    } while (!error && complete_exchanges(warp, lanes));
}

int wake(int threads, State state) {
    int woken = 0;
    for (Fiber* fiber = fibers; fiber < fibers + threads; ++fiber) {
        if (fiber->state == state) fiber->state = RUNNABLE, ++woken;
    }
    return woken;
}

// Not memset, which AddressSanitizer would stop at the guards between arrays.
void poison(char* begin, char* end) {
    auto word = (volatile uint32_t*)((uintptr_t(begin) + 3) & ~3);
    for (; (char*)(word + 1) <= end; ++word) *word = ~0u;
}

void run_block(int threads, bool reversed) {
    int warps = (threads + 31) / 32, idle_rounds = 0;
    for (int thread = 0; thread < threads; ++thread) {
        fibers[thread].state = RUNNABLE;
        fibers[thread].groups = fibers[thread].copy_count = 0;
    }
    while (!error) {
        for (int turn = 0; turn < warps; ++turn) {
            int first = 32 * (reversed ? warps - 1 - turn : turn);
            run_warp(fibers + first, threads - first < 32 ? threads - first : 32, reversed);
        }
        if (error) return;
        if (wake(threads, YIELDED)) {
            if (++idle_rounds > 100000) error = "deadlock: a thread spins on a later block";
        } else if (wake(threads, AT_EXCHANGE)) {
            error = "deadlock: a lane named in a mask never arrives";
        } else if (!wake(threads, AT_BARRIER)) {
            return;
        }
    }
}

}  // namespace

const char* emu_launch(const EmuKernel* kernel, void** arguments, const dim3* grid_and_block,
                       bool reversed) {
    gridDim = grid_and_block[0], blockDim = grid_and_block[1];
    thread_body = kernel->thread, thread_arguments = arguments, error = nullptr;
    unsigned threads = blockDim.x * blockDim.y * blockDim.z;
    for (; fiber_count < int(threads); ++fiber_count) start_fiber(fiber_count);
    for (unsigned i = 0; i < threads; ++i) {
        unsigned row = i / blockDim.x;
        fibers[i].index = {i % blockDim.x, row % blockDim.y, row / blockDim.y};
    }
    uint64_t blocks = uint64_t(gridDim.x) * gridDim.y * gridDim.z;
    for (uint64_t turn = 0; turn < blocks && !error; ++turn) {
        uint64_t block = reversed ? blocks - 1 - turn : turn;
        blockIdx = {unsigned(block % gridDim.x), unsigned(block / gridDim.x % gridDim.y),
                    unsigned(block / gridDim.x / gridDim.y)};
        poison(kernel->shared_begin, kernel->shared_end);
        run_block(threads, reversed);
    }
    if (error) fiber_count = 0;  // They stopped in the middle of the kernel.
    return error;
}

int emu_lane() { return (current - fibers) % 32; }
void emu_barrier() { suspend(AT_BARRIER); }
void emu_yield() { suspend(YIELDED); }

unsigned emu_exchange(unsigned mask, const void* value, int bytes) {
    if (!(mask >> emu_lane() & 1)) fail("a lane is missing from its own mask");
    memcpy(current->posted, value, bytes);
    current->mask = mask;
    suspend(AT_EXCHANGE);
    return current->mask;
}

const void* emu_posted(int lane) {
    if (!(current->mask >> lane & 1)) fail("read from a lane that has exited or is masked out");
    return delivered[lane];
}

void emu_start_copy(void* target, const void* sixteen_bytes) {
    if (current->copy_count == MAX_COPIES) fail("too many asynchronous copies in flight");
    Copy& copy = current->copies[current->copy_count++];
    copy.target = target, copy.group = current->groups;
    memcpy(copy.bytes, sixteen_bytes, 16);
    memset(target, 0xff, 16);
}

void emu_commit_copies() { ++current->groups; }

void emu_wait_for_copies(int groups_left) {
    int kept = 0;
    for (Copy* copy = current->copies; copy < current->copies + current->copy_count; ++copy) {
        if (copy->group < current->groups - groups_left) memcpy(copy->target, copy->bytes, 16);
        else current->copies[kept++] = *copy;
    }
    current->copy_count = kept;
}

// mma.m16n8k16, with the fragments laid out as the PTX manual gives them.
void emu_mma(float* sums, const float* a, const float* b) {
    struct Fragments {
        float a[8], b[4];
    } mine;
    memcpy(mine.a, a, sizeof mine.a);
    memcpy(mine.b, b, sizeof mine.b);
    if (emu_exchange(~0u, &mine, sizeof mine) != ~0u) fail("mma needs a whole warp");
    auto of = [](int lane) { return (const Fragments*)delivered[lane]; };
    for (int i = 0; i < 4; ++i) {
        int row = emu_lane() / 4 + i / 2 * 8, col = emu_lane() % 4 * 2 + i % 2;
        for (int k = 0; k < 16; ++k) {
            sums[i] += of(row % 8 * 4 + k % 8 / 2)->a[k % 2 + row / 8 * 2 + k / 8 * 4] *
                       of(col * 4 + k % 8 / 2)->b[k % 2 + k / 8 * 2];
        }
    }
}

// -fsanitize=alignment calls this. A GPU faults on such an access, where the host would not.
extern "C" void __ubsan_handle_type_mismatch_v1(void*, void*) { fail("misaligned address"); }
