// Convolution and its two adjoints on NHWC images, as products with patches that are never written out.
// The option `groups` counts the groups.
#include <deque>

#include "conv.h"
#include "epilogue.h"
#include "product.h"

namespace {

// The patches of a whole batch. It is copied only if it needs padding.
class Batch {
 public:
  const stored* data;
  Offsets pixels, taps;

  Batch(const Call& call, Array source, Axis down, Axis across) {
    const Index images = source.shape(0);
    if (down.stays_inside() && across.stays_inside()) {
      const Steps s = steps_of(source);
      data = source.values() + down.lowest() * s.row + across.lowest() * s.pixel;
      pixels = places(source, down, across, {s.image, down.stride * s.row, across.stride * s.pixel});
      taps = down.from_lowest(s.row) * across.from_lowest(s.pixel);
      return;
    }
    Chunks whole(source, down, across, Chunks::kAll);
    stored* padded = padded_.emplace(whole.padded_size());
    const Index size = whole.padded_size() / images;
    call.parallel(images, (1 << 15) / size, [&](Index begin, Index end) {
      whole.pad({begin, 0, 0, end - begin, down.count, across.count}, padded + begin * size);
    });
    data = padded, pixels = std::move(whole.pixels), taps = std::move(whole.taps);
  }

  static Offsets places(Array source, Axis down, Axis across, Steps s) {
    return steps(source.shape(0), s.image) * steps(down.count, s.row) * steps(across.count, s.pixel);
  }

 private:
  std::optional<Room<stored>> padded_;
};

// Whether to take the batch as one product, and not in chunks. Filters too large for the cache would be read
// again for each chunk, and those of one tap need no copy. Only a `Product` packs bfloat16.
bool is_one_product(const Call& call, Array filters) {
  const Index groups = call.option("groups");
  const bool is_pointwise = filters.shape(0) * filters.shape(1) == 1 && groups == 1;
  return filters.is_half() || filters.size() > (1 << 16) * groups || is_pointwise;
}

// Its columns are the result's channels from `channel` on.
void run(const Call& call, const Product& product, Index channel) {
  const Epilogue epilogue(call);
  product.run(call, [&, c = product.c](Index row, Index column, Index count, const real* sums) {
    if (row + 12 < product.rows) epilogue.announce(c.data + c.rows[row + 12] + column, count);
    epilogue(c.data + c.rows[row] + column, channel + column, count, sums);
  });
}

// Writes patches @ weights to the pixels at `to` that lie these steps apart. Weight (k, j) of
// the first group is at rows[k] + j * step in the filters.
void correlate(const Call& call, Axis down, Axis across, const Offsets& rows, Index step, stored* to,
               Steps apart) {
  const Array source = call.operand(0), filters = call.operand(1);
  const Index groups = call.option("groups"), inputs = source.shape(3) / groups,
              outputs = call.result(0).shape(3) / groups;
  auto weights_of = [&](Index group) { return filters.values() + group * (filters.shape(3) / groups); };
  if (is_one_product(call, filters)) {
    const Batch batch(call, source, down, across);
    const Offsets targets = Batch::places(source, down, across, apart), patch = batch.taps * steps(inputs, 1);
    for (Index group = 0; group < groups; ++group)
      run(call,
          {{batch.data + group * inputs, batch.pixels.data(), patch.data()},
           Source::of(weights_of(group), rows.data(), step),
           {to + group * outputs, targets.data()},
           Index(targets.size()),
           Index(patch.size()),
           outputs},
          group * outputs);
    return;
  }
#ifndef HALVES
  const Chunks chunks(source, down, across);
  const Offsets targets = chunks.offsets(apart), patch = chunks.patch(inputs);
  std::deque<Right> packed;
  for (Index group = 0; group < groups; ++group)
    packed.emplace_back(patch.size(), outputs).fill(call, weights_of(group), rows.data(), step);
  const Epilogue epilogue(call);
  call.parallel(chunks.count(), [&](Index i) {
    Scratch padded(chunks.padded_size());
    real* first = to + chunks[i].start(apart);
    chunks.pad(chunks[i], padded);
    for (Index group = 0; group < groups; ++group)
      multiply({padded + group * inputs, chunks.pixels.data(), patch.data()}, packed[group],
               {first + group * outputs, targets.data()}, chunks[i].size(), patch.size());
    for (Index pixel = 0, count = epilogue ? chunks[i].size() : 0; pixel < count; ++pixel)
      epilogue(first + targets[pixel], 0, groups * outputs, first + targets[pixel]);
  });
#endif
}

}  // namespace

KERNEL(conv2d) {
  Array x = call.operand(0), filters = call.operand(1), y = call.result(0);
  const Offsets rows = steps(filters.size() / y.shape(3), y.shape(3));
  correlate(call, forward_axis(call, 0, x, y, filters), forward_axis(call, 1, x, y, filters), rows, 1,
            y.values(), steps_of(y));
}

KERNEL(conv2d_backward_input) {
  Array filters = call.operand(1);
  each_grid(call, [&](Axis down, Axis across, const Offsets& taps, stored* to, Steps apart) {
    const Offsets rows = taps * steps(filters.shape(3) / Index(call.option("groups")), 1);
    correlate(call, down, across, rows, filters.shape(3), to, apart);
  });
  repair_input_gradient(call);
}

#ifndef HALVES
// The same by the definition: one product gives the gradients of whole patches, which are added where they
// lie. The vectors run along a patch, so a few channels fill them, and no product is spent on padding.
KERNEL(conv2d_backward_patches) {
  constexpr Index kPixels = 24;
  const Array grad = call.operand(0), filters = call.operand(1), x = call.result(0);
  const Axis down = forward_axis(call, 0, x, grad, filters), across = forward_axis(call, 1, x, grad, filters);
  const Index groups = call.option("groups"), inputs = filters.shape(2), outputs = grad.shape(3) / groups,
              columns = filters.shape(1), depth = filters.size() / grad.shape(3),
              each = down.count * across.count, dilation = call.option("dilation", 1);
  const Offsets along = steps(outputs, 1), rows = steps(kPixels, grad.shape(3)),
                targets = steps(kPixels, whole_vectors(depth));
  const Steps cells = steps_of(x);
  const bool is_joined = groups == 1 && dilation == 1;  // whether a row of taps lies in one run
  std::deque<Right> weights;
  for (Index group = 0; group < groups; ++group)
    weights.emplace_back(outputs, depth)
        .fill(call, filters.data() + group * outputs, along.data(), grad.shape(3));
  auto add = [&](const real* patch, Index pixel, real* image) {
    const Index top = pixel / across.count * down.stride,
                left = pixel % across.count * across.stride + across.taps[0];
    const Index first = divide_up(max<Index>(-left, 0), dilation),
                end = min(columns, divide_up(max<Index>(across.size - left, 0), dilation));
    const Index run = is_joined ? end - first : 1;
    for (Index tap : down.taps) {
      for (Index j = first; top + tap >= 0 && top + tap < down.size && j < end; j += run)
        add_rows(patch + j * inputs, 1, run * inputs,
                 image + (top + tap) * cells.row + (left + j * dilation) * cells.pixel);
      patch += columns * inputs;
    }
  };
  call.parallel(x.shape(0), kPixels / each, [&](Index begin, Index end) {
    std::fill(x.data() + begin * cells.image, x.data() + end * cells.image, 0);
    Scratch patches(kPixels * whole_vectors(depth));
    for (Index first = begin * each; first < end * each; first += kPixels)
      for (Index group = 0, count = min(kPixels, end * each - first); group < groups; ++group) {
        multiply({grad.data() + first * grad.shape(3) + group * outputs, rows.data(), along.data()},
                 weights[group], {patches, targets.data()}, count, outputs);
        for (Index i = 0; i < count; ++i)
          add(patches + targets[i], (first + i) % each,
              x.data() + (first + i) / each * cells.image + group * inputs);
      }
  });
}
#endif

KERNEL(conv2d_backward_filter) {
  Array grad = call.operand(0), x = call.operand(1), filters = call.result(0);
#ifndef HALVES
  if (!is_one_product(call, filters)) return sum_patches(call);
#endif
  const Batch batch(call, x, forward_axis(call, 0, x, grad, filters),
                    forward_axis(call, 1, x, grad, filters));
  const Index groups = call.option("groups"), inputs = filters.shape(2), outputs = grad.shape(3) / groups;
  const Offsets patch = batch.taps * steps(inputs, 1), &pixels = batch.pixels;
  const Offsets rows = steps(max(patch.size(), pixels.size()), grad.shape(3));
  for (Index group = 0; group < groups; ++group)
    run(call,
        {{batch.data + group * inputs, patch.data(), pixels.data()},
         Source::of(grad.values() + group * outputs, rows.data(), 1),
         {filters.values() + group * outputs, rows.data()},
         Index(patch.size()),
         Index(pixels.size()),
         outputs},
        0);
}
