// Euclidean distances between two batches of float32 points, from their differences, and their gradient.
//
// The sums are in double, where no square overflows or vanishes.
#include "simd.h"

namespace {

constexpr Index kColumns = 32, kRows = 64, kParts = kColumns * sizeof(double) / VECTOR_BYTES;
typedef double Doubles __attribute__((vector_size(VECTOR_BYTES)));

struct Block {
  Doubles parts[kParts] = {};

  Block() = default;
  Block(const real* from, Index count) {
    double values[kColumns] = {};
    std::copy_n(from, count, values);
    std::memcpy(parts, values, sizeof values);
  }
};

// As in a product of (batch, rows, depth) and (batch, depth, columns), but with `term(left's place, right,
// own)` in place of a multiplication. `own` is from `owned`, which has the result's shape.
template <typename Term, typename Finish>
void add_up(const Call& call, const real* owned, const Term& term, const Finish& finish) {
  const Array left = call.operand(0), right = call.operand(1);
  const Index rows = left.shape(1), depth = left.shape(2), columns = right.shape(2),
              bands = divide_up(rows, kRows);
  call.parallel(left.shape(0) * bands, [&, depth](Index task) {
    const Index batch = task / bands, top = batch * rows + task % bands * kRows;
    std::vector<Block> blocks(depth);
    for (Index first = 0; first < columns; first += kColumns) {
      const Index count = min(kColumns, columns - first);
      for (Index k = 0; k < depth; ++k)
        blocks[k] = {right.data() + (batch * depth + k) * columns + first, count};
      for (Index row = top; row < min(top + kRows, (batch + 1) * rows); ++row) {
        const Block own = owned ? Block(owned + row * columns + first, count) : Block();
        Block sums;
        for (Index k = 0; k < depth; ++k)
#pragma GCC unroll 16
          for (Index j = 0; j < kParts; ++j)
            sums.parts[j] += term(row * depth + k, blocks[k].parts[j], own.parts[j]);
        double values[kColumns];
        std::memcpy(values, sums.parts, sizeof values);
        std::transform(values, values + count, call.result(0).data() + row * columns + first, finish);
      }
    }
  });
}

}  // namespace

// From the points and the others, transposed.
KERNEL(distances) {
  auto square = [points = call.operand(0).data()](Index at, Doubles others, Doubles) INLINED {
    const Doubles offsets = double(points[at]) - others;
    return offsets * offsets;
  };
  add_up(call, nullptr, square, [](double sum) { return std::sqrt(sum); });
}

// From (gradient, others, points, distances) to the gradient of the points. A distance of 0 gives none.
KERNEL(distances_backward) {
  auto pull =
      [grad = call.operand(0).data(), lengths = call.operand(3).data()](Index at, Doubles others, Doubles own)
          INLINED { return (lengths[at] == 0 ? 0 : double(grad[at]) / lengths[at]) * (own - others); };
  add_up(call, call.operand(2).data(), pull, [](double sum) { return sum; });
}
