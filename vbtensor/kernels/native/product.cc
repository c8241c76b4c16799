// Matrix products of any size, with either operand transposed, and a bias and an activation after them.
// The right operand may be bfloat16 where the left is not.
#include "activation.h"
#include "few_rows.h"
#include "product.h"

namespace {

struct Matrix {
  const void* data;
  Index rows, columns;
  bool is_half = false, is_turned = false;

  Matrix(Array array)
      : data(array.data()), rows(array.shape(0)), columns(array.shape(1)), is_half(array.is_half()) {}
  Matrix turned(bool whether = true) const {
    Matrix other = *this;
    if (whether) std::swap(other.rows, other.columns), other.is_turned = !is_turned;
    return other;
  }
  const real* reals() const { return is_half ? nullptr : static_cast<const real*>(data); }
  const Half* halves() const { return is_half ? static_cast<const Half*>(data) : nullptr; }
  Index down() const { return is_turned ? 1 : columns; }
  Index along() const { return is_turned ? rows : 1; }
};

template <typename Finish>
void multiply_all(const Call& call, Matrix a, Matrix b, stored* c, bool adds, const Finish& finish) {
  const Index rows = a.rows, depth = a.columns, columns = b.columns;
  const stored* left = static_cast<const stored*>(a.data);
  if (rows < 8 && !a.is_turned && !adds) {
    Scratch wide(rows * depth), sums(rows * columns);
    store_all<real>(wide, left, rows * depth);
    auto stream = [&](auto few) { b.is_turned ? few.run_turned(call) : few.run(call); };
    b.is_half ? stream(FewRows<Half>{wide, b.halves(), sums, rows, depth, columns})
              : stream(FewRows<real>{wide, b.reals(), sums, rows, depth, columns});
    for (Index row = 0; row < rows; ++row) finish(row, 0, columns, sums + row * columns);
    return;
  }
  const Offsets a_rows = steps(rows, a.down()), a_columns = steps(depth, a.along()),
                b_rows = steps(depth, b.down()), c_rows = steps(rows, columns);
  const Source right = {b.reals(), b_rows.data(), b.along(), b.halves()};
  Product{{left, a_rows.data(), a_columns.data()}, right, {c, c_rows.data()}, rows, depth, columns, adds}.run(
      call, finish);
}

void multiply_all(const Call& call, Matrix a, Matrix b, stored* c, bool adds = false) {
  multiply_all(call, a, b, c, adds, [=](Index row, Index column, Index count, const real* sums) {
    store_all(c + row * b.columns + column, sums, count);
  });
}

Matrix as_told(const Call& call, int i) {
  return Matrix(call.operand(i)).turned(call.option("transposed", i));
}

}  // namespace

// The option `transposed` has a flag for each operand.
KERNEL(product) { multiply_all(call, as_told(call, 0), as_told(call, 1), call.result(0).values()); }

// From (a, b, bias, settings) to activation(a @ b + bias). Of two results, the last is without the
// activation.
KERNEL(dense) {
  const Activation activation(call, call.operand(3));
  stored *y = call.result(0).values(), *z = call.result(call.results() - 1).values();
  const real* bias = call.operand(2).data();
  const Index columns = call.operand(2).size();
  multiply_all(call, as_told(call, 0), as_told(call, 1), z, false,
               [=](Index row, Index column, Index count, const real* sums) {
                 const Index at = row * columns + column;
                 for_vectors(count, [=](Index i, Index n) INLINED {
                   Vector sum = load(sums + i, n) + load(bias + column + i, n);
                   if (z != y) store(z + at + i, sum, n);
                   store(y + at + i, activation(sum), n);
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
  const stored *z = call.operand(0).values(), *grad = call.operand(1).values();
  stored* d_z = call.results() > 1 ? call.result(1).values() : nullptr;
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

#ifndef HALVES
// low = x @ down * scale, and y = x @ weight + low @ up.
static void adapt(const Call& call, Matrix x, Matrix weight, Matrix down, Matrix up, real* low, real* y) {
  Matrix narrow = x;
  narrow.data = low, narrow.columns = down.columns;
  multiply_all(call, x, down, low);
  const real scale = call.option("scale");
  for (Index i = 0; i < narrow.rows * narrow.columns; ++i) low[i] *= scale;
  multiply_all(call, x, weight, y);
  multiply_all(call, narrow, up, y, true);
}

// From (x, weight, down, up) to (y, low).
KERNEL(adapted) {
  adapt(call, call.operand(0), call.operand(1), call.operand(2), call.operand(3), call.result(1).data(),
        call.result(0).data());
}

// With (low, y's gradient) after those, to the gradients of (x, down, up).
KERNEL(adapted_backward) {
  auto turned = [&](int i) { return Matrix(call.operand(i)).turned(); };
  const Matrix grad = call.operand(5);
  Matrix d_low = call.operand(4);
  Scratch room(d_low.rows * d_low.columns);
  d_low.data = room;
  multiply_all(call, turned(4), grad, call.result(2).data());
  adapt(call, grad, turned(1), turned(3), turned(2), room, call.result(0).data());
  multiply_all(call, turned(0), d_low, call.result(1).data());
}
#endif
