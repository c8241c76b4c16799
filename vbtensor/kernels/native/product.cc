// Matrix products of any size, with either operand transposed, and a bias and an activation after them.
#include "activation.h"
#include "product.h"

namespace {

template <typename Finish>
void multiply_all(const Call& call, real* c, const Finish& finish) {
  const Array a = call.operand(0), b = call.operand(1);
  const bool a_turned = call.option("transposed", 0), b_turned = call.option("transposed", 1);
  const Index rows = a.shape(a_turned), depth = a.shape(!a_turned), columns = b.shape(!b_turned);
  const Offsets a_rows = steps(rows, a_turned ? 1 : depth), a_columns = steps(depth, a_turned ? rows : 1),
                b_rows = steps(depth, b_turned ? 1 : columns), c_rows = steps(rows, columns);
  const Product product = {{a.data(), a_rows.data(), a_columns.data()},
                           {b.data(), b_rows.data(), b_turned ? depth : 1},
                           {c, c_rows.data()},
                           rows,
                           depth,
                           columns};
  product.run(call, finish);
}

}  // namespace

// The option `transposed` has a flag for each operand.
KERNEL(product) {
  multiply_all(call, call.result(0).data(), [](Index, Index, Index) {});
}

// From (a, b, bias, settings) to activation(a @ b + bias). Of two results, the last is without the
// activation.
KERNEL(dense) {
  const Activation activation(call, call.operand(3));
  real *y = call.result(0).data(), *z = call.result(call.results() - 1).data();
  const real* bias = call.operand(2).data();
  const Index columns = call.operand(2).size();
  multiply_all(call, z, [=](Index row, Index column, Index count) {
    const Index at = row * columns + column;
    for_vectors(count, [=](Index i, Index n) INLINED {
      Vector sum = load(z + at + i, n) + load(bias + column + i, n);
      store(z + at + i, sum, n), store(y + at + i, activation(sum), n);
    });
  });
}

// From (what the activation was given, gradient, settings) to the gradients of the bias and, if there is a
// second result, of that first operand.
KERNEL(dense_backward) {
  const Activation activation(call, call.operand(2));
  const Index rows = call.operand(1).shape(0), columns = call.operand(1).shape(1),
              pitch = whole_vectors(columns);
  const Index height = even(rows, std::clamp<Index>((1 << 16) / columns, 16, kLongestSum), 1);
  const real *z = call.operand(0).data(), *grad = call.operand(1).data();
  real* d_z = call.results() > 1 ? call.result(1).data() : nullptr;
  Scratch sums(divide_up(rows, height) * pitch);
  call.parallel(rows, height, [&](Index begin, Index end) {
    real* sum = sums + begin / height * pitch;
    std::fill_n(sum, pitch, 0);
    for (Index at = begin * columns; at < end * columns; at += columns)
      for_vectors(columns, [=](Index i, Index n) INLINED {
        Vector d = load(grad + at + i, n);
        if (d_z) store(d_z + at + i, d = activation.backward(load(z + at + i, n), d), n);
        store(sum + i, load(sum + i) + d);
      });
  });
  add_columns(sums, divide_up(rows, height), pitch, columns, call.result(0).data());
}
