// Convolution and its two adjoints on NHWC images, as products with patches that are never written out.
// The option `groups` counts the groups.
#include <deque>

#include "conv.h"
#include "product.h"

namespace {

// Filters too large for the cache are not read again for each chunk. The batch is padded whole instead.
// In bfloat16 it always is, since only a `Product` packs that.
bool is_large(const Call& call, Array filters) {
  return filters.is_half() || filters.size() > (1 << 16) * call.option("groups");
}

struct Batch {
  Chunks whole;
  Room<stored> padded;

  Batch(const Call& call, Array source, Axis down, Axis across)
      : whole(source, down, across, Chunks::kAll), padded(whole.padded_size()) {
    const Index images = source.shape(0), size = whole.padded_size() / images;
    call.parallel(images, (1 << 15) / size, [&](Index begin, Index end) {
      whole.pad({begin, 0, 0, end - begin, down.count, across.count}, padded + begin * size);
    });
  }
};

// Writes patches @ weights to the pixels at `to` that lie these steps apart. Weight (k, j) of
// the first group is at rows[k] + j * step in the filters.
void correlate(const Call& call, Axis down, Axis across, const Offsets& rows, Index step, stored* to,
               Steps apart) {
  const Array source = call.operand(0), filters = call.operand(1);
  const Index groups = call.option("groups"), inputs = source.shape(3) / groups,
              outputs = call.result(0).shape(3) / groups;
  auto weights_of = [&](Index group) { return filters.values() + group * (filters.shape(3) / groups); };
  if (is_large(call, filters)) {
    const Batch batch(call, source, down, across);
    const Offsets targets = batch.whole.offsets(apart), patch = batch.whole.patch(inputs);
    for (Index group = 0; group < groups; ++group)
      Product{{batch.padded + group * inputs, batch.whole.pixels.data(), patch.data()},
              Source::of(weights_of(group), rows.data(), step),
              {to + group * outputs, targets.data()},
              Index(targets.size()),
              Index(patch.size()),
              outputs}
          .run(call);
    return;
  }
#ifndef HALVES
  const Chunks chunks(source, down, across);
  const Offsets targets = chunks.offsets(apart), patch = chunks.patch(inputs);
  std::deque<Right> packed;
  for (Index group = 0; group < groups; ++group)
    packed.emplace_back(patch.size(), outputs).fill(call, weights_of(group), rows.data(), step);
  call.parallel(chunks.count(), [&](Index i) {
    Scratch padded(chunks.padded_size());
    chunks.pad(chunks[i], padded);
    for (Index group = 0; group < groups; ++group)
      multiply({padded + group * inputs, chunks.pixels.data(), patch.data()}, packed[group],
               {to + chunks[i].start(apart) + group * outputs, targets.data()}, chunks[i].size(),
               patch.size());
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

KERNEL(conv2d_backward_filter) {
  Array grad = call.operand(0), x = call.operand(1), filters = call.result(0);
#ifndef HALVES
  if (!is_large(call, filters)) return sum_patches(call);
#endif
  const Batch batch(call, x, forward_axis(call, 0, x, grad, filters),
                    forward_axis(call, 1, x, grad, filters));
  const Index groups = call.option("groups"), inputs = filters.shape(2), outputs = grad.shape(3) / groups;
  const Offsets patch = batch.whole.patch(inputs), &pixels = batch.whole.pixels;
  const Offsets rows = steps(max(patch.size(), pixels.size()), grad.shape(3));
  for (Index group = 0; group < groups; ++group)
    Product{{batch.padded + group * inputs, patch.data(), pixels.data()},
            Source::of(grad.values() + group * outputs, rows.data(), 1),
            {filters.values() + group * outputs, rows.data()},
            Index(patch.size()),
            Index(pixels.size()),
            outputs}
        .run(call);
}
