// What a kernel compiled for the host may ask of the scheduler.
#pragma once

struct dim3 {
    unsigned x, y, z;
};

extern "C" {
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

struct EmuKernel {
    void (*thread)(void** arguments);
    char *shared_begin, *shared_end;
};

// Runs every thread of a grid. Returns null, or the first rule that the kernel broke.
const char* emu_launch(const EmuKernel* kernel, void** arguments, const dim3* grid_and_block,
                       bool reversed);

int emu_lane();
void emu_barrier();
void emu_yield();
// Posts a value and waits for the other lanes of `mask`. Returns those that took part.
unsigned emu_exchange(unsigned mask, const void* value, int bytes);
const void* emu_posted(int lane);

// As on a GPU, the target holds garbage from the start of a copy until its group is waited for.
void emu_start_copy(void* target, const void* sixteen_bytes);
void emu_commit_copies();
void emu_wait_for_copies(int groups_left);
void emu_mma(float* sums, const float* a, const float* b);
}
