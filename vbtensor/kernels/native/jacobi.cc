// Jacobi sweeps of `kernels/stencil.py`, several to a pass over the memory. The option `sweeps` counts them.
//
// A task takes a band of rows through the planes. Each sweep follows one plane behind the sweep before, whose
// last three planes are in the cache. What a band needs of its neighbours it works out again.
#include "simd.h"

namespace {

struct Grid {
  Index planes, rows, width;
  const real* rhs;
  const std::uint8_t* cells;  // what to divide by, or 0 for a cell that keeps its value, as the shell does
  real alpha, beta;

  // `count` cells from `at` on. The fields begin at those cells. `later` is fetched meanwhile.
  void sweep(Index at, Index count, const real* west, const real* own, const real* east, real* to,
             const real* later) const {
    for_vectors(count, [=, grid = *this](Index i, Index n) INLINED {
      __builtin_prefetch(later + i, 0, 2);
      Integers counts = {};
      for (Index lane = 0; lane < n; ++lane) counts[lane] = grid.cells[at + i + lane];
      const Vector total = load(west + i, n) + load(east + i, n) + load(own + i - grid.width, n) +
                           load(own + i + grid.width, n) + load(own + i - 1, n) + load(own + i + 1, n);
      const Vector divisor = grid.beta > 0 ? splat(grid.beta) : __builtin_convertvector(counts, Vector);
      const Vector swept = (grid.alpha * total + load(grid.rhs + at + i, n)) / divisor;
      store(to + i, counts != 0 ? swept : load(own + i, n), n);
    });
  }

  // Rows [top, bottom) of planes [first, last), from `from` to `to`.
  void pass(Index sweeps, Index first, Index last, Index top, Index bottom, const real* from,
            real* to) const {
    const Index lowest = max<Index>(top - sweeps, 0), size = rows * width;
    const Index pitch = whole_vectors((min(bottom + sweeps, rows) - lowest) * width) + 5 * kLanes;
    Scratch rings(3 * (sweeps - 1) * pitch);
    auto place = [&](Index sweep, Index plane, Index row) {
      if (sweep == sweeps) return to + plane * size + row * width;
      return rings + (3 * (sweep - 1) + plane % 3) * pitch + (row - lowest) * width;
    };
    for (Index front = first - sweeps + 1; front < last + sweeps - 1; ++front)
      for (Index sweep = 1; sweep <= sweeps; ++sweep) {
        const Index plane = front - sweep + 1, margin = sweeps - sweep;
        if (plane < max<Index>(first - margin, 0) || plane >= min(last + margin, planes)) continue;
        auto before = [&](Index plane, Index row) -> const real* {
          return sweep == 1 ? from + plane * size + row * width : place(sweep - 1, plane, row);
        };
        Index begin = max<Index>(top - margin, 0), end = min(bottom + margin, rows);
        auto keep = [&](Index row) { std::copy_n(before(plane, row), width, place(sweep, plane, row)); };
        while (begin < end && (begin == 0 || plane == 0 || plane == planes - 1)) keep(begin++);
        if (begin < end && end == rows) keep(--end);
        if (begin >= end) continue;
        // The sweeps that find everything in the cache fetch what the first and the last will need next.
        auto at = [&](Index plane) { return std::clamp<Index>(plane, 0, planes - 1) * size + begin * width; };
        const real* later[] = {before(plane, begin), from + at(front + 2), rhs + at(front + 1),
                               to + at(front - sweeps + 1)};
        this->sweep(at(plane), (end - begin) * width, before(plane - 1, begin), before(plane, begin),
                    before(plane + 1, begin), place(sweep, plane, begin), later[sweep < 5 ? sweep - 1 : 0]);
      }
  }
};

}  // namespace

// From (start, rhs, cells, alpha, beta) to the field. A second result is room to work in.
KERNEL(jacobi) {
  const Array start = call.operand(0);
  const Grid grid = {start.shape(0),
                     start.shape(1),
                     start.shape(2),
                     call.operand(1).data(),
                     call.operand(2).data<std::uint8_t>(),
                     *call.operand(3).data(),
                     *call.operand(4).data()};
  // Each sweep holds about four planes of a band, and all of them should fit the second cache.
  const Index fitting = (512 << 10) / (4 * grid.width * sizeof(real));
  const Index most = std::clamp<Index>(std::sqrt(fitting / 6), 1, 8), sweeps = call.option("sweeps");
  const Index height = even(grid.rows, max<Index>(fitting / most - most, 4), 1);
  const Index bands = divide_up(grid.rows, height), passes = divide_up(sweeps, most),
              threads = call.threads();
  const Index slabs =
      bands % threads && bands < 8 * threads ? min(threads, divide_up(grid.planes, 4 * most)) : 1;
  const real* from = start.data();
  for (Index pass = 0; pass < passes; ++pass) {
    real* to = call.result((passes - 1 - pass) % 2).data();
    call.parallel(slabs * bands, [&](Index task) {
      const Index slab = task / bands, top = task % bands * height;
      grid.pass(sweeps * (pass + 1) / passes - sweeps * pass / passes, grid.planes * slab / slabs,
                grid.planes * (slab + 1) / slabs, top, min(top + height, grid.rows), from, to);
    });
    from = to;
  }
}
