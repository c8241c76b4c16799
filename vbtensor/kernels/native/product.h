// A matrix product of any size, in blocks that fit the caches and shared out among the threads.
#pragma once

#include "packing.h"

// Entry (k, j) is data[rows[k] + j * step]. It may be in `halves` instead.
struct Source {
  const real* data;
  const Index* rows;
  Index step;
  const Half* halves = nullptr;

  static Source of(const real* data, const Index* rows, Index step) { return {data, rows, step}; }
  static Source of(const Half* data, const Index* rows, Index step) { return {nullptr, rows, step, data}; }

  Source from(Index k, Index j) const {
    return {data ? data + j * step : data, rows + k, step, halves ? halves + j * step : halves};
  }

  // Asks for its first `depth` rows and `width` columns.
  void announce(Index depth, Index width, Ahead& ahead) const {
    const bool turned = step != 1;
    if (turned && (depth < 1 || rows[depth - 1] - rows[0] != depth - 1)) return;
    for (Index i = 0; i < (turned ? width : depth); ++i) {
      const Index at = turned ? rows[0] + i * step : rows[i], length = turned ? depth : width;
      halves ? ahead.add(halves + at, length * sizeof(Half)) : ahead.add(data + at, length * sizeof(real));
    }
  }

  // Those rows and columns of `halves`, into `right`. A transposed one goes by way of `room`.
  void pack(Index depth, Index width, real* room, const Right& right) const {
    const Terms terms(rows, depth);
    const Index count = words(depth);
    if (step != 1) {
      for (Index j = 0; j < width; ++j) terms.lay_along(halves + j * step, room + j * count);
      return right.fill(room, steps(count, 1).data(), count, count);
    }
    for (Index word = 0; word < count; ++word)
      for (Index panel = 0; panel < right.panels(); ++panel) {
        real* to = right.data(panel) + word * right.vectors(panel) * kLanes;
        const Half* from = halves + right.first_column(panel);
        for_vectors(right.columns(panel),
                    [&](Index j, Index n) INLINED { store(to + j, terms.across(from + j, word, n)); });
      }
  }
};

// c = a @ b, or with `adds` c += a @ b. Each task packs the part of b that it needs, so no task waits for
// another.
struct Product {
  Entries<stored> a;
  Source b;
  Rows<stored> c;
  Index rows, depth, columns;
  bool adds = false;  // not for bfloat16

  // Calls `finish(row, column, count, sums)` on every piece of a row of c, while that is in the cache. The
  // sums are in c already, unless it is bfloat16.
  template <typename Finish>
  void run(const Call& call, const Finish& finish) const {
    const Index size = rows * columns, shares = this->shares(), share_depth = divide_up(depth, shares);
    const auto [height, width] = task_shape(call.threads());
    const Index down = divide_up(rows, height), across = divide_up(columns, width),
                tasks = shares * down * across;
    const Offsets own_rows = steps(shares > 1 ? rows : 0, columns);
    Scratch own(shares > 1 ? (shares - !kRounds) * size : 0);
    // Where a share is summed. Null leaves it to the task.
    auto target = [&](Index share) -> Target {
      if (!kRounds && !share) return {reinterpret_cast<real*>(c.data), c.rows};
      return {shares > 1 ? own + (share - !kRounds) * size : nullptr, own_rows.data()};
    };
    auto part = [&, height = height, width = width](Index task) -> Product {
      const Index column = task % across * width, row = task / across % down * height,
                  share = task / across / down, first = share * share_depth;
      return {{a.data, a.rows + row, a.columns + first},
              b.from(first, column),
              {c.data + column, c.rows + row},
              min(height, rows - row),
              min(share_depth, depth - first),
              min(width, columns - column),
              adds && !share};
    };
    call.parallel(tasks, [&](Index task) {
      const Product now = part(task), next = part((task + 1) % tasks);
      const Index row = now.c.rows - c.rows, column = now.c.data - c.data;
      Target to = target(task / across / down);
      if (to.data) to = {to.data + column, to.rows + row};
      now.run_here(to, task + 1 < tasks ? &next : nullptr, [&](Index i, const real* sums) {
        if (shares == 1) finish(row + i, column, now.columns, sums);
      });
    });
    if (shares == 1) return;
    call.parallel(rows, (1 << 14) / columns, [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        real* sums = target(0).data + target(0).rows[row];
        for (Index share = 1; share < shares; ++share)
          add_rows(target(share).data + row * columns, 1, columns, sums);
        finish(row, 0, columns, sums);
      }
    });
  }

#ifndef HALVES
  // On this thread, as one of many small ones.
  void run_alone() const {
    run_here(c, nullptr, [](Index, const real*) {});
  }
#endif

 private:
  static constexpr bool kRounds = !std::is_same_v<stored, real>;
  static constexpr Index kWidth = kPanel * kLanes;
  static constexpr Index kStrip = 12;       // rows of a that stay in the first cache
  static constexpr Index kTurned = 96;      // rows of a transposed a that are copied at once
  static constexpr Index kLead = 60;        // rows of a during which the next block of b is fetched
  static constexpr Index kBlock = 3 << 14;  // values of b that stay in the second cache

  // A long sum with a small result is split, by the shapes alone, so that the threads have work.
  Index shares() const {
    const Index most = min({depth / kLongestSum, (1 << 18) / (rows * columns), Index(16)});
    return most < 2 ? 1 : most / 2 * 2;
  }

  static Index block_depth(Index depth) {
    return even(max<Index>(depth, 1), kLongestSum * kTerms, 4 * kTerms);
  }

  std::pair<Index, Index> task_shape(Index threads) const {
    Index height = rows,
          width = even(columns, kBlock * kTerms / block_depth(divide_up(depth, shares())), kWidth);
    if (kRounds && depth > block_depth(depth))
      height = even(rows, 2 * kBlock / width, kTurned);  // sums are kept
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

  // This thread is likely to do `next` afterwards.
  template <typename Finish>
  void run_here(Target to, const Product* next, const Finish& finish) const {
    const Index step = block_depth(depth), lead = max<Index>(rows - kLead, 0) / kStrip * kStrip;
    const bool turned = rows > 1 && a.rows[1] == a.rows[0] + 1, packs = turned || kRounds;
    const Index length = words(step), pitch = length + kLanes, at_once = turned ? kTurned : kStrip;
    const Offsets in_strip = steps(kStrip, turned ? 1 : pitch),
                  along = steps(packs ? length : 0, turned ? kStrip : 1);
    Right right(length, columns);
    Scratch strips(packs ? at_once * pitch : 0), room(b.halves && b.step != 1 ? length * columns : 0);
    Offsets own_rows(to.data ? 0 : rows);  // a sum in one part needs only a strip of them
    for (Index i = 0; i < Index(own_rows.size()); ++i)
      own_rows[i] = (depth > step ? i : i % kStrip) * whole_vectors(columns);
    Scratch own(to.data ? 0 : (depth > step ? rows : kStrip) * whole_vectors(columns));
    if (!to.data) to = {own, own_rows.data()};
    // With so few products for each value, the CPU alone would not fetch a and c in time.
    const bool is_thin = !turned && depth * columns <= (1 << 13) && rows * (depth + columns) >= (1 << 18);
    Ahead ahead;
    for (Index k = 0; k == 0 || k < depth; k += step) {
      const Index count = min(step, depth - k);
      const Terms terms(a.columns + k, kRounds ? count : 0);
      if (b.halves) {
        b.from(k, 0).pack(count, columns, room, right);
      } else {
        right.fill(b.data, b.rows + k, b.step, count);
      }
      for (Index i = 0; i < rows; i += kStrip) {
        const Index height = min(kStrip, rows - i);
        if (i == lead && k + step < depth) {
          b.from(k + step, 0).announce(min(step, depth - k - step), columns, ahead);
        } else if (i == lead && next) {
          next->b.announce(min(block_depth(next->depth), next->depth), next->columns, ahead);
        }
        for (Index row = i + kStrip; is_thin && row < min(i + 2 * kStrip, rows); ++row) {
          for (Index j = 0; j < count; j += 64 / sizeof(stored))
            __builtin_prefetch(a.data + a.rows[row] + a.columns[k + j], 0, 2);
          for (Index j = 0; j < columns; j += 64 / sizeof(stored))
            __builtin_prefetch(c.data + c.rows[row] + j, 1, 2);
        }
        const Entries<stored> from = {a.data, a.rows + i, a.columns + k};
        Left left = {reinterpret_cast<const real*>(from.data), from.rows, from.columns};
        if (packs) {
          if (i % at_once == 0) pack(from, terms, turned, min(at_once, rows - i), count, pitch, strips);
          left = {strips + i % at_once * pitch, in_strip.data(), along.data()};
        }
        multiply(left, right, {to.data, to.rows + i}, height, words(count), adds || k > 0, columns, &ahead);
        for (Index row = i; row < i + height && k + count == depth; ++row)
          finish(row, to.data + to.rows[row]);
      }
    }
  }

  // Strips of a, which begin `pitch` words a row apart. Those of a transposed a have their rows side by side.
  template <typename T>
  static void pack(Entries<T> from, const Terms& terms, bool turned, Index height, Index count, Index pitch,
                   real* to) {
    if constexpr (kRounds) {
      for (Index i = 0; i < height && !turned; ++i) terms.lay_along(from.data + from.rows[i], to + i * pitch);
      if (!turned) return;
    }
    bool joined[kTurned / kStrip];  // whether a strip's rows lie side by side
    for (Index i = 0; i < height; i += kStrip) {
      joined[i / kStrip] = i + kStrip <= height;
      for (Index j = 1; j < kStrip && joined[i / kStrip]; ++j)
        joined[i / kStrip] = from.rows[i + j] == from.rows[i] + j;
    }
    for (Index word = 0; word < words(count); ++word, to += kStrip) {
      auto copy = [&](Index row, Index lanes, real* to) INLINED {
        if constexpr (kRounds) {
          for_vectors(lanes, [&](Index j, Index n)
                                 INLINED { store(to + j, terms.across(from.data + row + j, word, n), n); });
        } else {
          std::memcpy(to, from.data + from.columns[word] + row, lanes * sizeof(real));
        }
      };
      for (Index i = 0, strip = 0; i < height; i += kStrip, ++strip) {
        for (Index term = 0; term < kTerms; ++term)
          __builtin_prefetch(from.data + from.columns[min((word + 8) * kTerms + term, count - 1)] +
                             from.rows[i]);
        if (joined[strip]) {
          copy(from.rows[i], kStrip, to + i * pitch);
        } else {
          for (Index j = 0; j < min(kStrip, height - i); ++j) copy(from.rows[i + j], 1, to + i * pitch + j);
        }
      }
    }
  }
};
