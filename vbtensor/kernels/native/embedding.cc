// The gradient of a table of embeddings. XLA clears it on one thread, and pays a fault for each small page.
#include "simd.h"

// From (gradient, ids) to the table's gradient. An id that is out of range adds nothing.
KERNEL(embedding_backward) {
  const Index rows = call.result(0).shape(0), width = call.result(0).shape(1), count = call.operand(1).size();
  const std::int32_t* ids = call.operand(1).data<std::int32_t>();
  const Index block = max<Index>((1 << 16) / width, 1);
  std::vector<std::vector<Index>> places(divide_up(rows, block));
  for (Index i = 0; i < count; ++i)
    if (0 <= ids[i] && ids[i] < rows) places[ids[i] / block].push_back(i);
  real* table = call.result(0).data();
  call.parallel(rows, block, [&](Index begin, Index end) {
    std::fill(table + begin * width, table + end * width, 0);
    for (Index i : places[begin / block])
      add_rows(call.operand(0).data() + i * width, 1, width, table + ids[i] * width);
  });
}
