// The recurrence of an LSTM, and its gradients.
#include "recurrence.h"

// From (projected inputs, weight, h, c, live, bias) to (hidden states, h, c), then each step's gates and its
// first h and c.
KERNEL(lstm) {
  const Sizes s(call);
  const Index size = s.hidden;
  const Offsets rows = steps(s.batch, size), gate_rows = steps(max(s.batch, size), 4 * size),
                along = steps(size, 1);
  Right weight(size, 4 * size);
  weight.fill(call, call.operand(1).data(), gate_rows.data(), 1);
  call.parallel(s.batch, s.group(call), [&, size](Index begin, Index end) {
    auto at = [&](int result, Index place, Index width) {
      return call.result(result).data() + place * width;
    };
    for (int i : {1, 2})
      std::copy_n(call.operand(i + 1).data() + begin * size, (end - begin) * size, at(i, begin, size));
    for (Index step = 0; step < s.length; ++step) {
      Index first = s.place(step, begin);
      for (int i : {1, 2}) std::copy_n(at(i, begin, size), (end - begin) * size, at(i + 3, first, size));
      s.product(call, {at(1, begin, size), rows.data(), along.data()}, weight,
                {at(3, first, 4 * size), gate_rows.data()}, end - begin, size);
      s.each(call, begin, end, [&, size](Index sequence) {
        Index place = s.place(step, sequence);
        const real *bias = call.operand(5).data(), *inputs = call.operand(0).data() + place * 4 * size;
        real *gates = at(3, place, 4 * size), *h = at(1, sequence, size), *c = at(2, sequence, size);
        for (Index gate = 0; gate < 4 * size; gate += size)
          for_vectors(size, [=](Index i, Index n) INLINED {
            Vector z = load(gates + gate + i, n) + load(inputs + gate + i, n) + load(bias + gate + i, n);
            store(gates + gate + i, gate == 2 * size ? tanh(z) : sigmoid(z), n);
          });
        if (call.operand(4).data()[place] != 0)
          for_vectors(size, [=](Index i, Index n) INLINED {
            auto gate = [=](int which) { return load(gates + which * size + i, n); };
            Vector cell = gate(1) * load(c + i, n) + gate(0) * gate(2);
            store(c + i, cell, n), store(h + i, gate(3) * tanh(cell), n);
          });
        std::copy_n(h, size, at(0, place, size));
      });
    }
  });
}

// From (gates, weight, each step's first c, live) and the gradients of (hidden states, h, c) to those of
// (projected inputs, h, c). The first of these overwrites the gates.
KERNEL(lstm_backward) {
  const Sizes s(call);
  const Index size = s.hidden;
  const Offsets rows = steps(s.batch, size), gate_rows = steps(s.batch, 4 * size), along = steps(4 * size, 1);
  Right transposed(4 * size, size);
  transposed.fill(call, call.operand(1).data(), along.data(), 4 * size);
  call.parallel(s.batch, s.group(call), [&, size](Index begin, Index end) {
    auto at = [&](int result, Index place, Index width) {
      return call.result(result).data() + place * width;
    };
    for (int i : {1, 2})
      std::copy_n(call.operand(i + 4).data() + begin * size, (end - begin) * size, at(i, begin, size));
    for (Index step = s.length - 1; step >= 0; --step) {
      s.each(call, begin, end, [&, size](Index sequence) {
        Index place = s.place(step, sequence);
        const real* before = call.operand(2).data() + place * size;
        real *d_gates = at(0, place, 4 * size), *d_h = at(1, sequence, size), *d_c = at(2, sequence, size);
        add_rows(call.operand(4).data() + place * size, 1, size, d_h);
        if (call.operand(3).data()[place] == 0) {
          std::fill_n(d_gates, 4 * size, 0);
          return;
        }
        for_vectors(size, [=](Index i, Index n) INLINED {
          auto gate = [=](int which) { return load(d_gates + which * size + i, n); };
          Vector enter = gate(0), keep = gate(1), candidate = gate(2), show = gate(3),
                 c = load(before + i, n);
          Vector squashed = tanh(keep * c + enter * candidate), d_output = load(d_h + i, n);
          Vector d_cell = load(d_c + i, n) + d_output * show * (1 - squashed * squashed);
          store(d_gates + i, d_cell * candidate * enter * (1 - enter), n);
          store(d_gates + size + i, d_cell * c * keep * (1 - keep), n);
          store(d_gates + 2 * size + i, d_cell * enter * (1 - candidate * candidate), n);
          store(d_gates + 3 * size + i, d_output * squashed * show * (1 - show), n);
          store(d_c + i, d_cell * keep, n), store(d_h + i, Vector{}, n);
        });
      });
      s.product(call, {at(0, s.place(step, begin), 4 * size), gate_rows.data(), along.data()}, transposed,
                {at(1, begin, size), rows.data()}, end - begin, 4 * size, true);
    }
  });
}
