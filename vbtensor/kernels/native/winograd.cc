// A 3 x 3 convolution of stride 1 and its two adjoints, by Winograd's tiles: conv/winograd.py has the method.
//
// Results that one bad value may have spoilt are worked out again directly, by the rules of conv/repair.py.
//
// The options are those of conv.h.
#include "conv.h"
#include "epilogue.h"
#include "tiles.h"

namespace {

constexpr Index kChunk = 24;                                  // tiles
constexpr real kMostPixelRatio = 64, kMostFilterRatio = 256;  // as in conv/repair.py
constexpr real kMostGain = 1 << 20;                           // of the three transforms together

// In a wide layer: the tiles that share one transform of the filters, and the inputs and outputs of a block.
constexpr Index kBand = 144, kBlockDepth = 128, kBlockWidth = max<Index>(kPanel * kLanes, 32);

real largest(const std::vector<real>& values) { return *std::max_element(values.begin(), values.end()); }

// Whether a magnitude in a row is `least` or above. Mostly the first one is.
INLINE bool reaches(const real* row, Index count, real least) {
  for (Index i = 0; i < count; ++i)
    if (std::abs(row[i]) >= least) return true;
  return false;
}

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

// Transformed filters that would not stay in the cache, or that a few tiles would not repay writing out.
bool is_wide(Array filters, Index tiles) {
  const Index most = tiles > 64 ? 128 : 96;
  return filters.shape(2) * filters.shape(3) > most * most;
}

// The adjoint in the images is the same correlation, with the filters flipped and transposed.
class Correlation {
 public:
  Correlation(const Call& call, bool adjoint)
      : call(call),
        adjoint(adjoint),
        x(call.operand(0)),
        filters(call.operand(1)),
        y(call.result(0)),
        inputs(x.shape(3)),
        outputs(y.shape(3)),
        tap(inputs * outputs),
        count(results().count()),
        per_image(count / y.shape(0)),
        step(adjoint ? inputs : 1),
        along(steps(inputs, 1)),
        rows(adjoint ? Offsets{8 * tap} * steps(9, -tap) * along : steps(9 * inputs, outputs)),
        epilogue(call),
        spoilt(y.shape(0)) {}

  void run() {
    is_wide(filters, count) ? run_by_blocks() : run_by_chunks();
    if (std::find(spoilt.begin(), spoilt.end(), true) == spoilt.end()) return;
    // Whole images, since in a small tile at the edge every pixel may read the huge value, and show nothing.
    Right plain(9 * inputs, outputs);
    plain.fill(call, filters.data(), rows.data(), step);
    call.parallel(count, kChunk, [&](Index begin, Index end) {
      const Tiles sources = images(), targets = results();
      for (Index t = begin; t < end; ++t) {
        if (!spoilt[t / per_image]) continue;
        repair(sources[t], plain, targets[t], inputs, outputs);
        finish(targets, targets[t]);
      }
    });
  }

 private:
  Index margin(int axis) const {
    return adjoint ? 2 - call.option("before", axis) : call.option("before", axis);
  }
  Tiles images() const { return {x, y, 6, margin(0), margin(1)}; }
  Tiles results() const { return {y, y, 4, 0, 0}; }

  void finish(const Tiles& targets, const Square& pixels) const {
    for (int p = 0; epilogue && p < 16; ++p)
      if (targets.inside(pixels.cells[p])) epilogue(pixels.cells[p], 0, outputs, pixels.cells[p]);
  }

  // Finishes a tile, or notes that its image is spoilt.
  void check(const Tiles& sources, const Tiles& targets, Index t, const Square& pixels, real peak,
             real filter_peak) {
    const bool finite = max<real>(peak, 1) * max<real>(filter_peak, 1) * inputs * kMostGain < kInfinity;
    if (finite && settle(sources, targets, t, pixels, peak * filter_peak / kMostPixelRatio))
      return finish(targets, pixels);
    spoilt[t / per_image] = true;
  }

  // The filters are transformed once. A few tiles at a time go through all else while in the cache.
  void run_by_chunks() {
    const Index width = filters.shape(3);
    Transformed by_row(filters.shape(2), width);
    std::vector<real> row_peaks(filters.shape(2));
    call.parallel(filters.shape(2), 4096 / width, [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        Square taps;
        for (int i = 0; i < 9; ++i)
          taps.cells[i] = filters.data() + (adjoint ? 8 - i : i) * tap + row * width;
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
    call.parallel(count, kChunk, [&](Index begin, Index end) {
      const Tiles sources = images(), targets = results();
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
        check(sources, targets, t, pixels, peaks[t - begin], filter_peak);
      }
    });
  }

  // A task takes many tiles, and transforms the filters a block at a time, just before it multiplies by them.
  void run_by_blocks() {
    const Index threads = call.threads(), blocks = divide_up(outputs, kBlockWidth),
                depth = even(inputs, kBlockDepth, kLanes);
    Index bands = divide_up(count, kBand), parts = 1;
    while (bands * parts < 4 * threads && bands * parts % threads)
      blocks % (2 * parts) == 0 && count / bands < kBand / 2 ? parts *= 2 : ++bands;
    const Index band = 6 * divide_up(count, 6 * bands);
    std::vector<real> peaks(count), block_peaks(blocks);
    call.parallel(divide_up(count, band) * parts, [&](Index task) {
      const Index begin = task / parts * band, size = min(band, count - begin), part = task % parts;
      const Tiles sources = images(), targets = results();
      Blocked in(size, inputs, depth), out(size, kBlockWidth, kBlockWidth);
      for (Index t = 0; t < size; ++t) {
        const real peak = in.fill<kB>(t, sources[begin + t]);
        if (!part) peaks[begin + t] = peak;
      }
      for (Index block = blocks / parts * part; block < blocks / parts * (part + 1); ++block) {
        const Index column = block * kBlockWidth, width = min(kBlockWidth, outputs - column);
        const real peak = multiply_block(in, out, column, width);
        if (!begin) block_peaks[block] = peak;
        for (Index t = 0; t < size; ++t)
          transform<kA, true>(out.square(0, t), targets[begin + t].from(column, 16), width);
      }
    });
    const real filter_peak = largest(block_peaks);
    call.parallel(count, kChunk, [&](Index begin, Index end) {
      const Tiles sources = images(), targets = results();
      for (Index t = begin; t < end; ++t) check(sources, targets, t, targets[t], peaks[t], filter_peak);
    });
  }

  // The products of all cells for some outputs. Gives the peak of their filters.
  real multiply_block(const Blocked& in, const Blocked& out, Index column, Index width) const {
    std::deque<Right> taps, cells;
    for (int i = 0; i < 9; ++i) taps.emplace_back(in.width, width);
    for (int i = 0; i < 6; ++i) cells.emplace_back(in.width, width);
    Peak peak;
    for (Index k = 0; k < inputs; k += in.width) {
      const Index depth = min(in.width, inputs - k);
      for (int i = 0; i < 9; ++i)
        taps[i].fill(filters.data() + column * step, rows.data() + i * inputs + k, step, depth);
      for (int row = 0; row < 6; ++row) {
        transform_row(row, taps, cells, depth, peak);
        for (int i = 0; i < 6; ++i)
          multiply({in.cell(k / in.width, 6 * row + i), in.rows.data(), along.data()}, cells[i],
                   {out.cell(0, 6 * row + i), out.rows.data()}, in.rows.size(), depth, k > 0);
      }
    }
    return peak.value();
  }

  const Call& call;
  const bool adjoint;
  const Array x, filters, y;
  const Index inputs, outputs, tap, count, per_image;
  const Index step;  // weight (k, j) is at rows[k] + j * step
  const Offsets along, rows;
  const Epilogue epilogue;
  std::vector<std::atomic<bool>> spoilt;
};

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

// The filter gradient. Each share of the tiles has a total of its own, and the shares depend on the shapes
// alone. Gives the largest input times the largest gradient.
real sum_by_chunks(const Call& call) {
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
  return largest(x_peaks) * largest(grad_peaks);
}

// The same for wide layers. Many tiles are transformed at once, and a task sums a block of the filters.
real sum_by_blocks(const Call& call) {
  Array grad = call.operand(0), x = call.operand(1), filters = call.result(0);
  const Index inputs = x.shape(3), outputs = grad.shape(3), count = Tiles(grad, grad, 4, 0, 0).count();
  const Index band = even(count, kBand, 1), height = 48, width = kBlockWidth,
              down = divide_up(inputs, height);
  const Offsets along = steps(height, 1);
  std::vector<real> x_peaks(count), grad_peaks(count);
  Blocked in(band, inputs, height), out(band, outputs, width);
  for (Index first = 0; first < count; first += band) {
    const Index size = min(band, count - first);
    call.parallel(size, 8, [&](Index begin, Index end) {
      Tiles images(x, grad, 6, call.option("before", 0), call.option("before", 1)),
          grads(grad, grad, 4, 0, 0);
      for (Index t = begin; t < end; ++t) {
        x_peaks[first + t] = in.fill<kB>(t, images[first + t]);
        grad_peaks[first + t] = out.fill<kA>(t, grads[first + t]);
      }
    });
    call.parallel(down * divide_up(outputs, width), [&](Index task) {
      const Index top = task % down * height, rows = min(height, inputs - top), column = task / down * width,
                  columns = min(width, outputs - column);
      Transformed total(rows, columns), own(1, columns);
      Right packed(size, columns);
      for (int i = 0; i < kCells; ++i) {
        packed.fill(out.cell(task / down, i), out.rows.data(), 1, size);
        multiply({in.cell(task % down, i), along.data(), in.rows.data()}, packed,
                 {total.cell(i), total.rows.data()}, rows, size);
      }
      for (Index row = 0; row < rows; ++row) {
        Square taps;
        for (int i = 0; i < 9; ++i)
          taps.cells[i] = filters.data() + (i * inputs + top + row) * outputs + column;
        transform<kG, true>(total[row], first ? own[0] : taps, columns);
        for (int i = 0; first && i < 9; ++i) add_rows(own.cell(i), 1, columns, taps.cells[i]);
      }
    });
  }
  return largest(x_peaks) * largest(grad_peaks);
}

}  // namespace

KERNEL(winograd_conv2d) { Correlation(call, false).run(); }

KERNEL(winograd_conv2d_backward_input) {
  Correlation(call, true).run();
  repair_input_gradient(call);
}

KERNEL(winograd_conv2d_backward_filter) {
  const Index tiles = Tiles(call.operand(0), call.operand(0), 4, 0, 0).count();
  const real peak = is_wide(call.result(0), tiles) ? sum_by_blocks(call) : sum_by_chunks(call);
  if (!trusted(call.result(0), peak / kMostFilterRatio)) sum_patches(call);
}
