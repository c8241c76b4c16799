// What the recurrent layers share. They work on (length, batch, features), and the option is `reverse`.
//
// The weight, their second operand, is packed once, where XLA packs it at every step. Sequences do not depend
// on each other, so each thread takes its own through all the steps and never waits. `live` is 0 past the end
// of a sequence. A weight too large for a thread's cache is shared out instead, and threads meet at each
// step.
#pragma once

#include "matmul.h"

struct Sizes {
  Index length, batch, hidden;
  bool reverse, is_wide;

  explicit Sizes(const Call& call)
      : length(call.operand(0).shape(0)),
        batch(call.operand(0).shape(1)),
        hidden(call.operand(1).shape(0)),
        reverse(call.option("reverse")),
        is_wide(call.operand(1).size() >= 1 << 20) {}

  Index place(Index step, Index sequence) const {
    return (reverse ? length - 1 - step : step) * batch + sequence;
  }
  Index group(const Call& call) const {
    return is_wide ? batch : max<Index>(divide_up(batch, call.threads()), 4);
  }

  // The two parts of a group's step: its product, and `body(sequence)` for each of its sequences.
  void product(const Call& call, Left a, const Right& b, Target c, Index rows, Index depth,
               bool add = false) const {
    if (!is_wide) return multiply(a, b, c, rows, depth, add);
    call.parallel(b.panels(), [&](Index panel) {
      multiply(a, b, c, rows, depth, add, b.first_column(panel) + 1, nullptr, panel);
    });
  }
  template <typename Body>
  void each(const Call& call, Index begin, Index end, const Body& body) const {
    call.parallel(end - begin, is_wide ? 4096 / hidden : batch, [&](Index first, Index last) {
      for (Index i = first; i < last; ++i) body(begin + i);
    });
  }
};
