// From (x, values, settings) to activation(x) * values, as in a gated MLP.
#include "activation.h"

namespace {

template <typename Body>
void for_all(const Call& call, const Body& body) {
  call.parallel(call.operand(0).size(), 1 << 14, [&](Index begin, Index end) {
    for_vectors(end - begin, [&](Index i, Index n) INLINED { body(begin + i, n); });
  });
}

}  // namespace

KERNEL(gate) {
  const Activation activation(call, call.operand(2));
  const stored *x = call.operand(0).values(), *values = call.operand(1).values();
  stored* y = call.result(0).values();
  for_all(call, [=](Index i, Index n)
                    INLINED { store(y + i, activation(load(x + i, n)) * load(values + i, n), n); });
}

// With the result's gradient after those, to the gradients of x and of the values.
KERNEL(gate_backward) {
  const Activation activation(call, call.operand(2));
  const stored *x = call.operand(0).values(), *values = call.operand(1).values(),
               *grad = call.operand(3).values();
  stored *d_x = call.result(0).values(), *d_values = call.result(1).values();
  for_all(call, [=](Index i, Index n) INLINED {
    const Vector z = load(x + i, n), d = load(grad + i, n);
    const Vector first = activation.backward(z, d * load(values + i, n)), second = d * activation(z);
    store(d_x + i, first, n), store(d_values + i, second, n);
  });
}
