// What the recurrent layers share. They work on (length, batch, features), and the option is `reverse`.
//
// The weight, their second operand, is packed once, where XLA packs it at every step. Sequences do not depend
// on each other, so each thread takes its own through all the steps and never waits. `live` is 0 past the end
// of a sequence.
#pragma once

#include "matmul.h"

struct Sizes {
  Index length, batch, hidden;
  bool reverse;

  explicit Sizes(const Call& call)
      : length(call.operand(0).shape(0)),
        batch(call.operand(0).shape(1)),
        hidden(call.operand(1).shape(0)),
        reverse(call.option("reverse")) {}

  Index place(Index step, Index sequence) const {
    return (reverse ? length - 1 - step : step) * batch + sequence;
  }
  Index group(const Call& call) const { return max<Index>(divide_up(batch, call.threads()), 4); }
};
