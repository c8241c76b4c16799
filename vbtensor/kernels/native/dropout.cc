// Random numbers.
#include "dropout.h"

// From (the top of the range, key) to values from 0 up to that.
KERNEL(uniform) {
  const Dropout source(call.operand(1), 0);
  const real unit = *call.operand(0).data() / (1 << 23);
  call.parallel(call.result(0).size(), 1 << 14, [&](Index begin, Index end) {
    real* to = call.result(0).data() + begin;
    source.fractions(begin, end - begin, [=](Index i, Dropout::Flags bits) INLINED {
      store(to + i, __builtin_convertvector(bits, Vector) * unit, end - begin - i);
    });
  });
}

// From (p, key) to a byte for each value, which is 0 if it is dropped.
KERNEL(dropout_mask) {
  typedef std::int8_t Bytes __attribute__((vector_size(kLanes)));
  const Dropout dropout(call.operand(1), *call.operand(0).data());
  call.parallel(call.result(0).size(), 1 << 14, [&](Index begin, Index end) {
    std::int8_t* to = call.result(0).data<std::int8_t>() + begin;
    dropout.draw(begin, end - begin, [=](Index i, Dropout::Flags stays) INLINED {
      const Bytes bytes = __builtin_convertvector(stays, Bytes);
      if (i + kLanes <= end - begin) return void(std::memcpy(to + i, &bytes, kLanes));
      std::memcpy(to + i, &bytes, end - begin - i);
    });
  });
}
