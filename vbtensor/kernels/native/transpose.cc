// The last two axes of (batch, rows, columns), exchanged. XLA fuses this with its neighbours, and the whole
// loop then runs one element at a time.
#include "simd.h"

KERNEL(transpose) {
  constexpr Index kTile = 16, kTaskValues = 1 << 15;
  const Index batch = call.operand(0).shape(0), rows = call.operand(0).shape(1),
              columns = call.operand(0).shape(2);
  const real* x = call.operand(0).data();
  real* y = call.result(0).data();
  call.parallel(batch, divide_up(kTaskValues, rows * columns), [=](Index begin, Index end) {
    for (Index n = begin; n < end; ++n) {
      const real* __restrict from = x + n * rows * columns;
      real* __restrict to = y + n * rows * columns;
      for (Index top = 0; top < rows; top += kTile) {
        const Index bottom = min(rows, top + kTile);
        for (Index column = 0; column < columns; ++column)
          for (Index row = top; row < bottom; ++row) to[column * rows + row] = from[row * columns + column];
      }
    }
  });
}
