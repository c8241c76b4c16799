// Vectors as wide as the CPU's, and the functions that the kernels need on them.
#pragma once

#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "runtime.h"

#ifndef VECTOR_BYTES
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#endif

// These have loads and stores of some lanes, which the address sanitizer would not check.
#if !defined(__SANITIZE_ADDRESS__) && \
    (VECTOR_BYTES == 64 && defined(__AVX512F__) || VECTOR_BYTES == 32 && defined(__AVX2__))
#define HAS_MASKS
#endif

#define INLINED __attribute__((always_inline))  // for a lambda
#define INLINE inline INLINED

constexpr bool kDouble = sizeof(real) == 8;
constexpr Index kLanes = VECTOR_BYTES / sizeof(real);
constexpr real kInfinity = std::numeric_limits<real>::infinity();

// A longer sum is added up in parts, or its rounding error would grow with its length.
constexpr Index kLongestSum = 384;

using Integer = std::conditional_t<kDouble, std::int64_t, std::int32_t>;
typedef real Vector __attribute__((vector_size(VECTOR_BYTES)));
typedef Integer Integers __attribute__((vector_size(VECTOR_BYTES)));

INLINE Index whole_vectors(Index count) { return divide_up(count, kLanes) * kLanes; }

INLINE Vector splat(real x) { return x - Vector{}; }

#ifdef HAS_MASKS
// As the compilers' built-in functions, since <immintrin.h> takes longer to read than most kernels.
typedef float Words __attribute__((vector_size(VECTOR_BYTES)));
#if VECTOR_BYTES == 64
INLINE std::uint16_t first_lanes(Index count) { return (1 << max<Index>(count, 0) * (1 + kDouble)) - 1; }

INLINE Vector load_part(const real* from, Index count, real rest) {
  return (Vector)__builtin_ia32_loadups512_mask((const float*)from, (Words)splat(rest), first_lanes(count));
}

INLINE void store_part(real* to, Vector v, Index count) {
  __builtin_ia32_storeups512_mask((float*)to, (Words)v, first_lanes(count));
}
#else
typedef int Mask __attribute__((vector_size(VECTOR_BYTES)));

INLINE Mask first_lanes(Index count) {
  return Mask{0, 1, 2, 3, 4, 5, 6, 7} < int(max<Index>(count, 0) * (1 + kDouble));
}

INLINE Vector load_part(const real* from, Index count, real rest) {
  const Mask mask = first_lanes(count);
  return (Vector)(mask ? __builtin_ia32_maskloadps256((const Words*)from, mask) : (Words)splat(rest));
}

INLINE void store_part(real* to, Vector v, Index count) {
  __builtin_ia32_maskstoreps256((Words*)to, first_lanes(count), (Words)v);
}
#endif
#else
INLINE Vector load_part(const real* from, Index count, real rest) {
  Vector part = splat(rest);
  for (Index i = 0; i < count; ++i) part[i] = from[i];
  return part;
}

INLINE void store_part(real* to, Vector v, Index count) {
  for (Index i = 0; i < count; ++i) to[i] = v[i];
}
#endif

// The first `count` lanes; the others are `rest`.
INLINE Vector load(const real* from, Index count = kLanes, real rest = 0) {
  if (__builtin_expect(count >= kLanes, true)) {
    Vector whole;
    std::memcpy(&whole, from, sizeof whole);
    return whole;
  }
  return load_part(from, count, rest);
}

typedef Half Halves __attribute__((vector_size(kLanes * sizeof(Half))));
typedef std::uint32_t Bits __attribute__((vector_size(kLanes * sizeof(float))));
typedef float Floats __attribute__((vector_size(kLanes * sizeof(float))));

#if defined(HAS_MASKS) && defined(HALVES) && VECTOR_BYTES == 64 && defined(__AVX512BW__) && \
    defined(__AVX512VL__)
typedef short Shorts __attribute__((vector_size(32)));

#ifdef __clang__
using Masked = Shorts;
#else
using Masked = short;
#endif

INLINE Halves load_part(const Half* from, Index count) {
  return (Halves)__builtin_ia32_loaddquhi256_mask((const Masked*)from, Shorts{}, first_lanes(count));
}

INLINE void store_part(Half* to, Halves v, Index count) {
  __builtin_ia32_storedquhi256_mask((Masked*)to, (Shorts)v, first_lanes(count));
}
#else
INLINE Halves load_part(const Half* from, Index count) {
  Halves part = {};
  for (Index i = 0; i < count; ++i) part[i] = from[i];
  return part;
}

INLINE void store_part(Half* to, Halves v, Index count) {
  for (Index i = 0; i < count; ++i) to[i] = v[i];
}
#endif

INLINE Vector load(const Half* from, Index count = kLanes) {
  Halves halves;
  if (__builtin_expect(count >= kLanes, true)) {
    std::memcpy(&halves, from, sizeof halves);
  } else {
    halves = load_part(from, count);
  }
  Bits bits;
  for (Index i = 0; i < kLanes; ++i) bits[i] = halves[i];
  return __builtin_convertvector((Floats)(bits << 16), Vector);
}

// To the nearest, and from a tie to the even one. A NaN stays one.
INLINE void store(Half* to, Vector v, Index count = kLanes) {
  const Floats floats = __builtin_convertvector(v, Floats);
  const Bits bits = (Bits)floats, near = floats != floats ? bits | 1 << 22 : bits + 0x7FFF + (bits >> 16 & 1);
  const Halves halves = __builtin_convertvector(near >> 16, Halves);
  if (count >= kLanes) {
    std::memcpy(to, &halves, sizeof halves);
  } else {
    store_part(to, halves, count);
  }
}

// One value.
template <typename T>
INLINE real value_at(const T* from) {
  if constexpr (std::is_same_v<T, real>) return *from;
  return load(from, 1)[0];
}

INLINE void store(real* to, Vector v, Index count = kLanes) {
  if (count >= kLanes) {
    std::memcpy(to, &v, sizeof v);
  } else {
    store_part(to, v, count);
  }
}

// `body(i, lanes)` for each vector of a row of `count` values. Only the last may have fewer than all lanes.
template <typename Body>
INLINE void for_vectors(Index count, const Body& body) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, kLanes);
  if (i < count) body(i, count - i);
}

// Rounds `count` values into `to`, unless they are there already.
template <typename To, typename From>
INLINE void store_all(To* to, const From* from, Index count) {
  if (static_cast<const void*>(to) == from) return;
  for_vectors(count, [=](Index i, Index n) INLINED { store(to + i, load(from + i, n), n); });
}

// Lane i is v[places[i]], where places wrap around.
INLINE Vector shuffled(Vector v, Integers places) {
#ifdef __clang__
  Vector result;
  for (Index i = 0; i < kLanes; ++i) result[i] = v[places[i] & (kLanes - 1)];
  return result;
#else
  return __builtin_shuffle(v, places);
#endif
}

// All lanes joined into one.
template <typename Join>
INLINE real across(Vector v, const Join& join) {
  Integers lanes;
  for (Index i = 0; i < kLanes; ++i) lanes[i] = i;
#pragma GCC unroll 4
  for (Integer half = kLanes / 2; half; half /= 2) v = join(v, shuffled(v, lanes ^ half));
  return v[0];
}

// The sum of the vectors `term(i)`, for i = 0, kLanes and so on below `count`.
template <typename Term>
INLINE real sum(Index count, const Term& term) {
  double total = 0;
  for (Index first = 0; first < count; first += kLongestSum) {
    Vector part = {};
    for (Index i = first; i < min(count, first + kLongestSum); i += kLanes) part += term(i);
    total += across(part, [](Vector a, Vector b) { return a + b; });
  }
  return total;
}

INLINE Vector sqrt(Vector v) {
  Vector root;
  for (Index i = 0; i < kLanes; ++i) root[i] = std::sqrt(v[i]);
  return root;
}

// exp(x) as 2 * half * (1 + small). The factor 2 keeps `half` finite for every finite result.
struct Exponential {
  Vector half, small;

  INLINE explicit Exponential(Vector x) {
    constexpr int kFraction = std::numeric_limits<real>::digits - 1, kTerms = kDouble ? 13 : 7;
    constexpr Integer kBias = std::numeric_limits<real>::max_exponent - 1;
    constexpr double kLog2 = 0.6931471805599453, kHigh = 0.693359375, kLow = -2.1219444005469058e-4;
    constexpr real kLeast = (1 - kBias) * kLog2, kMost = (kBias + 2) * kLog2;  // these give 0 and infinity
    constexpr real kRounder =
        real(Integer{3} << (kFraction - 1));  // adding it leaves an integer in the low bits
    x = x < kLeast ? splat(kLeast) : x;       // both comparisons let NaN through
    x = x > kMost ? splat(kMost) : x;
    Vector rounded = x * real(1 / kLog2) + kRounder, power = rounded - kRounder;
    half = (Vector)(((Integers)rounded - (Integers)splat(kRounder) + (kBias - 1)) << kFraction);
    // The logarithm of 2 in two parts, of which the first multiplies exactly. Then Taylor's series.
    Vector r = x - power * real(kHigh) - power * real(kLow), series = {};
    double factorial = 1;
#pragma GCC unroll 16
    for (int n = 2; n <= kTerms; ++n) factorial *= n;
#pragma GCC unroll 16
    for (int n = kTerms; n > 1; factorial /= n--) series = series * r + real(1 / factorial);
    small = series * r * r + r;
  }
};

INLINE Vector exp(Vector x) {
  Exponential e(x);
  return e.half * (e.small * 2 + 2);
}

INLINE Vector sigmoid(Vector x) { return 1 / (1 + exp(-x)); }

// Through exp(x) - 1, which keeps its precision near 0.
INLINE Vector tanh(Vector x) {
  Exponential e(x > 0 ? -2 * x : 2 * x);
  Vector less_one = 2 * e.half * e.small + (2 * e.half - 1), y = less_one / (less_one + 2);
  return x > 0 ? -y : y;
}

// Adds `count` rows of `size` values to `total`, in order.
inline void add_rows(const real* rows, Index count, Index size, real* total) {
  for (; count > 0; --count, rows += size)
    for_vectors(size, [&](Index i, Index n) { store(total + i, load(total + i, n) + load(rows + i, n), n); });
}

// The sum of `count` rows of `size` values, which lie `pitch` apart.
template <typename T>
void add_columns(const real* rows, Index count, Index pitch, Index size, T* total) {
  for_vectors(size, [&](Index i, Index n) {
    Vector whole = {};
    for (Index first = 0; first < count; first += 64) {
      Vector part = {};
      for (Index row = first; row < min(count, first + 64); ++row) part += load(rows + row * pitch + i, n);
      whole += part;
    }
    store(total + i, whole, n);
  });
}
