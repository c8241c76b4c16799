// From x (batch, length, heads, width) and the cosines and sines (1 or batch, length, width / 2) to x,
// turned.
#include "simd.h"

KERNEL(rotary) {
  const Array x = call.operand(0), cosines = call.operand(1), sines = call.operand(2);
  const Index heads = x.shape(2), half = x.shape(3) / 2, angles = cosines.size() / half;
  call.parallel(x.shape(0) * x.shape(1), (1 << 14) / (heads * half), [&](Index begin, Index end) {
    for (Index row = begin * heads; row < end * heads; ++row) {
      const Index angle = row / heads % angles * half;
      const real *from = x.data() + 2 * half * row, *cos = cosines.data() + angle,
                 *sin = sines.data() + angle;
      real* to = call.result(0).data() + 2 * half * row;
      for_vectors(half, [=](Index i, Index n) INLINED {
        const Vector a = load(from + i, n), b = load(from + half + i, n), c = load(cos + i, n),
                     s = load(sin + i, n);
        store(to + i, a * c - b * s, n), store(to + half + i, b * c + a * s, n);
      });
    }
  });
}
