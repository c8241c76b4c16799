// The recurrence of a GRU, and its gradients.
#include "recurrence.h"

// From (projected inputs, weight, h, bias, live) to (hidden states, h), then for each step the gates, the
// candidate's part of the projected h, and the first h.
KERNEL(gru) {
  const Sizes s(call);
  const Index size = s.hidden;
  const Offsets rows = steps(s.batch, size), gate_rows = steps(max(s.batch, size), 3 * size),
                along = steps(size, 1);
  Right weight(size, 3 * size);
  weight.fill(call, call.operand(1).data(), gate_rows.data(), 1);
  call.parallel(s.batch, s.group(call), [&, size](Index begin, Index end) {
    auto at = [&](int result, Index place) { return call.result(result).data() + place * size; };
    const real* bias = call.operand(3).data();
    Scratch projected((end - begin) * 3 * size);
    std::copy_n(call.operand(2).data() + begin * size, (end - begin) * size, at(1, begin));
    for (Index step = 0; step < s.length; ++step) {
      std::copy_n(at(1, begin), (end - begin) * size, at(4, s.place(step, begin)));
      s.product(call, {at(1, begin), rows.data(), along.data()}, weight, {projected, gate_rows.data()},
                end - begin, size);
      s.each(call, begin, end, [&, size](Index sequence) {
        const Index place = s.place(step, sequence);
        const real *own = projected + (sequence - begin) * 3 * size,
                   *inputs = call.operand(0).data() + place * 3 * size;
        real *gates = at(2, 3 * place), *part = at(3, place), *h = at(1, sequence);
        const bool live = call.operand(4).data()[place] != 0;
        for_vectors(2 * size, [=](Index i, Index n) INLINED {
          store(gates + i, sigmoid(load(inputs + i, n) + load(own + i, n) + load(bias + i, n)), n);
        });
        for_vectors(size, [=](Index i, Index n) INLINED {
          Vector from_h = load(own + 2 * size + i, n) + load(bias + 2 * size + i, n);
          Vector candidate = tanh(load(inputs + 2 * size + i, n) + load(gates + i, n) * from_h);
          store(part + i, from_h, n), store(gates + 2 * size + i, candidate, n);
          if (live) store(h + i, candidate + load(gates + size + i, n) * (load(h + i, n) - candidate), n);
        });
        std::copy_n(h, size, at(0, place));
      });
    }
  });
}

// From (gates, weight, the candidates' parts, each step's first h, live) and the gradients of (hidden states,
// h) to those of (projected inputs, projected h, h). The first of these overwrites the gates.
KERNEL(gru_backward) {
  const Sizes s(call);
  const Index size = s.hidden;
  const Offsets rows = steps(s.batch, size), gate_rows = steps(s.batch, 3 * size), along = steps(3 * size, 1);
  Right transposed(3 * size, size);
  transposed.fill(call, call.operand(1).data(), along.data(), 3 * size);
  call.parallel(s.batch, s.group(call), [&, size](Index begin, Index end) {
    auto at = [&](int result, Index place) { return call.result(result).data() + place * size; };
    std::copy_n(call.operand(6).data() + begin * size, (end - begin) * size, at(2, begin));
    for (Index step = s.length - 1; step >= 0; --step) {
      s.each(call, begin, end, [&, size](Index sequence) {
        const Index place = s.place(step, sequence);
        const real *part = call.operand(2).data() + place * size,
                   *before = call.operand(3).data() + place * size;
        real *d_gates = at(0, 3 * place), *d_own = at(1, 3 * place), *d_h = at(2, sequence);
        add_rows(call.operand(5).data() + place * size, 1, size, d_h);
        if (call.operand(4).data()[place] == 0) {
          std::fill_n(d_gates, 3 * size, 0), std::fill_n(d_own, 3 * size, 0);
          return;
        }
        for_vectors(size, [=](Index i, Index n) INLINED {
          auto gate = [=](int which) { return load(d_gates + which * size + i, n); };
          Vector reset = gate(0), keep = gate(1), candidate = gate(2), d = load(d_h + i, n);
          Vector d_candidate = d * (1 - keep) * (1 - candidate * candidate);
          Vector d_reset = d_candidate * load(part + i, n) * reset * (1 - reset);
          Vector d_keep = d * (load(before + i, n) - candidate) * keep * (1 - keep);
          for (real* to : {d_gates, d_own}) store(to + i, d_reset, n), store(to + size + i, d_keep, n);
          store(d_gates + 2 * size + i, d_candidate, n), store(d_own + 2 * size + i, d_candidate * reset, n);
          store(d_h + i, d * keep, n);
        });
      });
      s.product(call, {at(1, 3 * s.place(step, begin)), gate_rows.data(), along.data()}, transposed,
                {at(2, begin), rows.data()}, end - begin, 3 * size, true);
    }
  });
}
