// A matrix product of any size, in blocks that fit the caches and shared out among the threads.
#pragma once

#include "matmul.h"

// Entry (k, j) is data[rows[k] + j * step]. A plain or transposed matrix may be in `halves` instead.
struct Source {
  const real* data;
  const Index* rows;
  Index step;
  const Half* halves = nullptr;

  Source from(Index k, Index j) const {
    return {data ? data + j * step : data, rows + k, step, halves ? halves + j * step : halves};
  }

  // Its first `depth` rows and `width` columns, into `right` by way of `room`.
  void widen(Index depth, Index width, real* room, const Right& right) const {
    const bool turned = step != 1;
    const Index lines = turned ? width : depth, length = turned ? depth : width;
    for (Index i = 0; i < lines; ++i) {
      const Half* line = halves + (turned ? rows[0] + i * step : rows[i]);
      for_vectors(length,
                  [&](Index j, Index n) INLINED { store(room + i * length + j, load(line + j, n), n); });
    }
    right.fill(room, steps(depth, turned ? 1 : width).data(), turned ? depth : 1, depth);
  }
};

// c = a @ b, or with `adds` c += a @ b. Each task packs the part of b that it needs, so no task waits for
// another.
struct Product {
  Left a;
  Source b;
  Target c;
  Index rows, depth, columns;
  bool adds = false;

  void run(const Call& call) const {
    run(call, [](Index, Index, Index) {});
  }

  // Calls `finish(row, column, count)` on every piece of a row of c, while that is in the cache.
  template <typename Finish>
  void run(const Call& call, const Finish& finish) const {
    const Index size = rows * columns, shares = this->shares(), share_depth = divide_up(depth, shares);
    const auto [height, width] = task_shape(call.threads());
    const Index down = divide_up(rows, height), across = divide_up(columns, width);
    const Offsets other_rows = steps(shares > 1 ? rows : 0, columns);
    Scratch others((shares - 1) * size);
    call.parallel(shares * down * across, [&, height = height, width = width](Index task) {
      const Index column = task % across * width, row = task / across % down * height,
                  share = task / across / down;
      const Index first = share * share_depth, count = min(width, columns - column);
      const Target to = share ? Target{others + (share - 1) * size, other_rows.data()} : c;
      const Product part = {{a.data, a.rows + row, a.columns + first},
                            b.from(first, column),
                            {to.data + column, to.rows + row},
                            min(height, rows - row),
                            min(share_depth, depth - first),
                            count,
                            adds && !share};
      part.run_here([&](Index i) {
        if (shares == 1) finish(row + i, column, count);
      });
    });
    if (shares == 1) return;
    call.parallel(rows, (1 << 14) / columns, [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        for (Index share = 1; share < shares; ++share)
          add_rows(others + (share - 1) * size + row * columns, 1, columns, c.data + c.rows[row]);
        finish(row, 0, columns);
      }
    });
  }

 private:
  static constexpr Index kWidth = kPanel * kLanes;
  static constexpr Index kStrip = 12;       // rows of a that stay in the first cache
  static constexpr Index kTurned = 96;      // rows of a transposed a that are copied at once
  static constexpr Index kBlock = 3 << 14;  // values of b that stay in the second cache

  // A long sum with a small result is split, by the shapes alone, so that the threads have work.
  Index shares() const {
    const Index most = min({depth / kLongestSum, (1 << 18) / (rows * columns), Index(16)});
    return most < 2 ? 1 : most / 2 * 2;
  }

  static Index block_depth(Index depth) { return even(max<Index>(depth, 1), kLongestSum, 4); }

  std::pair<Index, Index> task_shape(Index threads) const {
    Index height = rows, width = even(columns, kBlock / block_depth(divide_up(depth, shares())), kWidth);
    auto tasks = [&] { return shares() * divide_up(rows, height) * divide_up(columns, width); };
    const Index wanted = threads * std::clamp<Index>(rows * columns * depth / threads >> 22, 1, 2);
    while (tasks() < wanted || (tasks() % threads && tasks() < 8 * threads)) {
      // Cutting the rows costs more than cutting the columns, since b is packed again.
      if (height > max(2 * width, kTurned) || (width <= kWidth && height > kStrip)) {
        height = min(height - 1, even(rows, height - kStrip, kStrip));
      } else if (width > kWidth) {
        width = even(columns, width - kWidth, kWidth);
      } else {
        break;
      }
    }
    return {height, width};
  }

  template <typename Finish>
  void run_here(const Finish& finish) const {
    const Index step = block_depth(depth);
    const bool turned = rows > 1 && a.rows[1] == a.rows[0] + 1;
    const Offsets in_strip = steps(kStrip, 1), along = steps(turned ? step : 0, kStrip);
    Right right(step, columns);
    Scratch strips(turned ? kTurned * step : 0), widened(b.halves ? step * columns : 0);
    for (Index k = 0; k == 0 || k < depth; k += step) {
      const Index count = min(step, depth - k);
      if (b.halves) {
        b.from(k, 0).widen(count, columns, widened, right);
      } else {
        right.fill(b.data, b.rows + k, b.step, count);
      }
      for (Index i = 0; i < rows; i += kStrip) {
        const Index height = min(kStrip, rows - i);
        Left left = {a.data, a.rows + i, a.columns + k};
        if (turned) {
          if (i % kTurned == 0) copy_strips(left, min(kTurned, rows - i), count, strips);
          left = {strips + i % kTurned * count, in_strip.data(), along.data()};
        }
        multiply(left, right, {c.data, c.rows + i}, height, count, adds || k > 0);
        for (Index row = i; row < i + height && k + count == depth; ++row) finish(row);
      }
    }
  }

  static void copy_strips(Left from, Index height, Index count, real* to) {
    bool joined[kTurned / kStrip];  // whether a strip's rows lie side by side
    for (Index i = 0; i < height; i += kStrip) {
      joined[i / kStrip] = i + kStrip <= height;
      for (Index j = 1; j < kStrip && joined[i / kStrip]; ++j)
        joined[i / kStrip] = from.rows[i + j] == from.rows[i] + j;
    }
    for (Index k = 0; k < count; ++k, to += kStrip) {
      const real *column = from.data + from.columns[k],
                 *later = from.data + from.columns[min(k + 8, count - 1)];
      for (Index i = 0, strip = 0; i < height; i += kStrip, ++strip) {
        __builtin_prefetch(later + from.rows[i]);
        if (joined[strip]) {
          std::memcpy(to + i * count, column + from.rows[i], kStrip * sizeof(real));
        } else {
          for (Index j = 0; j < min(kStrip, height - i); ++j) to[i * count + j] = column[from.rows[i + j]];
        }
      }
    }
  }
};
