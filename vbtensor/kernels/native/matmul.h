// The matrix product inside convolution, attention and the LSTM, on one thread.
//
// Its left operand is read in place through two tables of offsets. So a transpose, or the matrix of an
// image's patches, costs no copy.
#pragma once

#include <utility>

#include "simd.h"

using Offsets = std::vector<Index>;

// 0, step, 2 * step and so on.
inline Offsets steps(Index count, Index step) {
  Offsets offsets(count);
  for (Index i = 0; i < count; ++i) offsets[i] = i * step;
  return offsets;
}

// Every sum of an outer and an inner offset, the inner changing faster.
inline Offsets operator*(const Offsets& outer, const Offsets& inner) {
  Offsets offsets(outer.size() * inner.size());
  Index* next = offsets.data();
  for (Index a : outer)
    for (Index b : inner) *next++ = a + b;
  return offsets;
}

// Entry (i, k) is data[rows[i] + columns[k]].
template <typename T>
struct Entries {
  const T* data;
  const Index *rows, *columns;
};
using Left = Entries<real>;

// Entry (i, j) is data[rows[i] + j].
template <typename T>
struct Rows {
  T* data;
  const Index* rows;
};
using Target = Rows<real>;

// Where the CPU multiplies pairs of bfloat16, each `real` of both operands is two terms of the sum.
#if defined(HALVES) && defined(__AVX512BF16__) && VECTOR_BYTES == 64
constexpr Index kTerms = 2;

INLINE void add_product(Vector& sum, const real* a, Vector b) {
  Integer pair;
  std::memcpy(&pair, a, sizeof pair);
  Vector total = sum;
  asm("vdpbf16ps %2, %1, %0" : "+v"(total) : "v"(Integers{} + pair), "v"(b));
  sum = total;
}
#else
constexpr Index kTerms = 1;

INLINE void add_product(Vector& sum, const real* a, Vector b) { sum += *a * b; }
#endif

// A tile of the result, with a row of the right operand and one number of the left, fills the registers.
#if VECTOR_BYTES == 64 || defined(__aarch64__)
constexpr Index kPanel = 4, kSums = 24;
#else
constexpr Index kPanel = 2, kSums = 12;
#endif

// The right operand, copied into panels of a few vectors' width that a tile reads straight through.
class Right {
 public:
  Right(Index depth, Index width)
      : depth_(depth), vectors_(divide_up(width, kLanes)), width_(width), data_(depth * vectors_ * kLanes) {}

  // A last panel of one vector would be slow, so with narrow panels it joins the one before.
  Index panels() const { return kPanel == 2 ? max<Index>(vectors_ / 2, 1) : divide_up(vectors_, kPanel); }
  Index first_column(Index panel) const { return panel * kPanel * kLanes; }
  Index vectors(Index panel) const { return panel + 1 < panels() ? kPanel : vectors_ - panel * kPanel; }
  Index columns(Index panel) const { return min(vectors(panel) * kLanes, width_ - first_column(panel)); }
  real* data(Index panel) const { return data_ + first_column(panel) * depth_; }

  // Entry (k, j) becomes from[rows[k] + j * step], for the first `depth` rows.
  void fill(Index panel, const real* from, const Index* rows, Index step, Index depth) const {
    Index width = vectors(panel) * kLanes, count = columns(panel);
    real* to = data(panel);
    for (Index k = fill_turned(to, from + first_column(panel) * step, rows, step, depth, count, width);
         k < depth; ++k) {
      const real* row = from + rows[k] + first_column(panel) * step;
      to = data(panel) + k * width;
      if (step == 1) {
        for (Index j = 0; j < width; j += kLanes) store(to + j, load(row + j, count - j));
      } else {
        store(to + width - kLanes, Vector{});
        for (Index j = 0; j < count; ++j) to[j] = row[j * step];
      }
    }
  }
  void fill(const real* from, const Index* rows, Index step, Index depth) const {
    // Rows are read from end to end, a few at a time, which lets the CPU fetch them ahead.
    const Index last = panels() - 1, rest = columns(last), width = whole_vectors(rest), size = depth_;
    real *const to = data(0), *const end = data(last);
    for (Index k = 0; k < depth && step == 1; ++k) {
      const real *row = from + rows[k], *later = from + rows[min(k + 8, depth - 1)];
      for (Index j = 0; j < first_column(last) + rest; j += 64 / sizeof(real)) __builtin_prefetch(later + j);
      for (Index j = 0; j < first_column(last); j += kPanel * kLanes)
        std::memcpy(to + j * size + k * kPanel * kLanes, row + j, kPanel * sizeof(Vector));
      row += first_column(last);
      for_vectors(rest, [=](Index j, Index n) INLINED { store(end + k * width + j, load(row + j, n)); });
    }
    for (Index panel = 0; panel <= last && step != 1; ++panel) fill(panel, from, rows, step, depth);
  }
  void fill(const Call& call, const real* from, const Index* rows, Index step) const {
    call.parallel(panels(), (1 << 15) / (kPanel * kLanes * depth_ + 1), [&](Index begin, Index end) {
      for (Index panel = begin; panel < end; ++panel) fill(panel, from, rows, step, depth_);
    });
  }

 private:
  // The first rows of a transposed operand, as far as they lie side by side, in squares. Gives their number.
  static Index fill_turned(real* to, const real* from, const Index* rows, Index step, Index depth,
                           Index count, Index width) {
    typedef real Four __attribute__((vector_size(4 * sizeof(real))));
    auto follows = [&](Index k) { return rows[k + 1] == rows[k] + 1; };
    Index end = 0;
    while (step != 1 && end + 4 <= depth && follows(end) && follows(end + 1) && follows(end + 2)) end += 4;
    for (Index k = 0; k < end && count < width; ++k) store(to + (k + 1) * width - kLanes, Vector{});
    Index j = 0;
    for (; j + 4 <= count; j += 4)
      for (Index k = 0; k < end; k += 4) {
        const real* square = from + j * step + rows[k];
        __builtin_prefetch(square + (4 + k / 4 % 4) * step);
        Four v[4];
        for (int i = 0; i < 4; ++i) std::memcpy(v + i, square + i * step, sizeof(Four));
        const Four a = {v[0][0], v[1][0], v[0][1], v[1][1]}, b = {v[2][0], v[3][0], v[2][1], v[3][1]};
        const Four c = {v[0][2], v[1][2], v[0][3], v[1][3]}, d = {v[2][2], v[3][2], v[2][3], v[3][3]};
        const Four turned[] = {{a[0], a[1], b[0], b[1]},
                               {a[2], a[3], b[2], b[3]},
                               {c[0], c[1], d[0], d[1]},
                               {c[2], c[3], d[2], d[3]}};
        for (int i = 0; i < 4; ++i) std::memcpy(to + (k + i) * width + j, turned + i, sizeof(Four));
      }
    for (; j < count; ++j)
      for (Index k = 0; k < end; ++k) to[k * width + j] = from[j * step + rows[k]];
    return end;
  }

  Index depth_, vectors_, width_;
  Scratch data_;
};

// Memory that will be read soon. The tiles ask for it line by line as they compute, so that no one waits.
class Ahead {
 public:
  using Lines = const char* const*;

  void add(const void* data, Index bytes) {
    const char* first = static_cast<const char*>(data);
    for (Index at = -(reinterpret_cast<std::uintptr_t>(data) % 64); at < bytes; at += 64)
      lines_.push_back(first + at);
  }

  // So many lines, or null if none is left.
  Lines take(Index count) {
    if (taken_ >= Index(lines_.size())) return lines_.clear(), taken_ = 0, nullptr;
    if (taken_ + count > Index(lines_.size())) lines_.resize(taken_ + count, lines_.back());
    return lines_.data() + std::exchange(taken_, taken_ + count);
  }

 private:
  std::vector<const char*> lines_;
  Index taken_ = 0;
};

// Short of registers, GCC would read the vector again for each product, which takes half as long again.
INLINE Vector in_a_register(Vector v) {
#if defined(__AVX512F__) || defined(__AVX__) && VECTOR_BYTES <= 32
  asm("" : "+v"(v));
#endif
  return v;
}

// Up to kRows rows of the result, in one panel. Rows past `count` repeat the last and are not stored.
template <int kRows, int kVectors, bool kFetches = false>
void multiply_tile(Left a, const real* b, Target c, Index count, Index depth, Index width, bool add,
                   Ahead::Lines lines) {
  Vector sums[kRows][kVectors] = {};
  const real* rows[kRows];
#pragma GCC unroll 8
  for (Index i = 0; i < kRows; ++i) {
    rows[i] = a.data + a.rows[min(i, count - 1)];
    for (Index j = 0; j < kVectors * kLanes; j += 64 / sizeof(real))
      __builtin_prefetch(c.data + c.rows[min(i, count - 1)] + j, 1);
  }
  auto step = [&](Index column) INLINED {
    Vector right[kVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) right[j] = in_a_register(load(b + j * kLanes));
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i)
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) add_product(sums[i][j], rows[i] + column, right[j]);
    b += kVectors * kLanes;
  };
  for (Index pair = 0; pair < depth / 2; ++pair) {
    if (kFetches) __builtin_prefetch(lines[pair], 0, 2);
    step(a.columns[2 * pair]), step(a.columns[2 * pair + 1]);
  }
  if (depth % 2) step(a.columns[depth - 1]);
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    if (i >= count) break;
    real* row = c.data + c.rows[i];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      Index lanes = j + 1 < kVectors ? kLanes : width - j * kLanes;
      store(row + j * kLanes, add ? sums[i][j] + load(row + j * kLanes, lanes) : sums[i][j], lanes);
    }
  }
}

template <int kVectors>
void multiply_panel(Left a, const real* b, Target c, Index rows, Index depth, Index width, bool add,
                    Ahead* ahead) {
  constexpr int kRows = min<Index>(kSums / kVectors, kVectors == 1 ? 8 : 6);
  for (; rows > 0; rows -= kRows, a.rows += kRows, c.rows += kRows) {
    const Ahead::Lines lines = ahead && rows > 4 && kVectors > 1 ? ahead->take(depth / 2) : nullptr;
    auto tile = lines      ? multiply_tile<kRows, kVectors, (kVectors > 1)>
                : rows > 4 ? multiply_tile<kRows, kVectors>
                           : multiply_tile<4, kVectors>;
    tile(a, b, c, rows, depth, width, add, lines);
  }
}

// c = a @ b, or with `add` c += a @ b, over the first `depth` rows of b. Panels before `first`, and from
// column `skip` on, are left out.
inline void multiply(Left a, const Right& b, Target c, Index rows, Index depth, bool add = false,
                     Index skip = std::numeric_limits<Index>::max(), Ahead* ahead = nullptr,
                     Index first = 0) {
  static constexpr decltype(&multiply_panel<1>) by_width[] = {multiply_panel<1>, multiply_panel<2>,
                                                              multiply_panel<3>, multiply_panel<kPanel>};
  for (Index panel = first; panel < b.panels() && b.first_column(panel) < skip; ++panel) {
    Target part = {c.data + b.first_column(panel), c.rows};
    for (Index k = 0; k == 0 || k < depth; k += kLongestSum)
      by_width[b.vectors(panel) - 1]({a.data, a.rows, a.columns + k},
                                     b.data(panel) + k * b.vectors(panel) * kLanes, part, rows,
                                     min(kLongestSum, depth - k), b.columns(panel), add || k, ahead);
  }
}
