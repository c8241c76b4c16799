// Max-pooling on NHWC images, by the rules of pool.py.
//
// The options are the window's `size` and `stride` and the padding `before` the image, each for rows and
// columns.
#include "simd.h"

namespace {

typedef std::int8_t Bytes __attribute__((vector_size(kLanes)));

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

}  // namespace

// Gives the maxima and their winners. It needs a vector of channels or more.
KERNEL(max_pool2d) {
  Array x = call.operand(0), y = call.result(0);
  const Window window(call);
  const Index height = x.shape(1), width = x.shape(2), channels = x.shape(3), across = y.shape(2);
  Index work = across * channels * window.rows * window.columns;
  call.parallel(y.shape(0) * y.shape(1), (1 << 16) / work, [=, &call](Index begin, Index end) {
    real* maxima = y.data() + begin * across * channels;
    auto* winners = call.result(1).data<std::int8_t>() + begin * across * channels;
    for (Index line = begin; line < end; ++line) {
      const real* image = x.data() + line / y.shape(1) * height * width * channels;
      Index top = line % y.shape(1) * window.down - window.top;
      Index first_row = max<Index>(-top, 0), last_row = min(window.rows, height - top);
      for (Index column = 0; column < across; ++column, maxima += channels, winners += channels) {
        Index left = column * window.across - window.left;
        Index first = max<Index>(-left, 0), last = min(window.columns, width - left);
        for (Index next = 0; next < channels; next += kLanes) {
          Index c = min(next, channels - kLanes);  // the last vector may overlap the one before
          Vector best = splat(-kInfinity);
          Integers winner = Integers{} + Integer(first_row * window.columns + first);
          for (Index i = first_row; i < last_row; ++i)
            for (Index j = first; j < last; ++j) {
              Vector cell = load(image + ((top + i) * width + left + j) * channels + c);
              Integers stays = (Integers)((cell <= best) | (best != best));
              best = stays ? best : cell;
              winner = stays ? winner : Integers{} + Integer(i * window.columns + j);
            }
          store(maxima + c, best);
          Bytes narrow = __builtin_convertvector(winner, Bytes);
          std::memcpy(winners + c, &narrow, sizeof narrow);
        }
      }
    }
  });
}

KERNEL(max_pool2d_backward) {
  Array grad = call.operand(0), x = call.result(0);
  const Window window(call);
  const Index height = x.shape(1), width = x.shape(2), channels = x.shape(3), size = x.size() / x.shape(0);
  call.parallel(x.shape(0), (1 << 16) / size, [=, &call](Index begin, Index end) {
    const real* from = grad.data() + begin * (grad.size() / grad.shape(0));
    const auto* winners = call.operand(1).data<std::int8_t>() + (from - grad.data());
    for (real* image = x.data() + begin * size; image < x.data() + end * size; image += size) {
      std::fill_n(image, size, 0);
      for (Index line = 0; line < grad.shape(1); ++line)
        for (Index column = 0; column < grad.shape(2); ++column, from += channels, winners += channels) {
          const Index top = line * window.down - window.top, left = column * window.across - window.left;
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
