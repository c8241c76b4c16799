"""Run a PyTorch program: python -m vbtensor.torch (script.py | -m module | -c code) [arguments]"""

import os
import runpy
import sys

from ..core.context import matmul_precision
from ._runner import stand_in_for_torch
from ._settings import set_float32_matmul_precision


def main(arguments: list[str]) -> None:
    if (
        not arguments
        or arguments in (["-m"], ["-c"])
        or (arguments[0].startswith("-") and arguments[0] not in ("-m", "-c"))
    ):
        print(__doc__, file=sys.stdout if arguments[:1] in (["-h"], ["--help"]) else sys.stderr)
        sys.exit(0 if arguments[:1] in (["-h"], ["--help"]) else 2)
    stand_in_for_torch()
    if matmul_precision() is None:
        set_float32_matmul_precision("highest")  # PyTorch's default, where JAX's on a GPU is TF32
    first, *rest = arguments
    if first == "-m":
        sys.argv = rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv, sys.modules["__main__"] = [first, *rest[1:]], type(sys)("__main__")
        exec(rest[0], vars(sys.modules["__main__"]))
    elif not os.path.exists(first):
        sys.exit(f"vbtensor.torch: there is no file {first!r}.")
    else:
        sys.argv, sys.path[0] = arguments, os.path.dirname(os.path.realpath(first))
        runpy.run_path(first, run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
