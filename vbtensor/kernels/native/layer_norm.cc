// Layer and RMS norm on (rows, features), in float32. The options are `eps`, and `centred` for the first.
#include "moments.h"

namespace {

// Several at once, since each waits long for its square root.
constexpr Index kTogether = 8;

Moments measured(const real* row, Index width, bool centred, double eps) {
  const double first = centred ? row[0] : 0;
  Doubles gaps[2] = {}, squares[2] = {};
  Index i = 0;
  for (; i + kLanes <= width; i += kLanes)
    for (Index half : {0, 1}) {
      Doubles gap = widened(row + i + half * kLanes / 2) - first;
      gaps[half] += gap, squares[half] += gap * gap;
    }
  double sum = 0, square = 0;
  gaps[0] += gaps[1], squares[0] += squares[1];
  for (Index lane = 0; lane < kLanes / 2; ++lane) sum += gaps[0][lane], square += squares[0][lane];
  for (; i < width; ++i) sum += row[i] - first, square += (row[i] - first) * (row[i] - first);
  // Without centring, an infinity must spoil no other value than itself.
  return Moments(first, centred ? sum : 0, square, width, eps);
}

INLINE Vector standardised(const Moments& m, Vector x) {
  return ((x * real(.5) - m.origin) * m.scale - m.middle) * m.inverse;
}

Index height(Index rows, Index width) {
  return even(rows, std::clamp<Index>((1 << 15) / width, 16, kLongestSum), 1);
}

}  // namespace

// From (x, weight, bias) to the result and the moments, which are (rows, 6).
KERNEL(layer_norm) {
  const Index rows = call.operand(0).shape(0), width = call.operand(0).shape(1);
  const real *x = call.operand(0).data(), *weight = call.operand(1).data(), *bias = call.operand(2).data();
  real *y = call.result(0).data(), *kept = call.result(1).data();
  const bool centred = call.option("centred");
  const double eps = call.option("eps");
  call.parallel(rows, height(rows, width), [=](Index begin, Index end) {
    for (Index first = begin; first < end; first += kTogether) {
      const Index last = min(end, first + kTogether);
      for (Index row = first; row < last; ++row)
        measured(x + row * width, width, centred, eps).save(kept + 6 * row, 1);
      for (Index row = first; row < last; ++row)
        for_vectors(width, [=, m = Moments(kept + 6 * row, 1)](Index i, Index n) INLINED {
          Vector unit = standardised(m, load(x + row * width + i, n));
          store(y + row * width + i, unit * load(weight + i, n) + load(bias + i, n), n);
        });
    }
  });
}

// From (x, weight, moments, gradient) to the gradients of x, the weight and the bias.
KERNEL(layer_norm_backward) {
  const Index rows = call.operand(0).shape(0), width = call.operand(0).shape(1), pitch = whole_vectors(width);
  const real *xs = call.operand(0).data(), *weight = call.operand(1).data(), *kept = call.operand(2).data();
  const Index block = height(rows, width), blocks = divide_up(rows, block);
  const real share = real(1) / width, centring = call.option("centred") * share;
  Scratch sums(blocks * 2 * pitch);
  call.parallel(rows, block, [&](Index begin, Index end) {
    real *d_weight = sums + begin / block * 2 * pitch, *d_bias = d_weight + pitch;
    std::fill_n(d_weight, 2 * pitch, 0);
    Scratch scratch(2 * pitch);
    real *units = scratch, *weighted = units + pitch;
    for (Index row = begin; row < end; ++row) {
      const real *x = xs + row * width, *grad = call.operand(3).data() + row * width;
      real* d_x = call.result(0).data() + row * width;
      const Moments m(kept + 6 * row, 1);
      for_vectors(width, [=](Index i, Index n) INLINED {
        Vector unit = standardised(m, load(x + i, n, 2 * m.origin)), d = load(grad + i, n);
        store(d_weight + i, load(d_weight + i) + d * unit), store(d_bias + i, load(d_bias + i) + d);
        store(units + i, unit), store(weighted + i, d * load(weight + i, n));
      });
      const real mean = centring ? sum(width, [=](Index i) { return load(weighted + i); }) * centring : 0;
      const real along = sum(width, [=](Index i) { return load(weighted + i) * load(units + i); }) * share;
      for_vectors(width, [=, inverse = real(m.inverse_deviation())](Index i, Index n) INLINED {
        store(d_x + i, (load(weighted + i) - mean - load(units + i) * along) * inverse, n);
      });
    }
  });
  for (int i : {0, 1}) add_columns(sums + i * pitch, blocks, 2 * pitch, width, call.result(1 + i).data());
}
