// Max-pooling on NHWC images, by the rules of pool.py.
//
// The options are the window's `size` and `stride` and the padding `before` the image, each for rows and
// columns.
#include "simd.h"

namespace {

struct Window {
  Index rows, columns, down, across, top, left;

  explicit Window(const Call& call)
      : rows(call.option("size", 0)),
        columns(call.option("size", 1)),
        down(call.option("stride", 0)),
        across(call.option("stride", 1)),
        top(call.option("before", 0)),
        left(call.option("before", 1)) {}
};

// Winners are bytes, unless a window has too many cells.
bool has_bytes(Array winners) { return winners.buffer->dtype == XLA_FFI_DataType_S8; }

template <typename Winner>
void search(const Call& call) {
  typedef Winner Winners __attribute__((vector_size(kLanes * sizeof(Winner))));
  Array x = call.operand(0), y = call.result(0);
  const Window window(call);
  const Index height = x.shape(1), width = x.shape(2), channels = x.shape(3), across = y.shape(2);
  Index work = across * channels * window.rows * window.columns;
  call.parallel(y.shape(0) * y.shape(1), (1 << 16) / work, [=, &call](Index begin, Index end) {
    real* maxima = y.data() + begin * across * channels;
    auto* winners = call.result(1).data<Winner>() + begin * across * channels;
    for (Index line = begin; line < end; ++line) {
      const real* image = x.data() + line / y.shape(1) * height * width * channels;
      Index top = line % y.shape(1) * window.down - window.top;
      Index first_row = max<Index>(-top, 0), last_row = min(window.rows, height - top);
      for (Index column = 0; column < across; ++column, maxima += channels, winners += channels) {
        Index left = column * window.across - window.left;
        Index first = max<Index>(-left, 0), last = min(window.columns, width - left);
        for (Index next = 0; next < channels; next += kLanes) {
          // The last vector may overlap the one before.
          const Index c = max<Index>(min(next, channels - kLanes), 0), n = min(channels, kLanes);
          Vector best = splat(-kInfinity);
          Integers winner = Integers{} + Integer(first_row * window.columns + first);
          for (Index i = first_row; i < last_row; ++i)
            for (Index j = first; j < last; ++j) {
              Vector cell = load(image + ((top + i) * width + left + j) * channels + c, n);
              Integers stays = (Integers)((cell <= best) | (best != best));
              best = stays ? best : cell;
              winner = stays ? winner : Integers{} + Integer(i * window.columns + j);
            }
          store(maxima + c, best, n);
          const Winners narrow = __builtin_convertvector(winner, Winners);
          n == kLanes ? std::memcpy(winners + c, &narrow, sizeof narrow)
                      : std::memcpy(winners + c, &narrow, n * sizeof(Winner));
        }
      }
    }
  });
}

template <typename Winner>
void spread(const Call& call) {
  Array grad = call.operand(0), x = call.result(0);
  const Window window(call);
  const Index height = x.shape(1), width = x.shape(2), channels = x.shape(3), size = x.size() / x.shape(0);
  std::vector<Index> cells(window.rows * window.columns);
  for (Index i = 0; i < Index(cells.size()); ++i)
    cells[i] = (i / window.columns * width + i % window.columns) * channels;
  call.parallel(x.shape(0), (1 << 16) / size, [=, &call](Index begin, Index end) {
    const real* from = grad.data() + begin * (grad.size() / grad.shape(0));
    const auto* winners = call.operand(1).data<Winner>() + (from - grad.data());
    for (real* image = x.data() + begin * size; image < x.data() + end * size; image += size) {
      std::fill_n(image, size, 0);
      for (Index line = 0; line < grad.shape(1); ++line)
        for (Index column = 0; column < grad.shape(2); ++column, from += channels, winners += channels) {
          const Index top = line * window.down - window.top, left = column * window.across - window.left;
          if (window.rows * window.columns > 16) {  // then one value at a time is less work
            for (Index c = 0; c < channels; ++c)
              image[(top * width + left) * channels + cells[winners[c]] + c] += from[c];
            continue;
          }
          const Index last_row = min(window.rows, height - top), last = min(window.columns, width - left);
          for_vectors(channels, [=](Index c, Index n) INLINED {
            Integers winner = {};
            for (Index lane = 0; lane < n; ++lane) winner[lane] = winners[c + lane];
            const Vector d = load(from + c, n);
            for (Index i = max<Index>(-top, 0); i < last_row; ++i)
              for (Index j = max<Index>(-left, 0); j < last; ++j) {
                real* cell = image + ((top + i) * width + left + j) * channels + c;
                store(cell, load(cell, n) + (winner == Integer(i * window.columns + j) ? d : Vector{}), n);
              }
          });
        }
    }
  });
}

}  // namespace

// Gives the maxima and their winners.
KERNEL(max_pool2d) { has_bytes(call.result(1)) ? search<std::int8_t>(call) : search<std::int32_t>(call); }

KERNEL(max_pool2d_backward) {
  has_bytes(call.operand(1)) ? spread<std::int8_t>(call) : spread<std::int32_t>(call);
}
