// The order of (outer, count, inner) along the middle axis, or with a `sign` of -1 the reverse. Equal values
// keep their places, and NaN counts as the largest, but is the argmin too.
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

// Each value becomes an integer of the same rank, with its place in the lower bits.
KERNEL(argsort) {
  using Key = std::conditional_t<kDouble, __int128, std::int64_t>;
  constexpr Integer kMost = std::numeric_limits<Integer>::max();
  const Array x = call.operand(0);
  const Index count = x.shape(1), inner = x.shape(2);
  const Integer sign = call.option("sign");
  call.parallel(x.shape(0) * inner, 4096 / count, [&](Index begin, Index end) {
    std::vector<Key> keys(count);
    for (Index lane = begin; lane < end; ++lane) {
      const Index first = lane / inner * count * inner + lane % inner;
      for (Index i = 0; i < count; ++i) {
        const real value = x.data()[first + i * inner];
        Integer bits;
        std::memcpy(&bits, &value, sizeof bits);
        const Integer rank = value != value ? kMost : value == 0 ? 0 : bits < 0 ? -(bits & kMost) : bits;
        keys[i] = Key(sign * rank) * (Key(1) << 32) + i;
      }
      std::sort(keys.begin(), keys.end());
      for (Index i = 0; i < count; ++i)
        call.result(0).data<std::int32_t>()[first + i * inner] = std::int32_t(keys[i]);
    }
  });
}
