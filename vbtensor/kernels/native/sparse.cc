// Products with a CSR matrix. The operands are its values, the dense factor, its row pointers and its
// columns.
#include "simd.h"

namespace {

// JAX lets a user swap the arrays of a pytree for any others. So, as in XLA, no index can leave its array.
struct Csr {
  const real* values;
  const std::uint32_t *pointers, *columns;
  std::uint32_t rows, entries, last_column;

  Csr(const Call& call, Index width)
      : values(call.operand(0).data()),
        pointers(call.operand(2).data<std::uint32_t>()),
        columns(call.operand(3).data<std::uint32_t>()),
        rows(call.operand(2).size() - 1),
        entries(min(call.operand(0).size(), call.operand(3).size())),
        last_column(width - 1) {}

  Index start(Index row) const { return min(pointers[min<Index>(row, rows)], entries); }
  Index column(Index entry) const { return min(columns[entry], last_column); }
};

// Some vectors of a row of sparse @ dense, summed in registers. `size` values may be read from `dense` on.
template <int kVectors>
INLINE void sum_row(const Csr& csr, Index begin, Index end, const real* dense, Index width, Index size,
                    real* out, Index lanes) {
  constexpr Index kAhead = 12;
  if (kVectors > 1) lanes = kLanes;
  for (Index first = begin; first == begin || first < end; first += kLongestSum) {
    Vector sums[kVectors] = {};
    for (Index entry = first; entry < min(end, first + kLongestSum); ++entry) {
      const real* ahead = dense + csr.column(min<Index>(entry + kAhead, csr.entries - 1)) * width;
      Index row = csr.column(entry) * width;
#pragma GCC unroll 8
      for (int j = 0; j < kVectors; ++j) {
        if (j * VECTOR_BYTES % 64 == 0) __builtin_prefetch(ahead + j * kLanes);
        sums[j] += csr.values[entry] * load(dense + row + j * kLanes, kVectors > 1 ? kLanes : size - row);
      }
    }
#pragma GCC unroll 8
    for (int j = 0; j < kVectors; ++j)
      store(out + j * kLanes, first == begin ? sums[j] : sums[j] + load(out + j * kLanes, lanes), lanes);
  }
}

// Bit i says whether inputs[i] is not zero, for up to 32 inputs.
INLINE std::uint32_t firing_bits(const real* inputs, Index count) {
  Integers place, bits = {};
  for (Index i = 0; i < kLanes; ++i) place[i] = 1 << i;
  for_vectors(
      count, [&](Index i, Index n) { bits |= (Integers)(load(inputs + i, n) != 0) & (place << Integer(i)); });
  std::uint32_t all = 0;
  for (Index i = 0; i < kLanes; ++i) all |= bits[i];
  return all;
}

// total = inputs @ sparse over the rows from `begin` to `end`, by visiting only those whose input is not
// zero.
void follow_spikes(const Csr csr, const real* inputs, Index begin, Index end, real* total) {
  constexpr Index kBlock = 8192, kAhead = 6, kLine = 16;
  std::fill_n(total, Index{csr.last_column} + 1, 0);
  for (; begin < end; begin += kBlock) {
    // Listing the firing rows first tells what to fetch ahead.
    std::int32_t firing[kBlock];
    Index count = 0;
    for (Index row = begin; row < min(end, begin + kBlock); row += 32) {
      std::uint32_t bits =
          end - row >= 32 ? firing_bits(inputs + row, 32) : firing_bits(inputs + row, end - row);
      for (; bits; bits &= bits - 1) firing[count++] = row + __builtin_ctz(bits);
    }
    for (Index i = 0; i < count; ++i) {
      Index ahead = csr.start(firing[min(i + kAhead, count - 1)]);
      for (Index entry = ahead; entry < ahead + 3 * kLine; entry += kLine)
        __builtin_prefetch(csr.values + entry), __builtin_prefetch(csr.columns + entry);
      real input = inputs[firing[i]];
      for (Index entry = csr.start(firing[i]), last = csr.start(firing[i] + 1); entry < last; ++entry)
        total[csr.column(entry)] += input * csr.values[entry];
    }
  }
}

}  // namespace

KERNEL(sparse_dense) {
  const real* dense = call.operand(1).data();
  const Index width = call.operand(1).shape(1), size = call.operand(1).size();
  const Csr csr(call, call.operand(1).shape(0));
  Index row_cost = (csr.entries / csr.rows + 1) * whole_vectors(width);
  call.parallel(csr.rows, (1 << 17) / row_cost, [=, &call](Index first, Index last) {
    for (Index row = first; row < last; ++row) {
      Index begin = csr.start(row), end = csr.start(row + 1), j = 0;
      real* out = call.result(0).data() + row * width;
      for (; j + 8 * kLanes <= width; j += 8 * kLanes)
        sum_row<8>(csr, begin, end, dense + j, width, size - j, out + j, width - j);
      for (; j + 2 * kLanes <= width; j += 2 * kLanes)
        sum_row<2>(csr, begin, end, dense + j, width, size - j, out + j, width - j);
      for (; j < width; j += kLanes)
        sum_row<1>(csr, begin, end, dense + j, width, size - j, out + j, width - j);
    }
  });
}

KERNEL(dense_sparse) {
  Array dense = call.operand(1), result = call.result(0);
  const Index rows = dense.shape(1), width = result.shape(1);
  const Csr csr(call, width);
  if (dense.shape(0) == 1 && csr.entries >= 1 << 20) {  // in two halves, which two threads can share
    Scratch second(width);
    call.parallel(2, [&](Index half) {
      follow_spikes(csr, dense.data(), rows * half / 2, rows * (half + 1) / 2, half ? second : result.data());
    });
    return add_rows(second, 1, width, result.data());
  }
  call.parallel(dense.shape(0), (1 << 14) / (rows + width), [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i)
      follow_spikes(csr, dense.data() + i * rows, 0, rows, result.data() + i * width);
  });
}
