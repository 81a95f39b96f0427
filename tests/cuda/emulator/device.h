// CUDA's device functions for a host compiler. It includes no standard header, to compile quickly.
#pragma once
#include "scheduler.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static

constexpr int warpSize = 32;

extern "C" {
#define EMU_MATH(name) \
    float name##f(float); \
    double name(double);
EMU_MATH(exp) EMU_MATH(exp2) EMU_MATH(log) EMU_MATH(log2)
EMU_MATH(log1p) EMU_MATH(sqrt) EMU_MATH(fabs)
float fmaxf(float, float), fminf(float, float), fmaf(float, float, float);
double fmax(double, double), fmin(double, double), fma(double, double, double);
}

template <class To, class From> To emu_bit_cast(From from) { return __builtin_bit_cast(To, from); }
inline float __uint_as_float(unsigned bits) { return emu_bit_cast<float>(bits); }
inline float __int_as_float(int bits) { return emu_bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return emu_bit_cast<unsigned>(value); }
inline double __longlong_as_double(long long bits) { return emu_bit_cast<double>(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }

inline void __syncthreads() { emu_barrier(); }
inline void __syncwarp(unsigned mask = ~0u) { emu_exchange(mask, &mask, 0); }
inline void __threadfence() {}
// A thread that waits for another must call this, or the other never runs.
inline void __nanosleep(unsigned) { emu_yield(); }

template <class T> T emu_shuffle(unsigned mask, T value, int source) {
    static_assert(!__is_class(T) && sizeof(T) <= 8, "CUDA shuffles only numbers");
    emu_exchange(mask, &value, sizeof value);
    return *(const T*)emu_posted(source);
}
template <class T> T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    return emu_shuffle(mask, value, (emu_lane() & -width) | (source & (width - 1)));
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
    int lane = emu_lane(), source = lane ^ flip;
    return emu_shuffle(mask, value, source > (lane | (width - 1)) ? lane : source);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, int distance, int width = 32) {
    int lane = emu_lane();
    return emu_shuffle(mask, value, lane % width + distance < width ? lane + distance : lane);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, int distance, int width = 32) {
    int lane = emu_lane();
    return emu_shuffle(mask, value, lane % width >= distance ? lane - distance : lane);
}
inline unsigned __ballot_sync(unsigned mask, bool vote) {
    unsigned present = emu_exchange(mask, &vote, sizeof vote), votes = 0;
    for (int lane = 0; lane < 32; ++lane) {
        if (present >> lane & 1) votes |= unsigned(*(const bool*)emu_posted(lane)) << lane;
    }
    return votes;
}
inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote); }
inline bool __all_sync(unsigned mask, bool vote) { return !__ballot_sync(mask, !vote); }

template <class T> T atomicExch(T* address, T value) {
    static_assert(T(0.5) == T(0), "floating-point atomics would make results differ between runs");
    T old = *address;
    *address = value;
    return old;
}
template <class T> T atomicAdd(T* address, T value) {
    return atomicExch(address, *address + value);
}
template <class T> T atomicMin(T* address, T value) {
    return atomicExch(address, min(*address, value));
}
template <class T> T atomicMax(T* address, T value) {
    return atomicExch(address, max(*address, value));
}

// The instructions of spcore/_gpu/ptx.cuh, as the PTX manual describes them.
namespace ptx {

inline float half_to_float(unsigned short bits) { return emu_bit_cast<_Float16>(bits); }
inline unsigned short float_to_half(float value) {
    return emu_bit_cast<unsigned short>(_Float16(value));
}
inline unsigned short float_to_bfloat16(float value) {
    unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
template <bool BFLOAT16> unsigned floats_to_halves(float low, float high) {
    const auto convert = BFLOAT16 ? float_to_bfloat16 : float_to_half;
    return convert(low) | unsigned(convert(high)) << 16;
}

inline long long multiply_wide(int a, int b) { return 1LL * a * b; }

struct alignas(16) Line {
    unsigned short halves[8];
};

inline void start_copy(void* shared, const void* global, bool present) {
    Line line = {};
    if (present) line = *(const Line*)global;
    ((Line*)shared)->halves[7] = 0;  // Lets the sanitizers see the target.
    emu_start_copy(shared, &line);
}
inline void commit_copies() { emu_commit_copies(); }
template <int GROUPS_LEFT> void wait_for_copies() { emu_wait_for_copies(GROUPS_LEFT); }

template <bool TRANSPOSED> void load_matrices(unsigned (&fragments)[4], const void* shared_row) {
    // The rows travel by value: every lane has read before any lane goes on to write.
    Line line = *(const Line*)shared_row;
    emu_exchange(~0u, &line, sizeof line);
    int group = emu_lane() / 4, pair = emu_lane() % 4 * 2;
    for (int matrix = 0; matrix < 4; ++matrix) {
        fragments[matrix] = 0;
        for (int i = 0; i < 2; ++i) {
            int row = TRANSPOSED ? pair + i : group, col = TRANSPOSED ? group : pair + i;
            unsigned element = ((const Line*)emu_posted(8 * matrix + row))->halves[col];
            fragments[matrix] |= element << 16 * i;
        }
    }
}

template <bool BFLOAT16>
void mma(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    unsigned words[6] = {a[0], a[1], a[2], a[3], b0, b1};
    float elements[12];
    for (int i = 0; i < 12; ++i) {
        unsigned bits = words[i / 2] >> i % 2 * 16 & 0xffff;
        elements[i] = BFLOAT16 ? __uint_as_float(bits << 16) : half_to_float(bits);
    }
    emu_mma(sums, elements, elements + 8);
}

}  // namespace ptx
