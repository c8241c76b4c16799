// The loss of each row of logits against a label, and its gradient, as `_label_terms` in losses.py has them.
//
// The operands are the logits, then for each row its label and whether it counts, both as floats.
#include "simd.h"

namespace {

constexpr Index kTaskValues = 1 << 17;

// The largest value that is not NaN, or 0 if all are masked.
real peak_of(const real* row, Index count) {
  Vector peaks = splat(-kInfinity);
  for_vectors(count, [&](Index i, Index n) {
    Vector values = load(row + i, n, -kInfinity);
    peaks = values > peaks ? values : peaks;
  });
  real peak = -kInfinity;
  for (Index i = 0; i < kLanes; ++i) peak = max(peak, real(peaks[i]));
  return peak == -kInfinity ? 0 : peak;
}

// The sum of exp(row - peak), or 1 if all are masked. The terms go to `weights`, if given.
INLINE real total_of(const real* row, Index count, real peak, real* weights) {
  real total = sum(count, [=](Index i) {
    Vector terms = exp(load(row + i, count - i, -kInfinity) - peak);
    if (weights) store(weights + i, terms, count - i);
    return terms;
  });
  return total == 0 ? 1 : total;
}

}  // namespace

KERNEL(cross_entropy) {
  const Index classes = call.operand(0).shape(1);
  call.parallel(call.operand(0).shape(0), kTaskValues / classes, [&](Index begin, Index end) {
    for (Index r = begin; r < end; ++r) {
      const real* row = call.operand(0).data() + r * classes;
      real& loss = call.result(0).data()[r] = 0;
      if (call.operand(2).data()[r] == 0) continue;
      real peak = peak_of(row, classes),
           chosen = row[std::clamp<Index>(call.operand(1).data()[r], 0, classes - 1)];
      loss = std::log(total_of(row, classes, peak, nullptr)) - (chosen - peak);
    }
  });
}

KERNEL(cross_entropy_backward) {
  const Index classes = call.operand(0).shape(1);
  call.parallel(call.operand(0).shape(0), kTaskValues / classes, [&](Index begin, Index end) {
    for (Index r = begin; r < end; ++r) {
      const real *row = call.operand(0).data() + r * classes, grad = call.operand(3).data()[r];
      real* out = call.result(0).data() + r * classes;
      if (call.operand(2).data()[r] == 0) {
        std::fill_n(out, classes, 0);
        continue;
      }
      real inverse = 1 / total_of(row, classes, peak_of(row, classes), out);
      Index label = call.operand(1).data()[r], inside = std::clamp<Index>(label, 0, classes - 1);
      real at_label = (out[inside] * inverse - (label == inside)) * grad;
      for_vectors(classes, [=](Index i, Index n) { store(out + i, load(out + i, n) * inverse * grad, n); });
      out[inside] = at_label;
    }
  });
}
