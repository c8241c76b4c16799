"""Prints the peak memory in bytes of a process that trains one model: `python -m zoo.memory NAME vbtensor`.

It needs Linux. Run it from `benchmarks`, since importing that package would bring JAX into both processes.
"""

import re
import sys
from pathlib import Path

from . import TRAINED, set_up

STEPS = 12

if __name__ == "__main__":
    name, side = sys.argv[1:]
    if side == "vbtensor":
        import vbtensor as vb

        step = set_up("training", TRAINED[name], True, wrap=vb.jit)
    else:
        step = set_up("training", TRAINED[name], False)
    for _ in range(STEPS):
        step()
    # Not `getrusage`, whose peak starts from that of the parent.
    print(int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024)
