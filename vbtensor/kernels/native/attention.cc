// Attention on (batch, length, heads, width), and its gradients. The options are `scale` and `causal`.
// After q, k, v and any gradient may come a mask that is added, and after that dropout's key and p.
//
// The weights exist for one block of queries at a time, in the cache. The backward pass works them out again.
#include <optional>

#include "dropout.h"
#include "matmul.h"

namespace {

// Drops the same values of `from` and of `also`, which are rows of whole vectors that begin at this place.
void drop(const Dropout& dropout, Index place, Index count, const real* from, real* to, real* also) {
  dropout.draw(place, count, [=, scale = dropout.scale](Index i, Dropout::Flags flags) INLINED {
    const Integers stays = __builtin_convertvector(flags, Integers);
    store(to + i, stays != 0 ? load(from + i) * scale : Vector{});
    if (also) store(also + i, stays != 0 ? load(also + i) * scale : Vector{});
  });
}

// One head of one sequence.
struct Head {
  const Call& call;
  Index queries, keys, width, value_width, pitch, block;
  Offsets rows, value_rows, score_rows, along;
  real scale;
  bool causal;
  std::optional<Array> mask;
  std::optional<Dropout> dropout;

  Head(const Call& call, int fixed)
      : call(call),
        queries(call.operand(0).shape(1)),
        keys(call.operand(1).shape(1)),
        width(call.operand(0).shape(3)),
        value_width(call.operand(2).shape(3)),
        pitch(whole_vectors(keys) + kLanes),
        block(call.option("causal") ? 24 : even(queries, 48, 6)),
        rows(steps(max(queries, keys), heads() * width)),
        value_rows(steps(max(queries, keys), heads() * value_width)),
        score_rows(steps(block, pitch)),
        along(steps(max({keys, width, value_width}), 1)),
        scale(call.option("scale")),
        causal(call.option("causal")) {
    if (call.operands() > fixed) mask = call.operand(fixed);
    if (call.operands() > fixed + 1)
      dropout.emplace(call.operand(fixed + 1), *call.operand(fixed + 2).data());
  }

  Index heads() const { return call.operand(0).shape(2); }
  Index count() const { return call.operand(0).shape(0) * heads(); }
  real* of(Array array, Index head, Index position = 0) const {
    return array.data() +
           ((head / heads() * array.shape(1) + position) * heads() + head % heads()) * array.shape(3);
  }
  Index visible(Index query) const { return causal ? min(query + 1, keys) : keys; }
  const real* added(Index head, Index query) const {
    if (!mask) return nullptr;
    Index row = head / heads() % mask->shape(0) * mask->shape(1) + head % heads() % mask->shape(1);
    return mask->data() + (row * mask->shape(2) + query % mask->shape(2)) * keys;
  }

  // The weights of `count` queries from `first` on, as far as the last of them can see.
  void weights(Index head, const Right& transposed_keys, Index first, Index count, real* out) const {
    Index seen = visible(first + count - 1);
    multiply({of(call.operand(0), head, first), rows.data(), along.data()}, transposed_keys,
             {out, score_rows.data()}, count, width, false, seen);
    for (Index i = 0; i < count; ++i)
      softmax(out + i * pitch, added(head, first + i), visible(first + i), seen);
  }

  void softmax(real* row, const real* added, Index visible, Index seen) const {
    const Index end = whole_vectors(visible);
    const Vector hidden = splat(-kInfinity), factor = splat(scale);
    Vector peaks = splat(std::numeric_limits<real>::lowest()), place;  // a query that sees nothing gets zeros
    for (Index i = 0; i < kLanes; ++i) place[i] = i;
    for (Index i = 0; i < end; i += kLanes) {
      Vector scores = load(row + i) * factor;
      if (added) {
        const Vector more = load(added + i, keys - i);
        scores = more == hidden ? hidden : scores + more;
      }
      store(row + i, scores = place < real(visible - i) ? scores : hidden);
      peaks = scores > peaks ? scores : peaks;
    }
    const real peak = across(peaks, [](Vector a, Vector b) { return a > b ? a : b; });
    const real total = sum(end, [=](Index i) INLINED {
      const Vector weights = exp(load(row + i) - peak);
      return store(row + i, weights), weights;
    });
    const real inverse = total == 0 ? 1 : 1 / total;
    for (Index i = 0; i < seen; i += kLanes) store(row + i, i < end ? load(row + i) * inverse : Vector{});
  }
};

}  // namespace

KERNEL(attention) {
  const Head h(call, 3);
  call.parallel(h.count(), [&](Index head) {
    Right keys(h.width, h.keys), values(h.keys, h.value_width);
    keys.fill(h.of(call.operand(1), head), h.along.data(), h.heads() * h.width, h.width);
    values.fill(h.of(call.operand(2), head), h.value_rows.data(), 1, h.keys);
    Scratch weights(h.block * h.pitch);
    for (Index first = 0; first < h.queries; first += h.block) {
      Index count = min(h.block, h.queries - first);
      h.weights(head, keys, first, count, weights);
      for (Index i = 0; i < count && h.dropout; ++i) {
        real* row = weights + i * h.pitch;
        drop(*h.dropout, (head * h.queries + first + i) * h.keys, h.visible(first + i), row, row, nullptr);
      }
      multiply({weights, h.score_rows.data(), h.along.data()}, values,
               {h.of(call.result(0), head, first), h.value_rows.data()}, count, h.visible(first + count - 1));
    }
  });
}

KERNEL(attention_backward) {
  const Head h(call, 4);
  call.parallel(h.count(), [&](Index head) {
    Right transposed_keys(h.width, h.keys), transposed_values(h.value_width, h.keys), keys(h.keys, h.width);
    transposed_keys.fill(h.of(call.operand(1), head), h.along.data(), h.heads() * h.width, h.width);
    transposed_values.fill(h.of(call.operand(2), head), h.along.data(), h.heads() * h.value_width,
                           h.value_width);
    keys.fill(h.of(call.operand(1), head), h.rows.data(), 1, h.keys);
    Right queries(h.block, h.width), grads(h.block, h.value_width);
    Scratch weights(h.block * h.pitch), d_scores(h.block * h.pitch),
        dropped(h.dropout ? h.block * h.pitch : 0);
    real* used = h.dropout ? dropped : weights;
    Target d_k = {h.of(call.result(1), head), h.rows.data()},
           d_v = {h.of(call.result(2), head), h.value_rows.data()};
    for (Index key = 0; key < h.keys; ++key) {
      std::fill_n(d_k.data + d_k.rows[key], h.width, 0);
      std::fill_n(d_v.data + d_v.rows[key], h.value_width, 0);
    }
    for (Index first = 0; first < h.queries; first += h.block) {
      Index count = min(h.block, h.queries - first), seen = h.visible(first + count - 1);
      const real *q = h.of(call.operand(0), head, first), *grad = h.of(call.operand(3), head, first);
      h.weights(head, transposed_keys, first, count, weights);
      multiply({grad, h.value_rows.data(), h.along.data()}, transposed_values,
               {d_scores, h.score_rows.data()}, count, h.value_width, false, seen);
      for (Index i = 0; i < count; ++i) {
        const Index visible = h.visible(first + i);
        const real *p = weights + i * h.pitch, *added = h.added(head, first + i), scale = h.scale;
        real* d = d_scores + i * h.pitch;
        if (visible < seen || seen % kLanes) std::fill(d + visible, d + whole_vectors(seen), 0);
        if (h.dropout)
          drop(*h.dropout, (head * h.queries + first + i) * h.keys, seen, p, used + i * h.pitch, d);
        real mean = sum(seen, [=](Index j) { return load(p + j) * load(d + j); });
        for (Index j = 0; j < seen; j += kLanes) store(d + j, load(p + j) * (load(d + j) - mean) * scale);
        if (std::isfinite(mean)) continue;
        for (Index j = 0; j < seen; ++j)  // it must not reach hidden keys
          if (j >= visible || (added && added[j] == -kInfinity)) d[j] = 0;
      }
      queries.fill(q, h.rows.data(), 1, count);
      grads.fill(grad, h.value_rows.data(), 1, count);
      multiply({d_scores, h.score_rows.data(), h.along.data()}, keys,
               {h.of(call.result(0), head, first), h.rows.data()}, count, seen);
      multiply({d_scores, h.along.data(), h.score_rows.data()}, queries, d_k, seen, count, true);
      multiply({used, h.along.data(), h.score_rows.data()}, grads, d_v, seen, count, true);
    }
  });
}
