// Convolution in narrow groups, depthwise among them, and its two adjoints. The option `groups` counts them.
//
// Each lane of a vector is an output channel. A padded chunk holds a pixel once for each input of a group,
// with that input's value under every output of the group. So no value ever meets another group's.
#include "conv.h"
#include "epilogue.h"

namespace {

constexpr Index kTogether = 8;  // sums in flight

struct Groups {
  Index inputs, outputs, channels, pitch;  // of a group, of a group, in the result, and that in whole vectors
  std::vector<int> firsts;                 // the first input of each output

  Groups(const Call& call, Index source, Index result)
      : inputs(source / Index(call.option("groups"))),
        outputs(result / Index(call.option("groups"))),
        channels(result),
        pitch(whole_vectors(result)),
        firsts(pitch) {
    for (Index c = 0; c < channels; ++c) firsts[c] = c / outputs * inputs;
  }

  Chunks chunks(Array source, Axis down, Axis across) const {
    const Index width = inputs * pitch + (inputs * pitch % 64 ? 0 : 16);
    const Index least = min<Index>(across.count * min<Index>(down.taps.size(), 4), 256);
    return Chunks(source, down, across, width,
                  std::clamp<Index>((1 << 15) / width / across.stride, max(least, kTogether), 512));
  }

  // Where each tap of each input lies in a patch.
  Offsets patch(const Chunks& chunks) const { return chunks.taps * steps(inputs, pitch); }

  void pad(const Chunks& chunks, Chunks::Chunk chunk, real* padded) const {
    chunks.pad(chunk, padded, [&](const stored* from, real* to) INLINED {
      if (inputs == 1 && outputs == 1)
        return for_vectors(channels, [=](Index c, Index n) INLINED { store(to + c, load(from + c, n)); });
      for (Index c = 0; c < pitch; c += kLanes) {
        const Index last = firsts[min(c + kLanes, channels) - 1], reach = last + inputs - firsts[c];
        if (last == firsts[c]) {
          for (Index i = 0; i < inputs; ++i) store(to + i * pitch + c, splat(value_at(from + last + i)));
        } else if (reach <= kLanes) {
          Integers places;
          for (Index lane = 0; lane < kLanes; ++lane) places[lane] = firsts[c + lane] - firsts[c];
          const Vector values = load(from + firsts[c], reach);
          for (Integer i = 0; i < inputs; ++i) store(to + i * pitch + c, shuffled(values, places + i));
        } else {
          for (Index i = 0; i < inputs; ++i)
            for (Index lane = c; lane < c + kLanes; ++lane)
              to[i * pitch + lane] = value_at(from + firsts[lane] + i);
        }
      }
    });
  }
};

// `weights` has a row of whole vectors for each place in a patch.
void correlate(const Call& call, const Groups& groups, const Chunks& chunks, const real* weights,
               stored* result, Steps apart) {
  const Offsets targets = chunks.offsets(apart), patch = groups.patch(chunks);
  const Index pitch = groups.pitch, depth = patch.size();
  const Epilogue epilogue(call);
  call.parallel(chunks.count(), [&, pitch, depth](Index index) {
    const Chunks::Chunk chunk = chunks[index];
    Scratch padded(chunks.padded_size());
    groups.pad(chunks, chunk, padded);
    for (Index first = 0; first < chunk.size(); first += kTogether) {
      const real* from[kTogether];
      stored* to[kTogether];
      for (Index p = 0; p < kTogether; ++p) {  // past the end, the last pixel is worked out again
        const Index pixel = min(first + p, chunk.size() - 1);
        from[p] = padded + chunks.pixels[pixel], to[p] = result + chunk.start(apart) + targets[pixel];
      }
      for_vectors(groups.channels, [&, places = patch.data()](Index c, Index n) INLINED {
        Vector sums[kTogether] = {};
        for (Index k = 0; k < depth; ++k) {
          const Vector weight = load(weights + k * pitch + c);
          const Index at = places[k] + c;
#pragma GCC unroll 8
          for (Index p = 0; p < kTogether; ++p) sums[p] += weight * load(from[p] + at);
        }
#pragma GCC unroll 8
        for (Index p = 0; p < kTogether; ++p) store(to[p] + c, sums[p], n);
      });
      for (Index p = 0; epilogue && p < min(kTogether, chunk.size() - first); ++p)
        epilogue(to[p], 0, groups.channels, to[p]);
    }
  });
}

// Adds what some pixels give to kCount rows of the filters' gradient.
template <int kCount>
void sum_rows(const Groups& groups, const real* padded, const Index* pixels, const Index* patch,
              const stored* grad, Index count, real* total) {
  const Index channels = groups.channels, pitch = groups.pitch;
  const real* from[kCount];
  for (int k = 0; k < kCount; ++k) from[k] = padded + patch[k];
  for_vectors(channels, [&](Index c, Index n) INLINED {
    Vector sums[kCount] = {};
    for (Index p = 0; p < count; ++p) {
      const Vector d = load(grad + p * channels + c, n);
      const Index at = pixels[p] + c;
#pragma GCC unroll 9
      for (int k = 0; k < kCount; ++k) sums[k] += d * load(from[k] + at);
    }
#pragma GCC unroll 9
    for (int k = 0; k < kCount; ++k) store(total + k * pitch + c, load(total + k * pitch + c) + sums[k]);
  });
}

}  // namespace

KERNEL(grouped_conv2d) {
  Array x = call.operand(0), filters = call.operand(1), y = call.result(0);
  const Groups groups(call, x.shape(3), y.shape(3));
  const Index depth = filters.size() / groups.channels;
  Scratch weights(depth * groups.pitch);
  for (Index k = 0; k < depth; ++k)
    for_vectors(groups.channels, [&](Index c, Index n) {
      store(weights + k * groups.pitch + c, load(filters.values() + k * groups.channels + c, n));
    });
  correlate(call, groups,
            groups.chunks(x, forward_axis(call, 0, x, y, filters), forward_axis(call, 1, x, y, filters)),
            weights, y.values(), steps_of(y));
}

KERNEL(grouped_conv2d_backward_input) {
  Array grad = call.operand(0), filters = call.operand(1), x = call.result(0);
  const Groups groups(call, grad.shape(3), x.shape(3));
  Offsets own(groups.channels);  // where each input channel has its weights in a tap
  for (Index c = 0; c < groups.channels; ++c) own[c] = c % groups.outputs * grad.shape(3) + groups.firsts[c];
  each_grid(call, [&](Axis down, Axis across, const Offsets& taps, stored* to, Steps apart) {
    const Offsets rows = taps * steps(groups.inputs, 1);
    std::vector<real> weights(rows.size() * groups.pitch);
    for (Index k = 0; k < Index(rows.size()); ++k)
      for (Index c = 0; c < groups.channels; ++c)
        weights[k * groups.pitch + c] = value_at(filters.values() + rows[k] + own[c]);
    correlate(call, groups, groups.chunks(grad, down, across), weights.data(), to, apart);
  });
  repair_input_gradient(call);
}

// How the sum is split depends on the shapes alone.
KERNEL(grouped_conv2d_backward_filter) {
  Array grad = call.operand(0), x = call.operand(1), filters = call.result(0);
  const Groups groups(call, x.shape(3), grad.shape(3));
  const Chunks chunks =
      groups.chunks(x, forward_axis(call, 0, x, grad, filters), forward_axis(call, 1, x, grad, filters));
  const Offsets patch = groups.patch(chunks);
  const Index depth = patch.size(), size = depth * groups.pitch;
  const Index shares = min(chunks.count(), std::clamp<Index>((1 << 18) / size, 2, 16));
  std::vector<real> totals(shares * size);
  call.parallel(shares, [&](Index share) {
    Scratch padded(chunks.padded_size());
    for (Index i = chunks.count() * share / shares; i < chunks.count() * (share + 1) / shares; ++i) {
      const Chunks::Chunk chunk = chunks[i];
      groups.pad(chunks, chunk, padded);
      for (Index first = 0; first < chunk.size(); first += 32)
        for (Index k = 0; k < depth;) {
          const Index rows = depth - k >= 9 ? 9 : depth - k >= 4 ? 4 : 1;
          (rows == 9   ? sum_rows<9>
           : rows == 4 ? sum_rows<4>
                       : sum_rows<1>)(groups, padded, chunks.pixels.data() + first, patch.data() + k,
                                      grad.values() + chunk.start(steps_of(grad)) + first * groups.channels,
                                      min<Index>(32, chunk.size() - first),
                                      totals.data() + share * size + k * groups.pitch);
          k += rows;
        }
    }
  });
  for (Index k = 0; k < depth; ++k)
    add_columns(totals.data() + k * groups.pitch, shares, size, groups.channels,
                filters.values() + k * groups.channels);
}
