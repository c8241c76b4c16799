// A batch of matrix products whose operands and result lie along any axes of three arrays, and are not moved.
//
// The options `batch`, `rows` and `depth` each count their axes, and then give for each its size and its
// steps in a, b and the result. The result's `columns` lie side by side, and in b a `step` apart.
#include "product.h"

KERNEL(contract) {
  auto offsets = [&](std::string_view name, int array) {
    Offsets all = {0};
    for (Index axis = 0; axis < call.option(name); ++axis)
      all = all * steps(call.option(name, 4 * axis + 1), call.option(name, 4 * axis + 2 + array));
    return all;
  };
  const Offsets starts[] = {offsets("batch", 0), offsets("batch", 1), offsets("batch", 2)},
                a_rows = offsets("rows", 0), c_rows = offsets("rows", 2), a_terms = offsets("depth", 0),
                b_terms = offsets("depth", 1);
  const Index count = starts[0].size(), rows = a_rows.size(), depth = a_terms.size(),
              columns = call.option("columns"), step = call.option("step");
  auto product = [&](Index i) -> Product {
    return {{call.operand(0).data() + starts[0][i], a_rows.data(), a_terms.data()},
            {call.operand(1).data() + starts[1][i], b_terms.data(), step},
            {call.result(0).data() + starts[2][i], c_rows.data()},
            rows,
            depth,
            columns};
  };
  const Index work = rows * depth * columns;
  if (work >= 1 << 23 || (count < 8 && work >= 1 << 20)) {
    for (Index i = 0; i < count; ++i) product(i).run(call, [](Index, Index, Index, const real*) {});
    return;
  }
  call.parallel(count, (1 << 20) / work, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) product(i).run_alone();
  });
}
