// Resizing the middle axis of (outer, old, inner), by (new, taps) indices and weights.
// A weight of 0 reads nothing.
#include "simd.h"

KERNEL(resize) {
  const Array x = call.operand(0), indices = call.operand(1);
  const Index count = indices.shape(0), taps = indices.shape(1), inner = x.shape(2);
  call.parallel(x.shape(0) * count, (1 << 15) / inner, [&, count, taps, inner](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      const real *from = x.data() + row / count * x.shape(1) * inner,
                 *weights = call.operand(2).data() + row % count * taps;
      const std::int32_t* places = indices.data<std::int32_t>() + row % count * taps;
      real* to = call.result(0).data() + row * inner;
      for_vectors(inner, [=](Index i, Index n) INLINED {
        Vector sum = -Vector{};
        for (Index tap = 0; tap < taps; ++tap)
          sum += weights[tap] == 0 ? Vector{} : weights[tap] * load(from + places[tap] * inner + i, n);
        store(to + i, sum, n);
      });
    }
  });
}
