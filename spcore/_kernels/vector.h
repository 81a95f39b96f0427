// One SIMD register of real or complex numbers, on the compiler's vector extensions.
#pragma once
#include <complex>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#define MASKS_ARE_FREE (VECTOR_BYTES == 64)
#if VECTOR_BYTES > 16
#include <immintrin.h>
#endif

// Kernels pass tile sizes as constants to inline functions, which unroll only once inlined.
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))

template <class T> struct real_of { using type = T; };
template <class T> struct real_of<std::complex<T>> { using type = T; };

// a * b, without the branches with which std::complex recovers infinities.
template <class T> CYTHON_INLINE T times(T a, T b) { return a * b; }
template <class T> CYTHON_INLINE std::complex<T> times(std::complex<T> a, std::complex<T> b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

template <class T> CYTHON_INLINE bool is_nan(T a) { return a != a; }

// Make streamed stores visible to other threads.
CYTHON_INLINE void finish_streams() {
#if VECTOR_BYTES > 16
  _mm_sfence();
#endif
}

// A bit for each of 64 flags that are 0 or 0xFF, which are then cleared.
CYTHON_INLINE uint64_t take_flags(uint8_t* flags) {
  uint64_t bits = 0;
#if VECTOR_BYTES > 16
  for (int i = 0; i < 64; i += 32)
    bits |= uint64_t(uint32_t(_mm256_movemask_epi8(_mm256_loadu_si256((__m256i*)(flags + i))))) << i;
#else
  for (int i = 0; i < 64; i += 8) {
    uint8_t byte = 0;
    for (int j = 0; j < 8; j++) byte |= flags[i + j] & 1 << j;
    bits |= uint64_t(byte) << i;
  }
#endif
  std::memset(flags, 0, 64);
  return bits;
}

// Append the numbers of the set bits among 16, counted from `first`. It writes 16 places.
CYTHON_INLINE int32_t* list_16_bits(int32_t* target, int32_t first, uint16_t bits) {
#if MASKS_ARE_FREE
  const __v16si numbers = first + __v16si{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  _mm512_storeu_si512(target, _mm512_mask_compress_epi32((__m512i)numbers, bits, (__m512i)numbers));
  return target + __builtin_popcount(bits);
#else
  for (; bits; bits &= bits - 1) *target++ = first + __builtin_ctz(bits);
  return target;
#endif
}

// The first `bytes` of a register, a multiple of 4.
struct Prefix {
  int bytes;
#if VECTOR_BYTES == 64
  __mmask16 mask;
  CYTHON_INLINE void set(int n) { bytes = n, mask = (1u << n / 4) - 1; }
  CYTHON_INLINE auto load(const void* p) const { return _mm512_maskz_loadu_ps(mask, p); }
#elif VECTOR_BYTES == 32
  __m256i mask;
  CYTHON_INLINE void set(int n) {
    bytes = n;
    mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(n), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
  }
  CYTHON_INLINE auto load(const void* p) const { return _mm256_maskload_ps((const float*)p, mask); }
#else
  CYTHON_INLINE void set(int n) { bytes = n; }
  CYTHON_INLINE auto load(const void* p) const {
    typedef uint32_t words __attribute__((vector_size(16)));
    auto word = [&](int i) {
      uint32_t w = 0;
      if (4 * i < bytes) std::memcpy(&w, (const char*)p + 4 * i, 4);
      return w;
    };
    if (bytes < 16) return words{word(0), word(1), word(2), 0};
    words all;
    std::memcpy(&all, p, 16);
    return all;
  }
#endif
};

// For each word of 4 bytes in a register, the word of another that it is to take.
struct Shuffle {
  typedef int32_t Words __attribute__((vector_size(VECTOR_BYTES)));
  Words from;
  CYTHON_INLINE void clear() { from = Words{}; }
  CYTHON_INLINE void set(int lane, int source, int size) {
    for (int i = 0; i < size / 4; i++) from[lane * (size / 4) + i] = source * (size / 4) + i;
  }
};

template <class T> struct vec {
  using Real = typename real_of<T>::type;
  typedef Real Raw __attribute__((vector_size(VECTOR_BYTES)));
  typedef Real Loose __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
  static constexpr int parts = sizeof(T) / sizeof(Real), lanes = VECTOR_BYTES / sizeof(T);
  using Places = std::make_index_sequence<lanes * parts>;
  Raw v;

  CYTHON_INLINE void zero() { v = Raw{}; }
  CYTHON_INLINE void load(const T* p) { v = *(const Loose*)p; }
  CYTHON_INLINE void store(T* p) const { *(Loose*)p = v; }
  CYTHON_INLINE void add(const vec& x) { v += x.v; }

  template <class Index> CYTHON_INLINE void gather(const T* base, const Index* at) {
    gather((const Real*)base, at, Places{});
  }

  CYTHON_INLINE void shuffle(const vec& x, const Shuffle& how) {
#ifdef __clang__
    v = (Raw)__builtin_shufflevector((Shuffle::Words)x.v, how.from);
#else
    v = (Raw)__builtin_shuffle((Shuffle::Words)x.v, how.from);
#endif
  }

  // Zero all lanes from `count` on, which is at most `lanes`.
  CYTHON_INLINE void keep_first(size_t count) {
    typedef int32_t Mask __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
    alignas(128) static constexpr int32_t window[32] = {-1, -1, -1, -1, -1, -1, -1, -1,
                                                        -1, -1, -1, -1, -1, -1, -1, -1};
    v = (Raw)((Mask)v & *(const Mask*)((const char*)(window + 16) - count * sizeof(T)));
  }

  // A store to an aligned place that goes around the caches, so that it need not be read first.
  CYTHON_INLINE void stream(T* p) const {
#if VECTOR_BYTES == 64
    _mm512_stream_ps((float*)p, (__m512)v);
#elif VECTOR_BYTES == 32
    _mm256_stream_ps((float*)p, (__m256)v);
#else
    store(p);
#endif
  }

  // These touch no memory past the prefix; the other lanes load as zeros.
  CYTHON_INLINE void load_first(const T* p, const Prefix& prefix) { v = (Raw)prefix.load(p); }
  CYTHON_INLINE void store_first(T* p, const Prefix& prefix) const {
#if VECTOR_BYTES == 64
    _mm512_mask_storeu_ps(p, prefix.mask, (__m512)v);
#else
    if (prefix.bytes == VECTOR_BYTES) return store(p);
    // AVX2's masked store takes tens of cycles on AMD, so go by halves.
    const Raw copy = v;
    for (int size = VECTOR_BYTES / 2, done = 0; size >= int(sizeof(T)); size /= 2)
      if (prefix.bytes & size) std::memcpy((char*)p + done, (char*)&copy + done, size), done += size;
#endif
  }

  CYTHON_INLINE void add_scaled(T a, const vec& x) {
    if constexpr (parts == 1) v += a * x.v;
    else v += a.real() * x.v + a.imag() * times_i(x.v);
  }

  CYTHON_INLINE void add_product(const vec& a, const vec& x) {
    if constexpr (parts == 1) v += a.v * x.v;
    else v += blend<1>(a.v, swap<1>(a.v)) * x.v + blend<1>(swap<1>(a.v), a.v) * times_i(x.v);
  }

  // For integers: add 1 in each lane in which `keys` is larger than `key`.
  CYTHON_INLINE void count_larger(const vec& keys, T key) { v -= (Raw)(keys.v > key); }

  // Lane i becomes the sum of the lanes of rows[i]. There are `lanes` rows, which are spoilt.
  // The shuffles across halves of a register are the slow ones, so they come last, when few are left.
  template <int step = 1> CYTHON_INLINE void sum_each(vec* rows) {
    if constexpr (step == lanes) v = rows[0].v;
    else {
#pragma GCC unroll 8
      for (int i = 0; i < lanes; i += 2 * step) {
        Raw a = rows[i].v, b = rows[i + step].v;
        rows[i].v = blend<step * parts>(a, b) + swap<step * parts>(blend<step * parts>(b, a));
      }
      sum_each<2 * step>(rows);
    }
  }

  template <int step = lanes / 2> CYTHON_INLINE T sum() const {
    if constexpr (step > 0) return vec{v + swap<step * parts>(v)}.template sum<step / 2>();
    else if constexpr (parts == 1) return v[0];
    else return {v[0], v[1]};
  }

  // For real numbers. NaN wins, as in NumPy.
  CYTHON_INLINE void fill(T a) { v = a - Raw{}; }
  CYTHON_INLINE void scale(T a) { v *= a; }
  CYTHON_INLINE void keep_extreme(bool largest, const vec& x) {
    const Raw best = largest ? (x.v > v ? x.v : v) : (x.v < v ? x.v : v);
    v = x.v != x.v ? x.v : best;
  }
  template <int step = lanes / 2> CYTHON_INLINE T extreme(bool largest) const {
    if constexpr (step == 0) return v[0];
    else {
      vec half{swap<step>(v)};
      half.keep_extreme(largest, *this);
      return half.template extreme<step / 2>(largest);
    }
  }

  // For NaN and numbers up to 88, or 709 in double precision. Subnormal results become 0.
  CYTHON_INLINE void exp() {
    constexpr bool single = sizeof(T) == 4;
    using Word = std::conditional_t<single, uint32_t, uint64_t>;
    typedef Word Bits __attribute__((vector_size(VECTOR_BYTES)));
    // v = n ln 2 + r. The addition leaves n in the last bits, and n times ln 2's head is exact.
    constexpr T rounder = single ? 0x1.8p23 : 0x1.8p52;
    const Raw shifted = v * T(1.4426950408889634) + rounder, n = shifted - rounder;
    const Raw r = v - n * T(0.693359375) + n * T(2.1219444005469057e-4);
    double factorial = single ? 5040.0 : 6227020800.0;  // 7! and 13!
    Raw series = Raw{} + T(1 / factorial);
#pragma GCC unroll 13
    for (int degree = single ? 7 : 13; degree > 0; degree--)
      series = series * r + T(1 / (factorial /= degree));
    const Raw power = (Raw)(((Bits)shifted + (single ? 127 : 1023)) << (single ? 23 : 52));
    v = v < T(single ? -87.33 : -708.39) ? Raw{} : series * power;
  }

  // Transpose the square of `lanes` registers that starts at this one.
  template <int step = lanes / 2> CYTHON_INLINE void transpose() {
    if constexpr (step > 0) {
#pragma GCC unroll 16
      for (int i = 0; i < lanes; i++)
        if (!(i & step)) {
          Raw a = this[i].v, b = this[i + step].v;
          Raw crossed = swap<step * parts>(blend<step * parts>(b, a));
          this[i].v = blend<step * parts>(a, crossed);
          this[i + step].v = blend<step * parts>(crossed, b);
        }
      transpose<step / 2>();
    }
  }

 private:
  // Single loads beat the gather instructions, which are slow on AMD and on patched Intel.
  template <class Index, size_t... i>
  CYTHON_INLINE void gather(const Real* base, const Index* at, std::index_sequence<i...>) {
    v = Raw{base[index(at, i / parts) * parts + i % parts]...};
  }
  template <class Index> static CYTHON_INLINE size_t index(const Index* at, int i) { return at[i]; }
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
  // Loads are the limit, so short indices come two at a time.
  static CYTHON_INLINE size_t index(const uint16_t* at, int i) {
    if (lanes < 2) return at[i];
    uint32_t pair;
    std::memcpy(&pair, at + i / 2 * 2, 4);
    return i % 2 ? pair >> 16 : pair & 0xFFFF;
  }
#endif

  // Place i takes place i ^ bit of a; or place i of b where i has that bit, and else of a.
  template <int bit> static CYTHON_INLINE Raw swap(Raw a) { return mix<bit, 0>(a, a, Places{}); }
  template <int bit> static CYTHON_INLINE Raw blend(Raw a, Raw b) { return mix<0, bit>(a, b, Places{}); }
  static CYTHON_INLINE Raw times_i(Raw x) { return swap<1>(blend<1>(x, -x)); }

  template <int flip, int pick, size_t... i>
  static CYTHON_INLINE Raw mix(Raw a, Raw b, std::index_sequence<i...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, ((i ^ flip) + (i & pick ? sizeof...(i) : 0))...);
#else
    return __builtin_shuffle(a, b, decltype(a < b){((i ^ flip) + (i & pick ? sizeof...(i) : 0))...});
#endif
  }
};
