// Batch and group norm on (samples, rows, channels), in float32, with an activation after them.
//
// A group of neighbouring channels of one sample shares its moments, which are (6, samples, groups).
#include <numeric>

#include "activation.h"
#include "moments.h"

namespace {

// A sample is read in lines of several rows, so that any number of channels fills whole vectors.
struct Images {
  Index samples, size, channels, groups, members, line, block, blocks;

  Images(Array x, Array moments)
      : samples(x.shape(0)),
        size(x.shape(1) * x.shape(2)),
        channels(x.shape(2)),
        groups(moments.shape(2)),
        members(channels / groups),
        line(std::lcm(channels, kLanes) * divide_up(128, std::lcm(channels, kLanes))),
        block(line * even(divide_up(size, line), max<Index>((1 << 15) / line, 32), 1)),
        blocks(divide_up(size, block)) {}

  // `task(sample, block, begin, end)`, where the last two count values from the start of the array.
  template <typename Task>
  void each_block(const Call& call, const Task& task) const {
    call.parallel(samples * blocks, (1 << 14) / block, [&](Index first, Index last) {
      for (Index i = first; i < last; ++i) {
        Index sample = i / blocks, begin = i % blocks * block;
        task(sample, i, sample * size + begin, sample * size + min(size, begin + block));
      }
    });
  }

  // `body(at, i, lanes)` for each vector, where i is its place in a line.
  template <typename Body>
  INLINE void each_vector(Index begin, Index end, const Body& body) const {
    for (Index at = begin; at < end; at += line)
      for_vectors(min(line, end - at), [&](Index i, Index n) INLINED { body(at + i, i, n); });
  }

  // Two sums for each channel of each sample, from those that every block has for each place in a line.
  std::vector<double> totals(const double* sums) const {
    std::vector<double> found(samples * 2 * channels);
    for (Index i = 0; i < samples * blocks * 2; ++i) {
      double* to = found.data() + (i / 2 / blocks * 2 + i % 2) * channels;
      for (Index at = i * line; at < (i + 1) * line; at += channels)
        for (Index c = 0; c < channels; ++c) to[c] += sums[at + c];
    }
    return found;
  }
};

// Some numbers for each channel of each sample, repeated along a line.
class Table {
 public:
  Table(const Images& images, Index count)
      : images_(images), count_(count), data_(images.samples * count * images.line) {}

  real* of(Index sample, Index which = 0) const { return data_ + (sample * count_ + which) * images_.line; }
  void set(Index sample, Index channel, std::initializer_list<double> values) const {
    for (Index i = channel; i < images_.line; i += images_.channels)
      for (Index which = 0; which < count_; ++which) of(sample, which)[i] = values.begin()[which];
  }

 private:
  const Images& images_;
  Index count_;
  Scratch data_;
};

// The first five operands of both passes: x, moments, weight, bias and the activation's settings.
struct Norm {
  Images images;
  Activation activation;
  const stored* x;
  const real *saved, *weight;
  Table table;

  explicit Norm(const Call& call)
      : images(call.operand(0), call.operand(1)),
        activation(call, call.operand(4)),
        x(call.operand(0).values()),
        saved(call.operand(1).data()),
        weight(call.operand(2).data()),
        table(images, 4) {
    const real* bias = call.operand(3).data();
    for (Index sample = 0; sample < images.samples; ++sample)
      for (Index group = 0, c = 0; group < images.groups; ++group)
        for (const Moments m = moments(sample, group); c < (group + 1) * images.members; ++c) {
          const double gain = double(m.inverse) * weight[c];
          table.set(sample, c, {m.origin, m.scale, gain, bias[c] - m.middle * gain});
        }
  }

  Moments moments(Index sample, Index group) const {
    return Moments(saved + sample * images.groups + group, images.samples * images.groups);
  }
};

// One sample's part of a `Norm`, held by value so that no store can seem to change it.
struct View {
  const stored* x;
  const real* table;
  Index line;
  Activation activation;

  View(const Norm& norm, Index sample)
      : x(norm.x), table(norm.table.of(sample)), line(norm.images.line), activation(norm.activation) {}

  INLINE Vector centred(Index at, Index i, Index n) const {
    return (load(x + at, n) * real(.5) - load(table + i)) * load(table + line + i);
  }
  INLINE Vector normalised(Vector centred, Index i) const {
    return centred * load(table + 2 * line + i) + load(table + 3 * line + i);
  }
};

}  // namespace

// The option is `eps`.
KERNEL(moments) {
  const Images images(call.operand(0), call.result(0));
  const stored* x = call.operand(0).values();
  const Index line = images.line, members = images.members, rows = images.size / images.channels;
  const Table firsts(images, 1);
  for (Index sample = 0; sample < images.samples; ++sample)
    for (Index c = 0; c < images.channels; ++c)
      firsts.set(sample, c, {value_at(x + sample * images.size + c - c % members)});
  std::vector<double> sums(images.samples * images.blocks * 2 * line);
  images.each_block(call, [&](Index sample, Index block, Index begin, Index end) {
    double *sum = sums.data() + block * 2 * line, *square = sum + line;
    const real* first = firsts.of(sample);
    for (; begin + 8 * line <= end; begin += 8 * line)
      for (Index i = 0; i < line; i += kLanes / 2) {
        Doubles origin = widened(first + i), gaps = {}, squares = {};
#pragma GCC unroll 8
        for (Index row = 0; row < 8; ++row) {
          Doubles gap = widened(x + begin + row * line + i) - origin;
          gaps += gap, squares += gap * gap;
        }
        add_to(sum + i, gaps), add_to(square + i, squares);
      }
    for (; begin < end; begin += line)
      for (Index i = 0; i < min(line, end - begin); ++i) {
        double gap = double(value_at(x + begin + i)) - first[i];
        sum[i] += gap, square[i] += gap * gap;
      }
  });
  const std::vector<double> totals = images.totals(sums.data());
  const double eps = call.option("eps");
  for (Index sample = 0; sample < images.samples; ++sample)
    for (Index group = 0; group < images.groups; ++group) {
      const double *sum = totals.data() + sample * 2 * images.channels + group * members,
                   *square = sum + images.channels;
      Moments(firsts.of(sample)[group * members], std::accumulate(sum, sum + members, 0.),
              std::accumulate(square, square + members, 0.), rows * members, eps)
          .save(call.result(0).data() + sample * images.groups + group, images.samples * images.groups);
    }
}

// A sixth operand is added before the activation.
KERNEL(normalise) {
  const Norm norm(call);
  const stored* skip = call.operands() > 5 ? call.operand(5).values() : nullptr;
  stored* y = call.result(0).values();
  norm.images.each_block(call, [&](Index sample, Index, Index begin, Index end) {
    const Images images = norm.images;
    images.each_vector(begin, end, [=, v = View(norm, sample)](Index at, Index i, Index n) INLINED {
      Vector z = v.normalised(v.centred(at, i, n), i);
      store(y + at, v.activation(skip ? z + load(skip + at, n) : z), n);
    });
  });
}

// The gradient is the last operand. The results are those of x, the weight, the bias and anything added.
KERNEL(normalise_backward) {
  const Norm norm(call);
  const Images images = norm.images;
  const Index line = images.line, channels = images.channels, members = images.members;
  const stored *grad = call.operand(call.operands() - 1).values(),
               *skip = call.operands() > 6 ? call.operand(5).values() : nullptr;
  stored *d_x = call.result(0).values(), *d_z = skip ? call.result(3).values() : d_x;
  // A gate is too slow to work out twice.
  const bool keeps = skip || norm.activation.kind >= Activation::kSwish;
  std::vector<double> sums(images.samples * images.blocks * 2 * line);
  images.each_block(call, [&](Index sample, Index block, Index begin, Index end) {
    Scratch scratch(2 * line);
    real* sum = scratch;
    std::fill_n(sum, 2 * line, 0);
    images.each_vector(begin, end, [=, v = View(norm, sample)](Index at, Index i, Index n) INLINED {
      Vector centred = v.centred(at, i, n), z = v.normalised(centred, i);
      Vector d = v.activation.backward(skip ? z + load(skip + at, n) : z, load(grad + at, n));
      if (keeps) store(d_z + at, d, n);
      store(sum + i, load(sum + i) + d, n), store(sum + line + i, load(sum + line + i) + d * centred, n);
    });
    std::copy_n(sum, 2 * line, sums.data() + block * 2 * line);
  });

  std::vector<double> totals = images.totals(sums.data()), d_weight(channels), d_bias(channels);
  const Table table(images, 4);
  const double count = images.size / images.groups;
  for (Index sample = 0; sample < images.samples; ++sample)
    for (Index group = 0; group < images.groups; ++group) {
      const Moments m = norm.moments(sample, group);
      const double* sum = totals.data() + sample * 2 * channels;
      double mean = 0, along = 0;
      for (Index c = group * members; c < (group + 1) * members; ++c) {
        const double product = (sum[channels + c] - m.middle * sum[c]) * m.inverse;
        d_bias[c] += sum[c], d_weight[c] += product;
        mean += sum[c] * norm.weight[c] / count, along += product * norm.weight[c] / count * m.inverse;
      }
      for (Index c = group * members; c < (group + 1) * members; ++c)
        table.set(sample, c, {norm.weight[c], along, mean - along * m.middle, m.inverse_deviation()});
    }
  std::copy(d_weight.begin(), d_weight.end(), call.result(1).data());
  std::copy(d_bias.begin(), d_bias.end(), call.result(2).data());

  images.each_block(call, [&](Index sample, Index, Index begin, Index end) {
    const real* t = table.of(sample);
    images.each_vector(begin, end, [=, v = View(norm, sample)](Index at, Index i, Index n) INLINED {
      Vector centred = v.centred(at, i, n);
      Vector d =
          keeps ? load(d_z + at, n) : v.activation.backward(v.normalised(centred, i), load(grad + at, n));
      d = d * load(t + i) - centred * load(t + line + i) - load(t + 2 * line + i);
      store(d_x + at, d * load(t + 3 * line + i), n);
    });
  });
}
