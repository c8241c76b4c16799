// Winograd's tiles of 4 x 4 outputs of a 3 x 3 convolution, and their transforms.
#pragma once

#include <deque>

#include "matmul.h"

constexpr int kCells = 36;

constexpr real kA[6][4] = {{1, 0, 0, 0}, {1, 1, 1, 1},   {1, -1, 1, -1},
                           {1, 2, 4, 8}, {1, -2, 4, -8}, {0, 0, 0, 1}};
constexpr real kG[6][3] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4},
                           {1, 2, 4}, {1, -2, 4},   {0, 0, 24}};  // times 24
constexpr real kB[6][6] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
                           {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};

// The largest magnitude among some values. It compares their bits, which rank NaN above infinity.
struct Peak {
  Integers bits = {};

  INLINE void see(Vector values) {
    Integers size = (Integers)values & std::numeric_limits<Integer>::max();
    bits = size > bits ? size : bits;
  }
  // Infinite if one was NaN.
  INLINE real value() const {
    Integer most = 0;
    for (Index i = 0; i < kLanes; ++i) most = max(most, Integer(bits[i]));
    real size;
    std::memcpy(&size, &most, sizeof size);
    return size < kInfinity ? size : kInfinity;
  }
};

// One row of M @ parts.
template <const auto& kMatrix, bool kTransposed>
INLINE Vector mix(int row, const Vector* parts) {
  constexpr int kIn = kTransposed ? 6 : std::size(kMatrix[0]);
  Vector total = -Vector{};  // unlike +0, the compiler may leave this out of a sum
#pragma GCC unroll 6
  for (int i = 0; i < kIn; ++i)
    if (real weight = kTransposed ? kMatrix[i][row] : kMatrix[row][i]) total += weight * parts[i];
  return total;
}

// to = M @ from @ M.T, for each channel. A square of cells is an array of pointers to their channels. It
// gives the peak of `from`, which comes almost free here, and which the last transforms have no use for.
template <const auto& kMatrix, bool kTransposed>
real transform(real* const* from, real* const* to, Index channels) {
  constexpr int kShort = std::size(kMatrix[0]), kIn = kTransposed ? 6 : kShort,
                kOut = kTransposed ? kShort : 6;
  Peak peak;
  for_vectors(channels, [&](Index c, Index n) INLINED {
    Vector line[kIn], half[kOut][kIn];
    for (int j = 0; j < kIn; ++j) {
#pragma GCC unroll 6
      for (int i = 0; i < kIn; ++i) {
        line[i] = load(from[i * kIn + j] + c, n);
        if (!kTransposed) peak.see(line[i]);
      }
#pragma GCC unroll 6
      for (int i = 0; i < kOut; ++i) half[i][j] = mix<kMatrix, kTransposed>(i, line);
    }
    for (int i = 0; i < kOut; ++i) {
#pragma GCC unroll 6
      for (int j = 0; j < kIn; ++j) line[j] = half[i][j];
#pragma GCC unroll 6
      for (int j = 0; j < kOut; ++j)
        store(to[i * kOut + j] + c, mix<kMatrix, kTransposed>(j, line) * real(kShort == 3 ? 1.0 / 576 : 1),
              n);
    }
  });
  return peak.value();
}

struct Square {
  real* cells[kCells];

  Square() = default;
  Square(real* first, Index step) {
    for (int i = 0; i < kCells; ++i) cells[i] = first + i * step;
  }
  operator real* const*() const { return cells; }
  // The first `count` cells, from a channel on.
  Square from(Index channel, int count) const {
    Square part;
    for (int i = 0; i < count; ++i) part.cells[i] = cells[i] + channel;
    return part;
  }
};

// `count` transformed squares, as (count, cells, channels).
struct Transformed {
  Index channels;
  Offsets rows;
  Scratch data;

  Transformed(Index count, Index channels)
      : channels(channels),
        rows(steps(count, kCells * channels + 16)),
        data(count * (kCells * channels + 16)) {}
  Square operator[](Index i) const { return {data + rows[i], channels}; }
  real* cell(int i) const { return data + i * channels; }
};

// The same as (blocks of channels, cells, count, width), so that a cell's product reads straight through.
struct Blocked {
  Index channels, width, pitch;
  Offsets rows;
  Scratch data;

  Blocked(Index count, Index channels, Index width)
      : channels(channels),
        width(width),
        pitch(count * width + 16),
        rows(steps(count, width)),
        data(divide_up(channels, width) * kCells * pitch) {}
  real* cell(Index block, int i) const { return data + (block * kCells + i) * pitch; }
  Square square(Index block, Index i) const { return {cell(block, 0) + rows[i], pitch}; }

  // Square i becomes the transform of `source`. Gives that one's peak.
  template <const auto& kMatrix>
  real fill(Index i, const Square& source) const {
    constexpr int kSide = std::size(kMatrix[0]);
    real peak = 0;
    for (Index c = 0; c < channels; c += width)
      peak = max(peak, transform<kMatrix, false>(source.from(c, kSide * kSide), square(c / width, i),
                                                 min(width, channels - c)));
    return peak;
  }
};

// One row of the transform of packed filters, from their nine taps to six cells.
inline void transform_row(int row, const std::deque<Right>& taps, const std::deque<Right>& cells, Index depth,
                          Peak& peak) {
  const real weights[] = {kG[row][0] / 576, kG[row][1] / 576, kG[row][2] / 576};
  Peak seen = peak;
  for (Index panel = 0; panel < taps[0].panels(); ++panel) {
    const real* from[9];
    real* to[6];
    for (int i = 0; i < 9; ++i) from[i] = taps[i].data(panel);
    for (int i = 0; i < 6; ++i) to[i] = cells[i].data(panel);
    for (Index at = 0, end = depth * taps[0].vectors(panel) * kLanes; at < end; at += kLanes) {
      Vector line[3] = {};
#pragma GCC unroll 9
      for (int i = 0; i < 9; ++i) {
        const Vector weight = load(from[i] + at);
        if (!row) seen.see(weight);
        line[i % 3] += weights[i / 3] * weight;
      }
#pragma GCC unroll 6
      for (int i = 0; i < 6; ++i) store(to[i] + at, mix<kG, false>(i, line));
    }
  }
  peak = seen;
}

// The squares of images that belong to each tile of `outputs`. What lies outside reads as 0, or is dropped.
class Tiles {
 public:
  Tiles(Array images, Array outputs, int side, Index top, Index left)
      : images_(images),
        side_(side),
        top_(top),
        left_(left),
        down_(divide_up(outputs.shape(1), 4)),
        across_(divide_up(outputs.shape(2), 4)),
        outside_(images.shape(3)) {}

  Index count() const { return images_.shape(0) * down_ * across_; }
  Index channels() const { return images_.shape(3); }
  Square operator[](Index tile) const {
    Index height = images_.shape(1), width = images_.shape(2), channels = images_.shape(3);
    Index top = tile / across_ % down_ * 4 - top_, left = tile % across_ * 4 - left_;
    real* image = images_.data() + tile / across_ / down_ * height * width * channels;
    Square square;
    real** cell = square.cells;
    for (Index y = top; y < top + side_; ++y)
      for (Index x = left; x < left + side_; ++x)
        *cell++ = 0 <= y && y < height && 0 <= x && x < width ? image + (y * width + x) * channels
                                                              : outside_.data();
    return square;
  }
  bool inside(const real* cell) const { return cell != outside_.data(); }

 private:
  Array images_;
  Index side_, top_, left_, down_, across_;
  mutable std::vector<real> outside_;
};
