// `Moments` of `kernels/norm/moments.py`, for float32. They are summed in double, where nothing overflows.
#pragma once

#include "simd.h"

static_assert(!kDouble);

typedef double Doubles __attribute__((vector_size(VECTOR_BYTES)));

// Half a vector's values.
INLINE Doubles widened(const real* from) {
  Doubles wide;
  for (Index i = 0; i < kLanes / 2; ++i) wide[i] = from[i];
  return wide;
}

INLINE Doubles widened(const Half* from) {
  std::uint32_t bits[kLanes / 2];
  for (Index i = 0; i < kLanes / 2; ++i) bits[i] = std::uint32_t(from[i]) << 16;
  real values[kLanes / 2];
  std::memcpy(values, bits, sizeof bits);
  return widened(values);
}

INLINE void add_to(double* total, Doubles more) {
  Doubles before;
  std::memcpy(&before, total, sizeof before);
  before += more;
  std::memcpy(total, &before, sizeof before);
}

// x is standardised as ((x / 2 - origin) * scale - middle) * inverse.
struct Moments {
  real origin, scale, middle, inverse, mean = 0, variance = 0;

  // From the sum of `count` values less `first`, and that of the squares of those.
  INLINE Moments(double first, double sum, double squares, double count, double eps) {
    const double gap = sum * (1 / count), square = max(squares * (1 / count) - gap * gap, 0.);
    const double half = std::sqrt(square + eps) / 2, tiny = std::numeric_limits<real>::min();
    real unit = std::clamp(half, tiny, 1 / tiny);
    Integer bits;
    std::memcpy(&bits, &unit, sizeof bits);
    bits &= -(1 << 23);  // the power of 2 at or below it
    std::memcpy(&unit, &bits, sizeof bits);
    mean = first + gap, variance = square, origin = mean / 2, scale = 1 / unit, inverse = unit / half;
    middle = ((first - 2. * origin) + gap) / 2 * scale;
  }

  Moments(const real* from, Index step)
      : origin(from[0]), scale(from[step]), middle(from[2 * step]), inverse(from[3 * step]) {}

  void save(real* to, Index step) const {
    for (real value : {origin, scale, middle, inverse, mean, variance}) *to = value, to += step;
  }

  double inverse_deviation() const { return double(inverse) * scale / 2; }
};
