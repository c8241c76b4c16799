// Where (outer, count, inner) has its largest value along the middle axis, or with a `sign` of -1 its least.
// The first wins a tie, and NaN wins over numbers.
#include "simd.h"

namespace {

// For each lane, the best value so far and its place.
struct Leaders {
  Vector best = splat(-kInfinity);
  Integers place = {};

  INLINE void see(Vector values, Integers places) {
    const Integers stays = (Integers)((values <= best) | (best != best));
    best = stays ? best : values, place = stays ? place : places;
  }
};

INLINE Index along_a_row(const real* row, Index count, real sign) {
  Leaders lanes;
  Integers first;
  for (Index i = 0; i < kLanes; ++i) first[i] = i;
  for_vectors(count, [&](Index i, Index n) INLINED {
    lanes.see(sign * load(row + i, n, -sign * kInfinity), first + Integer(i));
  });
  const Vector best =
      splat(across(lanes.best, [](Vector a, Vector b) { return (a >= b) | (a != a) ? a : b; }));
  const Integers places =
      (lanes.best == best) | (lanes.best != lanes.best) ? lanes.place : Integers{} + Integer(count);
  Integer place = count;
  for (Index i = 0; i < kLanes; ++i) place = min(place, Integer(places[i]));
  return place;
}

}  // namespace

KERNEL(argmax) {
  constexpr Index kWidth = 256;  // columns of a task
  const Array x = call.operand(0);
  const Index count = x.shape(1), inner = x.shape(2), pieces = divide_up(inner, kWidth);
  const real sign = call.option("sign");
  call.parallel(x.shape(0) * pieces, (1 << 15) / count / min(inner, kWidth), [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) {
      const Index outer = task / pieces, column = task % pieces * kWidth, width = min(kWidth, inner - column);
      const real* from = x.data() + outer * count * inner + column;
      std::int32_t* to = call.result(0).data<std::int32_t>() + outer * inner + column;
      if (inner == 1) {
        *to = along_a_row(from, count, sign);
        continue;
      }
      Leaders leaders[kWidth / kLanes];
      for (Index k = 0; k < count; ++k, from += inner)
        for_vectors(width, [&](Index i, Index n) INLINED {
          leaders[i / kLanes].see(sign * load(from + i, n), Integers{} + Integer(k));
        });
      for (Index i = 0; i < width; ++i) to[i] = leaders[i / kLanes].place[i % kLanes];
    }
  });
}
