// A product with a few rows, as in generating text. It is bound by memory, so the right operand is read once,
// in place and in order.
#pragma once

#include "simd.h"

// c = a @ b, where b holds `real` or `Half` values.
template <typename T>
struct FewRows {
  const real* a;
  const T* b;
  real* c;
  Index rows, depth, columns;

  // The sum is split, by the shapes alone, so that each task reads one stretch of b.
  void run(const Call& call) const {
    const Index width = even(columns, 4096, kLanes), across = divide_up(columns, width),
                size = rows * columns;
    const Index pairs = divide_up(depth, 2 * std::clamp<Index>(kTask / width, 64, kLongestSum));
    const Index height = divide_up(depth, 2 * pairs * kAtOnce) * kAtOnce, shares = divide_up(depth, height);
    Scratch sums(shares * size);
    call.parallel(shares * across, [&](Index task) {
      const Index share = task / across, column = task % across * width, count = min(width, columns - column);
      real* to = sums + share * size + column;
      for (Index row = 0; row < rows; ++row) std::fill_n(to + row * columns, count, 0);
      const Index first = share * height, end = min(depth, first + height), apart = (end - first) / kAtOnce;
      for (Index k = first; k < first + apart; ++k) add_scaled<kAtOnce>(k, apart, column, count, to);
      for (Index k = first + apart * kAtOnce; k < end; ++k) add_scaled<1>(k, 0, column, count, to);
    });
    add_columns(sums, shares, size, size, c);
  }

  // For a b that is (columns, depth).
  void run_turned(const Call& call) const {
    call.parallel(columns, even(columns, kTask / depth, kAtOnce), [&](Index first, Index end) {
      const Index apart = (end - first) / kAtOnce;
      for (Index column = first; column < first + apart; ++column) dot<kAtOnce>(column, apart);
      for (Index column = first + apart * kAtOnce; column < end; ++column) dot<1>(column, 0);
    });
  }

 private:
  static constexpr Index kTask = 1 << 18;  // values of b
  static constexpr int kAtOnce = 4;        // rows of b, far enough apart for the CPU to fetch ahead in each
  static constexpr Index kAhead = 1024 / sizeof(T);

  template <int kCount>
  void add_scaled(Index k, Index apart, Index column, Index count, real* to) const {
    const T* from = b + k * columns + column;
    const Index pitch = apart * columns;
    for (Index row = 0; row < rows; ++row, to += columns) {
      Vector factors[kCount];
      for (int i = 0; i < kCount; ++i) factors[i] = splat(a[row * depth + k + i * apart]);
      for_vectors(count, [&](Index j, Index n) INLINED {
        Vector sum = load(to + j, n);
#pragma GCC unroll 4
        for (int i = 0; i < kCount; ++i) {
          __builtin_prefetch(from + i * pitch + j + kAhead);
          sum += factors[i] * load(from + i * pitch + j, n);
        }
        store(to + j, sum, n);
      });
    }
  }

  template <int kCount>
  void dot(Index column, Index apart) const {
    const T* from = b + column * depth;
    for (Index row = 0; row < rows; ++row) {
      Vector sums[kCount] = {};
      for (Index first = 0; first < depth; first += kLongestSum * kLanes) {
        Vector parts[kCount] = {};
        for_vectors(min(kLongestSum * kLanes, depth - first), [&](Index k, Index n) INLINED {
          const Vector x = load(a + row * depth + first + k, n);
#pragma GCC unroll 4
          for (int i = 0; i < kCount; ++i) {
            __builtin_prefetch(from + i * apart * depth + first + k + kAhead);
            parts[i] += x * load(from + i * apart * depth + first + k, n);
          }
        });
        for (int i = 0; i < kCount; ++i) sums[i] += parts[i];
      }
      for (int i = 0; i < kCount; ++i)
        c[row * columns + column + i * apart] = across(sums[i], [](Vector x, Vector y) { return x + y; });
    }
  }
};
