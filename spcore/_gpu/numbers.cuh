// Element types, and the types in which they add up. elements.py names them for each dtype.
#include "ptx.cuh"

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

constexpr unsigned WHOLE_WARP = 0xffffffffu;

struct Half {
    u16 bits;
};

struct BFloat16 {
    u16 bits;
};

template <class Real> struct alignas(2 * sizeof(Real)) Complex {
    Real re, im;
    __device__ Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
    __device__ Complex operator*(Complex z) const {
        return {re * z.re - im * z.im, re * z.im + im * z.re};
    }
};

// A bool in a sum: NumPy adds bools with "or" and multiplies them with "and".
struct Truth {
    u32 bit;
    __device__ Truth operator+(Truth other) const { return {bit | other.bit}; }
    __device__ Truth operator*(Truth other) const { return {bit & other.bit}; }
};

// An element that is only moved.
template <int BYTES> struct alignas(BYTES) Bits {
    u32 words[BYTES / 4];
};
template <> struct Bits<1> {
    u8 word;
};
template <> struct Bits<2> {
    u16 word;
};

template <class T> __device__ T widen(T value) { return value; }
__device__ inline float widen(Half value) { return ptx::half_to_float(value.bits); }
__device__ inline float widen(BFloat16 value) { return __uint_as_float(u32(value.bits) << 16); }
__device__ inline u32 widen(u8 value) { return value; }
__device__ inline u32 widen(u16 value) { return value; }
__device__ inline Truth widen(bool value) { return {value}; }

template <class T> using Sum = decltype(widen(T()));

template <class T> __device__ T narrow(Sum<T> sum) { return T(sum); }
template <> __device__ inline Half narrow(float sum) { return {ptx::float_to_half(sum)}; }
template <> __device__ inline BFloat16 narrow(float sum) { return {ptx::float_to_bfloat16(sum)}; }
template <> __device__ inline bool narrow(Truth sum) { return sum.bit; }

// sum + a * b. The complex form is spelled so that it becomes four fused operations.
template <class S> __device__ S add_product(S sum, S a, S b) { return sum + a * b; }
template <class Real>
__device__ Complex<Real> add_product(Complex<Real> sum, Complex<Real> a, Complex<Real> b) {
    return {sum.re + a.re * b.re - a.im * b.im, sum.im + a.re * b.im + a.im * b.re};
}

// A real factor scales each part alone, so that 1 times an infinity gives no NaN.
template <class S> __device__ S scale(S factor, S value) { return factor * value; }
template <class Real> __device__ Complex<Real> scale(Complex<Real> factor, Complex<Real> z) {
    return factor.im == 0 ? Complex<Real>{factor.re * z.re, factor.re * z.im} : factor * z;
}

// The value held by the lane whose number differs in the bits of `flip`.
template <class S> __device__ S from_partner(S value, int flip) {
    return __shfl_xor_sync(WHOLE_WARP, value, flip);
}
template <class Real> __device__ Complex<Real> from_partner(Complex<Real> z, int flip) {
    return {from_partner(z.re, flip), from_partner(z.im, flip)};
}
__device__ inline Truth from_partner(Truth value, int flip) {
    return {from_partner(value.bit, flip)};
}

// Gives every lane the totals over the lanes that differ from it only in bits [low, high).
// The whole warp must call it, with the same bits.
template <class S, int N> __device__ void sum_over_lanes(S (&sums)[N], int low, int high) {
#pragma unroll 1
    for (int flip = 1 << low; flip < 1 << high; flip *= 2) {
#pragma unroll
        for (int i = 0; i < N; ++i) sums[i] = sums[i] + from_partner(sums[i], flip);
    }
}

// N neighbouring elements that move in one aligned access.
template <class T, int N> union Vector {
    Bits<N * sizeof(T)> bits;
    T elements[N];

    __device__ void load(const T* from) { bits = *reinterpret_cast<const decltype(bits)*>(from); }
    __device__ void store(T* to) const { *reinterpret_cast<decltype(bits)*>(to) = bits; }
    __device__ Sum<T> operator[](int i) const { return widen(elements[i]); }
};
