// The draws of Threefry-2x32 (Salmon et al. 2011), as in JAX. Dropout keeps a value whose draw is p or more.
#pragma once

#include "simd.h"

class Dropout {
 public:
  const real scale;

  Dropout(Array key, real p)
      : scale(p == 1 ? 1 : 1 / (1 - p)),
        key_{key.data<Word>()[0], key.data<Word>()[1],
             key.data<Word>()[0] ^ key.data<Word>()[1] ^ 0x1BD11BDA},
        least_(std::ceil(float(p) * (1 << 23))) {}

  typedef std::int32_t Flags __attribute__((vector_size(4 * kLanes)));

  // `use(i, stays)` for each vector of the `count` values from this place in the flat array on.
  template <typename Use>
  INLINE void draw(Index place, Index count, const Use& use) const {
    fractions(place, count,
              [&, least = least_](Index i, Flags bits) INLINED { use(i, Flags(bits >= least)); });
  }

  // The same with the draws themselves, in units of 2^-23.
  template <typename Use>
  INLINE void fractions(Index place, Index count, const Use& use) const {
    constexpr int kTurns[] = {13, 15, 26, 6, 17, 29, 16, 24}, kTogether = 4;
    const Word key[] = {key_[0], key_[1], key_[2]};
    Words lanes;
    for (Index i = 0; i < kLanes; ++i) lanes[i] = i;
    for (Index first = 0; first < count; first += kTogether * kLanes) {
      Words a[kTogether], b[kTogether];
#pragma GCC unroll 4
      for (int j = 0; j < kTogether; ++j) {
        const Index start = place + first + j * kLanes;
        const Words low = lanes + Word(start), carried = (Words)(low < Word(start));
        a[j] = Word(start >> 32) + key[0] - carried, b[j] = low + key[1];
      }
#pragma GCC unroll 20
      for (int round = 0; round < 20; ++round)
#pragma GCC unroll 4
        for (int j = 0; j < kTogether; ++j) {
          const int turn = kTurns[round % 8], added = round / 4 + 1;
          a[j] += b[j];
          b[j] = (b[j] << turn | b[j] >> (32 - turn)) ^ a[j];
          if (round % 4 == 3) a[j] += key[added % 3], b[j] += key[(added + 1) % 3] + added;
        }
#pragma GCC unroll 4
      for (int j = 0; j < kTogether; ++j)
        if (first + j * kLanes < count) use(first + j * kLanes, (Flags)((a[j] ^ b[j]) >> 9));
    }
  }

 private:
  using Word = std::uint32_t;
  typedef Word Words __attribute__((vector_size(4 * kLanes)));

  Word key_[3];
  std::int32_t least_;
};
