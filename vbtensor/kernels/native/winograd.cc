// A 3 x 3 convolution of stride 1 and its two adjoints, by Winograd's tiles of 4 x 4 outputs:
// conv_winograd.py has the method. Here a few tiles at a time go through both transforms and the products
// while in the cache.
//
// Results that one bad value may have spoilt are worked out again directly, by the rules of conv_repair.py.
//
// The options are those of conv.h.
#include <deque>

#include "conv.h"

namespace {

constexpr int kCells = 36;
constexpr Index kChunk = 24;                                  // tiles
constexpr real kMostPixelRatio = 64, kMostFilterRatio = 256;  // as in conv_repair.py
constexpr real kMostGain = 1 << 20;                           // of the three transforms together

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

real largest(const std::vector<real>& values) { return *std::max_element(values.begin(), values.end()); }

// Whether a magnitude in a row is `least` or above. Mostly the first one is.
INLINE bool reaches(const real* row, Index count, real least) {
  for (Index i = 0; i < count; ++i)
    if (std::abs(row[i]) >= least) return true;
  return false;
}

// to = M @ from @ M.T, for each channel. A square of cells is an array of pointers to their channels. It
// gives the peak of `from`, which comes almost free here, and which the last transforms have no use for.
template <const auto& kMatrix, bool kTransposed>
real transform(real* const* from, real* const* to, Index channels) {
  constexpr int kShort = std::size(kMatrix[0]), kIn = kTransposed ? 6 : kShort,
                kOut = kTransposed ? kShort : 6;
  auto mix = [](int row, const Vector* parts) __attribute__((always_inline)) {
    Vector total = -Vector{};  // unlike +0, the compiler may leave this out of a sum
#pragma GCC unroll 6
    for (int i = 0; i < kIn; ++i)
      if (real weight = kTransposed ? kMatrix[i][row] : kMatrix[row][i]) total += weight * parts[i];
    return total;
  };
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
      for (int i = 0; i < kOut; ++i) half[i][j] = mix(i, line);
    }
    for (int i = 0; i < kOut; ++i) {
#pragma GCC unroll 6
      for (int j = 0; j < kIn; ++j) line[j] = half[i][j];
#pragma GCC unroll 6
      for (int j = 0; j < kOut; ++j)
        store(to[i * kOut + j] + c, mix(j, line) * real(kShort == 3 ? 1.0 / 576 : 1), n);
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

// Cell i of the 3 x 3 window that one of a tile's 4 x 4 pixels reads.
INLINE const real* window_cell(const Square& source, int pixel, int i) {
  return source.cells[(pixel / 4 + i / 3) * 6 + pixel % 4 + i % 3];
}

// Whether each pixel of a tile has a value of `least` or more, or reads only zeros. Those are set to 0.
bool settle(const Tiles& sources, const Tiles& targets, Index tile, const Square& pixels, real least) {
  for (int p = 0; p < 16; ++p) {
    if (!targets.inside(pixels.cells[p]) || reaches(pixels.cells[p], targets.channels(), least)) continue;
    const Square source = sources[tile];
    Peak peak;
    for (int i = 0; i < 9; ++i)
      for_vectors(sources.channels(),
                  [&](Index c, Index n) { peak.see(load(window_cell(source, p, i) + c, n)); });
    if (peak.value() != 0) return false;
    std::fill_n(pixels.cells[p], targets.channels(), 0);
  }
  return true;
}

// One tile by the definition, as a product of its patches.
void repair(const Square& source, const Right& filters, const Square& pixels, Index inputs, Index outputs) {
  const Index depth = 9 * inputs;
  Scratch patches(16 * depth), results(16 * outputs);
  for (int i = 0; i < 16 * 9; ++i)
    std::copy_n(window_cell(source, i / 9, i % 9), inputs, patches + i * inputs);
  multiply({patches, steps(16, depth).data(), steps(depth, 1).data()}, filters,
           {results, steps(16, outputs).data()}, 16, depth);
  for (int p = 0; p < 16; ++p) std::copy_n(results + p * outputs, outputs, pixels.cells[p]);
}

// The adjoint in the images is the same correlation, with the filters flipped and transposed.
void correlate(const Call& call, bool adjoint) {
  Array x = call.operand(0), filters = call.operand(1), y = call.result(0);
  const Index inputs = x.shape(3), outputs = y.shape(3), width = filters.shape(3), tap = inputs * outputs;
  const Index top = adjoint ? 2 - call.option("before", 0) : call.option("before", 0),
              left = adjoint ? 2 - call.option("before", 1) : call.option("before", 1);
  const Offsets along = steps(inputs, 1);
  Transformed by_row(filters.shape(2), width);
  std::vector<real> row_peaks(filters.shape(2));
  call.parallel(filters.shape(2), 4096 / width, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      Square taps;
      for (int i = 0; i < 9; ++i) taps.cells[i] = filters.data() + (adjoint ? 8 - i : i) * tap + row * width;
      row_peaks[row] = transform<kG, false>(taps, by_row[row], width);
    }
  });
  std::deque<Right> weights;
  for (int i = 0; i < kCells; ++i) weights.emplace_back(inputs, outputs);
  call.parallel(kCells, (1 << 16) / tap, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i)
      weights[i].fill(by_row.cell(i), (adjoint ? along : by_row.rows).data(), adjoint ? by_row.rows[1] : 1,
                      inputs);
  });
  const real filter_peak = largest(row_peaks);

  const Index count = Tiles(y, y, 4, 0, 0).count(), per_image = count / y.shape(0);
  std::vector<std::atomic<bool>> spoilt(y.shape(0));
  call.parallel(count, kChunk, [&](Index begin, Index end) {
    Tiles sources(x, y, 6, top, left), targets(y, y, 4, 0, 0);
    Transformed in(kChunk, inputs), out(kChunk, outputs);
    real peaks[kChunk];
    for (Index t = begin; t < end; ++t)
      peaks[t - begin] = transform<kB, false>(sources[t], in[t - begin], inputs);
    for (int i = 0; i < kCells; ++i)
      multiply({in.cell(i), in.rows.data(), along.data()}, weights[i], {out.cell(i), out.rows.data()},
               end - begin, inputs);
    for (Index t = begin; t < end; ++t) {
      const Square pixels = targets[t];
      transform<kA, true>(out[t - begin], pixels, outputs);
      const real peak = peaks[t - begin], least = peak * filter_peak / kMostPixelRatio;
      const bool finite = max<real>(peak, 1) * max<real>(filter_peak, 1) * inputs * kMostGain < kInfinity;
      if (!finite || !settle(sources, targets, t, pixels, least)) spoilt[t / per_image] = true;
    }
  });
  if (std::find(spoilt.begin(), spoilt.end(), true) == spoilt.end()) return;

  // Whole images, since in a small tile at the edge every pixel may read the huge value, and show nothing.
  Right plain(9 * inputs, outputs);
  const Offsets rows = adjoint ? Offsets{8 * tap} * steps(9, -tap) * along : steps(9 * inputs, outputs);
  plain.fill(call, filters.data(), rows.data(), adjoint ? width : 1);
  call.parallel(count, kChunk, [&](Index begin, Index end) {
    Tiles sources(x, y, 6, top, left), targets(y, y, 4, 0, 0);
    for (Index t = begin; t < end; ++t)
      if (spoilt[t / per_image]) repair(sources[t], plain, targets[t], inputs, outputs);
  });
}

// Whether a filter gradient is finite, and at least half of its entries other than 0 are `least` or above.
bool trusted(Array filters, real least) {
  Integers balance = {};
  Peak peak;
  for_vectors(filters.size(), [&](Index i, Index n) {
    Vector v = load(filters.data() + i, n), size = v < 0 ? -v : v;
    peak.see(v);
    balance += size == 0 ? 0 : size >= least ? Integers{} + 1 : Integers{} - 1;
  });
  Index total = 0;
  for (Index i = 0; i < kLanes; ++i) total += balance[i];
  return peak.value() < kInfinity && total >= 0;
}

}  // namespace

KERNEL(winograd_conv2d) { correlate(call, false); }

KERNEL(winograd_conv2d_backward_input) {
  correlate(call, true);
  repair_input_gradient(call);
}

// Each share of the tiles has a total of its own. The shares depend on the shapes alone.
KERNEL(winograd_conv2d_backward_filter) {
  Array grad = call.operand(0), x = call.operand(1), filters = call.result(0);
  const Index inputs = x.shape(3), outputs = grad.shape(3), count = Tiles(grad, grad, 4, 0, 0).count();
  const Index chunk = 2 * kChunk,
              shares = min<Index>(2 * divide_up(count, 8 * chunk), inputs * outputs > 64 * 64 ? 8 : 16),
              share = divide_up(count, shares);
  const Offsets along = steps(inputs, 1);
  std::deque<Transformed> totals;
  for (Index first = 0; first < count; first += share) totals.emplace_back(inputs, outputs);
  std::vector<real> x_peaks(count), grad_peaks(count);
  call.parallel(count, share, [&](Index begin, Index end) {
    Tiles images(x, grad, 6, call.option("before", 0), call.option("before", 1)), grads(grad, grad, 4, 0, 0);
    Transformed in(chunk, inputs), out(chunk, outputs);
    Right packed(chunk, outputs);
    const Transformed& total = totals[begin / share];
    for (Index first = begin; first < end; first += chunk) {
      Index size = min(chunk, end - first);
      for (Index t = 0; t < size; ++t) {
        x_peaks[first + t] = transform<kB, false>(images[first + t], in[t], inputs);
        grad_peaks[first + t] = transform<kA, false>(grads[first + t], out[t], outputs);
      }
      for (int i = 0; i < kCells; ++i) {
        packed.fill(out.cell(i), out.rows.data(), 1, size);
        multiply({in.cell(i), along.data(), in.rows.data()}, packed, {total.cell(i), total.rows.data()},
                 inputs, size, first > begin);
      }
    }
  });
  call.parallel(inputs, 1024 / outputs, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      Square sums = totals[0][row], taps;
      for (std::size_t i = 1; i < totals.size(); ++i)
        add_rows(totals[i][row].cells[0], 1, kCells * outputs, sums.cells[0]);
      for (int i = 0; i < 9; ++i) taps.cells[i] = filters.data() + (i * inputs + row) * outputs;
      transform<kG, true>(sums, taps, outputs);
    }
  });
  if (!trusted(filters, largest(x_peaks) * largest(grad_peaks) / kMostFilterRatio)) sum_patches(call);
}
