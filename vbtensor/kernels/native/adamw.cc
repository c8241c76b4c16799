// The update of adamw.py for a whole group of parameters, in place and in one pass over memory. XLA makes a
// pass for each result, and copies a weight that the backward pass might still be reading.
//
// The operands are the rate, the bias corrections (2, steps), each parameter's gradient, and then the
// results. The options are both betas, eps, the decoupled and the coupled decay, and the number of
// parameters. Then come four for each: its column of corrections, its result, its momentum's (the velocity's
// is next), and its start in those two, which small parameters share.
#include "simd.h"

namespace {

constexpr Index kTaskValues = 1 << 15;

struct Piece {
  real *param, *momentum, *velocity;
  const real* gradient;
  Index size;
  real c1, c2;
};

}  // namespace

KERNEL(adamw) {
  const real rate = *call.operand(0).data(), *corrections = call.operand(1).data();
  const real beta1 = call.option(0), beta2 = call.option(1), rest1 = 1 - call.option(0),
             rest2 = 1 - call.option(1);
  const real eps = call.option(2), decay = call.option(3), coupled = call.option(4);
  std::vector<Piece> pieces;
  std::vector<Index> task_ends = {0};
  for (Index i = 0, pending = 0; i < call.option(5); ++i) {
    auto field = [&](int which) { return Index(call.option(6 + 4 * i + which)); };
    const real* gradient = call.operand(2 + i).data();
    Index size = call.operand(2 + i).size();
    for (Index at = 0; at < size; at += kTaskValues) {
      pieces.push_back({call.result(field(1)).data() + at, call.result(field(2)).data() + field(3) + at,
                        call.result(field(2) + 1).data() + field(3) + at, gradient + at,
                        min(kTaskValues, size - at), corrections[field(0)],
                        corrections[call.operand(1).shape(1) + field(0)]});
      if ((pending += pieces.back().size) >= kTaskValues) task_ends.push_back(pieces.size()), pending = 0;
    }
  }
  if (task_ends.back() < Index(pieces.size())) task_ends.push_back(pieces.size());

  call.parallel(task_ends.size() - 1, [=, &pieces, &task_ends](Index task) {
    for (Index k = task_ends[task]; k < task_ends[task + 1]; ++k) {
      const Piece x = pieces[k];
      for_vectors(x.size, [=](Index i, Index n) {
        Vector p = load(x.param + i, n), g = load(x.gradient + i, n);
        if (coupled != 0) g += coupled * p;
        Vector m = beta1 * load(x.momentum + i, n) + rest1 * g,
               v = beta2 * load(x.velocity + i, n) + rest2 * (g * g);
        Vector direction = (m * x.c2) / (x.c1 * (sqrt(v * x.c2) + eps * x.c2));
        store(x.param + i, p - rate * (direction + decay * p), n);
        store(x.momentum + i, m, n), store(x.velocity + i, v, n);
      });
    }
  });
}
