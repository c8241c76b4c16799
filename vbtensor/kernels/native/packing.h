// Laying bfloat16 out for the tiles of matmul.h: in pairs of terms where the CPU takes those, or else
// widened.
#pragma once

#include "matmul.h"

inline Index words(Index terms) { return divide_up(terms, kTerms); }

// The terms of a sum, which lie at some offsets. They are read in runs of neighbours.
class Terms {
 public:
  Terms(const Index* offsets, Index count) : offsets_(offsets), count_(count) {
    for (Index k = 1; k <= count; ++k)
      if (k == count || offsets[k] != offsets[k - 1] + 1) ends_.push_back(k);
  }

  // Those of one line, side by side.
  void lay_along(const Half* line, real* to) const {
    if (count_ % kTerms) to[count_ / kTerms] = 0;
    Index k = 0;
    for (Index end : ends_) {
      const Half* from = line + offsets_[k];
      if constexpr (kTerms == 2) {
        std::memcpy(reinterpret_cast<Half*>(to) + k, from, (end - k) * sizeof(Half));
      } else {
        store_all(to + k, from, end - k);
      }
      k = end;
    }
  }

  // One word of each of up to a vector of lines, which lie side by side.
  INLINE Vector across(const Half* lines, Index word, Index count) const {
    const Index k = word * kTerms;
    const Vector first = load(lines + offsets_[k], count);
    if constexpr (kTerms == 1) return first;
    const Vector second = k + 1 < count_ ? load(lines + offsets_[k + 1], count) : Vector{};
    return (Vector)(((Integers)first >> 16 & 0xFFFF) | (Integers)second);
  }

 private:
  const Index* offsets_;
  Index count_;
  Offsets ends_;
};
