"""Speed measurements of vbtensor beside its peers: `python -m benchmarks --help`.

To add a workload, put a file in `benchmarks/workloads/`; it is discovered, with no list to edit:

    from benchmarks import Case, workload

    @workload
    def matmul():
        '''A 512 x 512 product.'''              # the table's description
        a = np.random.default_rng(0).normal(size=(512, 512)).astype("float32")

        def ours():                              # a contender sets up, untimed...
            x = vb.tensor(a)
            return lambda: x @ x                 # ...and returns the call to time

        def pytorch():
            import torch                         # imported inside: a missing peer is skipped
            x = torch.tensor(a)
            return lambda: x @ x

        yield Case({"vbtensor": ours, "PyTorch": pytorch}, targets={"PyTorch": 1.0}, flops=2 * 512**3)

- A call returns arrays, tensors or numbers, nested or not. They are awaited after every call, and
  those of the first calls must equal vbtensor's. So a training step starts from the same weights in
  every contender and returns its loss.
- "PyTorch (default)" and "PyTorch (tuned)" are forms of the one peer "PyTorch": the faster counts.
  The other usual names are "torch.compile", "plain JAX", "Flax NNX" and "Equinox".
- `vbtensor_step` and `jax_step` make the call to time from a compiled step, and report its memory.
- A workload may yield several cases, each with a `label`. Of more than four, the manual shows the worst.
- A result that is not a race, such as growth with size, is yielded as a `Figure`.

Each workload runs in a process of its own, which its contenders share.
"""

from benchmarks.case import Case, Figure, Step, jax_step, vbtensor_step, workload
from benchmarks.measure import median_seconds

__all__ = ["Case", "Figure", "Step", "jax_step", "median_seconds", "vbtensor_step", "workload"]
