// From (p, key) to a byte for each value, which is 0 if it is dropped.
#include "dropout.h"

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
