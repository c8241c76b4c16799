// What a convolution does to its sums while they are in the cache.
#pragma once

#include <optional>

#include "activation.h"

// activation((sums - centre) * scale + shift + skip). The operands after the images and the filters are
// (centre, scale, shift, settings) and perhaps the skip. Without them the sums are only stored.
class Epilogue {
 public:
  explicit Epilogue(const Call& call) : result_(call.result(0).values()) {
    if (call.operands() == 2) return;
    centre_ = call.operand(2).data(), scale_ = call.operand(3).data(), shift_ = call.operand(4).data();
    activation_.emplace(call, call.operand(5));
    if (call.operands() > 6) skip_ = call.operand(6).values();
  }

  explicit operator bool() const { return bool(activation_); }

  // Writes `count` channels of a pixel, from `channel` on. The sums may be at `to` already.
  template <typename T>
  void operator()(stored* to, Index channel, Index count, const T* sums) const {
    if (!activation_) return store_all(to, sums, count);
    const real *centre = centre_ + channel, *scale = scale_ + channel, *shift = shift_ + channel;
    const stored* skip = skip_ ? skip_ + (to - result_) : nullptr;
    for_vectors(count, [=, activation = *activation_](Index i, Index n) INLINED {
      const Vector y = (load(sums + i, n) - load(centre + i, n)) * load(scale + i, n) + load(shift + i, n);
      store(to + i, activation(skip ? y + load(skip + i, n) : y), n);
    });
  }

  // Asks for the skip of those channels, if there is one.
  void announce(const stored* to, Index count) const {
    for (Index i = 0; skip_ && i < count; i += 64 / sizeof(stored))
      __builtin_prefetch(skip_ + (to - result_) + i);
  }

 private:
  const stored *result_, *skip_ = nullptr;
  const real *centre_ = nullptr, *scale_ = nullptr, *shift_ = nullptr;
  std::optional<Activation> activation_;
};
