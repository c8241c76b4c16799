// The activations that a kernel can end with, as `kernels/endings.py` numbers them. The option is `ending`.
#pragma once

#include "simd.h"

class Activation {
 public:
  enum Kind { kNone, kRelu, kHardtanh, kLeakyRelu, kSwish, kGelu, kGeluByTanh, kHardswish };

  // `settings` has two numbers: the bounds, or the slope.
  Activation(const Call& call, Array settings)
      : kind(Kind(call.option("ending"))), first_(settings.data()[0]), second_(settings.data()[1]) {}

  const Kind kind;

  INLINE Vector operator()(Vector x) const {
    if (kind == kNone) return x;
    if (kind == kRelu) return x <= 0 ? Vector{} : x;
    if (kind == kHardtanh) return x <= first_ ? splat(first_) : x >= second_ ? splat(second_) : x;
    if (kind == kLeakyRelu) return x > 0 ? x : first_ * x;
    if (kind == kHardswish) return x <= -3 ? Vector{} : x >= 3 ? x : x * ((x + 3) * real(1. / 6));
    return x * gate(x).share;
  }

  // The gradient for x, given that for its result.
  INLINE Vector backward(Vector x, Vector grad) const {
    if (kind == kNone) return grad;
    if (kind == kRelu) return x <= 0 ? Vector{} : grad;
    if (kind == kHardtanh) return (x <= first_) | (x >= second_) ? Vector{} : grad;
    if (kind == kLeakyRelu) return x > 0 ? grad : first_ * grad;
    if (kind == kHardswish) return x <= -3 ? Vector{} : x >= 3 ? grad : grad * (x * real(1. / 3) + real(.5));
    Gate g = gate(x);
    return grad * (g.share + g.growth);
  }

 private:
  struct Gate {
    Vector share, growth;  // gate(x), and x times its slope
  };

  INLINE Gate gate(Vector x) const {
    x = x < -800 ? splat(-800) : x;  // every gate is 0 or 1 there. Both comparisons let NaN through
    x = x > 800 ? splat(800) : x;
    if (kind == kGelu) return normal(x);
    constexpr real kLinear = 1.5957691216057308, kCubic = 0.044715 * kLinear;  // tanh as a sigmoid
    Vector share = sigmoid(kind == kSwish ? x : x * (kLinear + kCubic * x * x));
    return {share, share * (1 - share) * (kind == kSwish ? x : x * (kLinear + 3 * kCubic * x * x))};
  }

  // The normal distribution, as a ratio of polynomials that was fitted to it. They round to within 2e-7.
  static INLINE Gate normal(Vector x) {
    Vector square = x * x, growth = x * exp(real(-.5) * square) * real(0.3989422804014327), above, below;
    if constexpr (kDouble) {
      for (Index i = 0; i < kLanes; ++i) above[i] = std::erfc(-x[i] * 0.7071067811865476) / 2;
      return {above, growth};
    }
    constexpr real kAbove[] = {2.27493225e-08, 6.35213179e-06, 0.000168827131,
                               0.00467726953,  0.0338527854,   0.398942235};
    constexpr real kBelow[] = {1.19750371e-06, 7.36479903e-05, 0.00188445305, 0.028645952, 0.251522267, 1};
    above = splat(kAbove[0]), below = splat(kBelow[0]);
#pragma GCC unroll 8
    for (int i = 1; i < 6; ++i) above = above * square + kAbove[i], below = below * square + kBelow[i];
    const Vector half = splat(.5);
    return {half + (square > 30 ? (x < 0 ? -half : half) : x * above / below), growth};
  }

  const real first_, second_;
};
