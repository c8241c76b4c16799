"""The options that XLA's CPU compiler is given for a program. docs/kernels.md describes them."""

import math
import os
import re
from collections import Counter
from typing import Any

import jax
import jaxlib.version

from . import allocator

Options = dict[str, Any]

# By default XLA runs every op as early as it can, which doubles the memory of a deep network's step, and its
# quicker analysis copies weights that could be updated in place. Other platforms ignore these options.
ALWAYS: Options = {
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_copy_insertion_use_region_analysis": True,
}

# For a small op that is rare. It compiles in a quarter of the time, and runs up to twice as long.
ROUGHLY: Options = {"xla_backend_optimization_level": 0}
if jaxlib.version.__version__.startswith("0.10."):  # later ones do not know this option
    ROUGHLY["xla_cpu_use_fusion_emitters"] = False

_MB = 2**20
_MOST_KEPT = 1024 * _MB  # of one program's scratch
_TYPE = re.compile(r"tensor<((?:\d+x)*)(\w+)")
_OP = re.compile(
    r"^ *(?:%\S+ = (?!stablehlo\.while)|}).*", re.MULTILINE
)  # one with a body has its types after that


def suited(text: str) -> tuple[Options, Options | None]:
    """Those for a program in StableHLO, and if its scratch may be large, those that also split that."""
    if jax.default_backend() != "cpu":
        return ALWAYS, None
    options, block = ALWAYS | _for_products(text), _scratch_block(text)
    return options, None if block is None else options | {"xla_multiheap_size_constraint_per_heap": block}


def repays_splitting(scratch: int) -> bool:
    """Each of XLA's threads that happens to run the program keeps blocks of its own, so there is a limit."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return allocator.THREAD_HEAP - _MB < scratch <= min(_MOST_KEPT, memory // 16)


def _for_products(text: str) -> Options:
    """Eigen beats XLA's default library on products of middling size, unless one has a short side."""
    wanted = False
    for line in re.findall(r"stablehlo\.(?:dot_general|convolution)\b.*", text):
        a, b, result = (_sizes(shape) for shape, _ in _TYPE.findall(line)[-3:])
        work = math.isqrt(math.prod(a + b + result))  # of two matrices, each size occurs twice
        if "convolution" in line or "batching_dims" in line or work >= 2**25:
            return {}
        if work >= 2**20:
            if min(a + b) < 64 or not line.endswith("xf32>"):
                return {}
            wanted = True
    return {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"} if wanted else {}


def _scratch_block(text: str) -> int | None:
    """The size of the blocks to split a large scratch into, so that glibc can keep them."""
    if not allocator.is_keeping():
        return None
    # Only what an op makes can be scratch, and not a large frozen weight that it reads or a loop carries.
    made = Counter(_TYPE.findall("".join(re.split(" -> | : ", line)[-1] for line in _OP.findall(text))))
    # It logs a warning for each array that does not fit a block, and it may pad one, above all for a cumsum.
    largest = max(map(_bytes, made), default=0) * (2 if "reduce_window" in text else 17 / 16)
    block = max(allocator.THREAD_HEAP // 2 - _MB, int(largest))
    large = sum(_bytes(each) * count for each, count in made.items()) >= allocator.THREAD_HEAP // 2
    return block if large and block <= allocator.THREAD_HEAP - _MB else None


def _bytes(kind: tuple[str, str]) -> int:
    """XLA may widen a narrow dtype to 32 bits."""
    shape, dtype = kind
    return math.prod(_sizes(shape)) * (16 if dtype == "complex" else 8 if "64" in dtype else 4)


def _sizes(shape: str) -> list[int]:
    """From a StableHLO shape, such as "2x3x"."""
    return [int(size) for size in shape.split("x")[:-1]]
