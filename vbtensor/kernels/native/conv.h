// The patches of NHWC images, read in place from padded chunks, and what the kinds of convolution share.
//
// The options are `stride`, the padding `before` the image and `dilation`, each for rows and then columns.
#pragma once

#include "matmul.h"

// Along one axis, output i of `count` reads the source at i * stride + each of `taps`, and 0 outside it.
struct Axis {
  Index size, count, stride;
  Offsets taps;

  Index lowest() const { return taps.empty() ? 0 : min(taps.front(), taps.back()); }
  Index span(Index outputs) const {
    return (outputs - 1) * stride + (taps.empty() ? 0 : max(taps.front(), taps.back())) - lowest() + 1;
  }
  bool stays_inside() const { return lowest() >= 0 && lowest() + span(count) <= size; }
  Offsets from_lowest(Index step) const {
    Offsets offsets = taps;
    for (Index& offset : offsets) offset = (offset - lowest()) * step;
    return offsets;
  }
};

inline Axis forward_axis(const Call& call, int axis, Array x, Array y, Array filters) {
  Offsets taps = Offsets{-Index(call.option("before", axis))} *
                 steps(filters.shape(axis), call.option("dilation", axis));
  return {x.shape(1 + axis), y.shape(1 + axis), Index(call.option("stride", axis)), taps};
}

// The distances between the images, the rows and the pixels of an array.
struct Steps {
  Index image, row, pixel;
};

inline Steps steps_of(Array a) { return {a.size() / a.shape(0), a.shape(2) * a.shape(3), a.shape(3)}; }

// The outputs of a batch in chunks that stay in the cache: some images, some rows of one, or a part of a row.
class Chunks {
 public:
  // In a padded chunk, where each output's patch starts, and where a patch has its pixels.
  Offsets pixels, taps;
  static constexpr Index kAll = Index(1) << 60;  // for one chunk, where there would be two or more

  // A pixel that takes a large power of 2 would crowd a few cache sets.
  Chunks(Array source, Axis down, Axis across, Index most = 256)
      : Chunks(source, down, across, source.shape(3) + (source.shape(3) % 64 ? 0 : 16), most) {}

  // For up to `most` outputs, where a padded pixel takes `width` values.
  Chunks(Array source, Axis down, Axis across, Index width, Index most)
      : source_(source), down_(down), across_(across) {
    const Index fewest = most == kAll ? 1 : 2;
    columns_ = even(across.count, most, 1);
    rows_ = even(down.count, min(most / across.count, divide_up(down.count * source.shape(0), fewest)), 1);
    images_ =
        even(source.shape(0), min(most / (down.count * across.count), divide_up(source.shape(0), fewest)), 1);
    padded_.pixel = width;
    padded_.row = across.span(columns_) * padded_.pixel;
    padded_.image = down.span(rows_) * padded_.row;
    pixels = offsets({padded_.image, down.stride * padded_.row, across.stride * padded_.pixel});
    taps = down.from_lowest(padded_.row) * across.from_lowest(padded_.pixel);
  }

  // Its first image, row and column, and how many of each.
  struct Chunk {
    Index image, row, column, images, rows, columns;

    Index size() const { return images * rows * columns; }
    Index start(Steps s) const { return image * s.image + row * s.row + column * s.pixel; }
  };

  Index count() const { return divide_up(source_.shape(0), images_) * bands() * pieces(); }
  Chunk operator[](Index i) const {
    Index image = i / pieces() / bands() * images_, row = i / pieces() % bands() * rows_,
          column = i % pieces() * columns_;
    return {image,
            row,
            column,
            min(images_, source_.shape(0) - image),
            min(rows_, down_.count - row),
            min(columns_, across_.count - column)};
  }

  // Where a whole chunk has its pixels. A smaller chunk has the first of them.
  Offsets offsets(Steps s) const {
    return steps(images_, s.image) * steps(rows_, s.row) * steps(columns_, s.pixel);
  }

  // Where a patch has the values of its first channels.
  Offsets patch(Index channels) const { return taps * steps(channels, 1); }

  Index padded_size() const { return images_ * padded_.image; }

  // Copies what a chunk reads, with zeros around the image.
  void pad(Chunk chunk, stored* to) const {
    const Index channels = source_.shape(3);
    pad_rows(chunk, to, [&](const stored* from, stored* to, Index count) {
      const Index run = padded_.pixel == channels ? count : 1;
      for (Index x = 0; x < count; x += run)
        std::copy_n(from + x * channels, run * channels, to + x * padded_.pixel);
    });
  }

  // The same, where `copy(from, to)` lays out a pixel.
  template <typename Copy>
  void pad(Chunk chunk, real* to, const Copy& copy) const {
    const Index channels = source_.shape(3);
    pad_rows(chunk, to, [&](const stored* from, real* to, Index count) {
      for (Index x = 0; x < count; ++x) copy(from + x * channels, to + x * padded_.pixel);
    });
  }

 private:
  template <typename T, typename Copy>
  void pad_rows(Chunk chunk, T* to, const Copy& copy) const {
    const Steps from = steps_of(source_);
    const Index top = chunk.row * down_.stride + down_.lowest(),
                left = chunk.column * across_.stride + across_.lowest();
    const Index begin = max<Index>(left, 0), end = min(across_.size, left + across_.span(chunk.columns));
    for (Index image = 0; image < chunk.images; ++image)
      for (Index y = top; y < top + down_.span(chunk.rows); ++y) {
        T* row = to + image * padded_.image + (y - top) * padded_.row;
        if (y < 0 || y >= down_.size || begin >= end) {
          std::fill_n(row, padded_.row, 0);
          continue;
        }
        std::fill_n(row, (begin - left) * padded_.pixel, 0);
        copy(source_.values() + (chunk.image + image) * from.image + y * from.row + begin * from.pixel,
             row + (begin - left) * padded_.pixel, end - begin);
        std::fill(row + (end - left) * padded_.pixel, row + padded_.row, 0);
      }
  }

  Index bands() const { return divide_up(down_.count, rows_); }
  Index pieces() const { return divide_up(across_.count, columns_); }

  Array source_;
  Axis down_, across_;
  Steps padded_;
  Index images_, rows_, columns_;
};

#ifndef HALVES
// A task sums one share of the chunks for one block of the filters' rows. How the sum is split depends on the
// shapes alone, so it rounds the same way on any number of threads.
inline void sum_patches(const Call& call) {
  Array grad = call.operand(0), x = call.operand(1), filters = call.result(0);
  Chunks chunks(x, forward_axis(call, 0, x, grad, filters), forward_axis(call, 1, x, grad, filters));
  const Offsets patch = chunks.patch(filters.shape(2));
  const Index depth = patch.size(), outputs = grad.shape(3), size = filters.size(),
              groups = x.shape(3) / filters.shape(2);
  Index shares = std::clamp<Index>((1 << 19) / size, 1, min<Index>(divide_up(chunks.count(), 2), 16));
  Index block = 12 * divide_up(depth, 12 * min(divide_up(16, shares), divide_up(depth, 192)));
  Index blocks = divide_up(depth, block);
  Offsets pixels = chunks.offsets(steps_of(grad)), targets = steps(depth, outputs);
  Scratch others((shares - 1) * size);
  call.parallel(shares * blocks, [&](Index task) {
    Index share = task / blocks, first = task % blocks * block, begin = chunks.count() * share / shares;
    real* total = share ? others + (share - 1) * size : filters.data();
    Scratch padded(chunks.padded_size());
    Right grads(pixels.size(), outputs / groups);
    for (Index i = begin; i < chunks.count() * (share + 1) / shares; ++i) {
      Chunks::Chunk chunk = chunks[i];
      chunks.pad(chunk, padded);
      for (Index group = 0; group < groups; ++group) {
        const Index output = group * (outputs / groups);
        grads.fill(grad.data() + chunk.start(steps_of(grad)) + output, pixels.data(), 1, chunk.size());
        multiply({padded + group * filters.shape(2), patch.data() + first, chunks.pixels.data()}, grads,
                 {total + output, targets.data() + first}, min(block, depth - first), chunk.size(),
                 i > begin);
      }
    }
  });
  add_rows(others, shares - 1, size, filters.data());
}
#endif

// In the input gradient, the cells that lie a stride apart are reached by the same taps. So each such grid is
// a convolution of the gradient with a part of the filters, and no product is spent on the zeros between.
// `visit(down, across, taps, first cell, steps)` is told where the filters have each of a grid's taps.
template <typename Visit>
void each_grid(const Call& call, const Visit& visit) {
  Array grad = call.operand(0), filters = call.operand(1), x = call.result(0);
  const Steps cells = steps_of(x);
  const Index strides[] = {Index(call.option("stride", 0)), Index(call.option("stride", 1))};
  auto grid = [&](int axis, Index phase, Index filter_step, Offsets& in_filters) {
    Axis result = {grad.shape(1 + axis), divide_up(x.shape(1 + axis) - phase, strides[axis]), 1, {}};
    for (Index tap = 0; tap < filters.shape(axis); ++tap) {
      Index shift = phase + Index(call.option("before", axis)) - tap * Index(call.option("dilation", axis));
      if (shift % strides[axis]) continue;
      result.taps.push_back(shift / strides[axis]);
      in_filters.push_back(tap * filter_step);
    }
    return result;
  };
  for (Index i = 0; i < min(strides[0], x.shape(1)); ++i)
    for (Index j = 0; j < min(strides[1], x.shape(2)); ++j) {
      Offsets rows, columns;
      const Axis down = grid(0, i, steps_of(filters).image, rows),
                 across = grid(1, j, steps_of(filters).row, columns);
      visit(down, across, rows * columns, x.values() + i * cells.row + j * cells.pixel,
            Steps{cells.image, strides[0] * cells.row, strides[1] * cells.pixel});
    }
}

// As a correlation, the input gradient multiplies weights by the zeros around the gradient, which the
// definition never does. So a channel with a weight that is not finite is worked out again, tap by tap.
inline void repair_input_gradient(const Call& call) {
  Array grad = call.operand(0), filters = call.operand(1), x = call.result(0);
  const Index inputs = x.shape(3), members = filters.shape(2), outputs = grad.shape(3) / (inputs / members);
  const Index taps = filters.shape(0) * filters.shape(1), size = filters.size();
  std::atomic<bool> finite = true;
  call.parallel(size, 1 << 16, [&](Index begin, Index end) {
    const stored* part = filters.values() + begin;
    if (sum(end - begin, [=](Index i) { return 0 * load(part + i, end - begin - i); }) != 0) finite = false;
  });
  if (finite) return;
  auto weights = [&](Index tap, Index c) {
    return filters.values() + (tap * members + c % members) * grad.shape(3) + c / members * outputs;
  };
  std::vector<Index> spoilt;
  for (Index c = 0; c < inputs; ++c) {
    Vector zeros = {};
    for (Index tap = 0; tap < taps; ++tap)
      for_vectors(outputs, [&](Index o, Index n) { zeros += 0 * load(weights(tap, c) + o, n); });
    if (sum(1, [&](Index) { return zeros; }) != 0) spoilt.push_back(c);
  }
  const Axis down = forward_axis(call, 0, x, grad, filters), across = forward_axis(call, 1, x, grad, filters);
  call.parallel(x.shape(0), [&](Index image) {
    std::vector<real> cells(steps_of(x).image);
    for (Index pixel = 0; pixel < down.count * across.count; ++pixel) {
      const stored* from = grad.values() + image * steps_of(grad).image + pixel * grad.shape(3);
      for (Index tap = 0; tap < taps; ++tap) {
        Index i = pixel / across.count * down.stride + down.taps[tap / filters.shape(1)],
              j = pixel % across.count * across.stride + across.taps[tap % filters.shape(1)];
        if (i < 0 || i >= down.size || j < 0 || j >= across.size) continue;
        for (Index c : spoilt)
          cells[(i * across.size + j) * inputs + c] += sum(outputs, [&](Index o) {
            return load(from + c / members * outputs + o, outputs - o) *
                   load(weights(tap, c) + o, outputs - o);
          });
      }
    }
    for (Index at = 0; at < Index(cells.size()); at += inputs)
      for (Index c : spoilt) store(x.values() + image * cells.size() + at + c, splat(cells[at + c]), 1);
  });
}
