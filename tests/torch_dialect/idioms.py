"""Running the programs of idioms.txt. As a script, this writes what PyTorch gives to idioms.json."""

import ast
import copy
import json
import math
import pickle
import warnings
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
PROGRAMS = (HERE / "idioms.txt").read_text(encoding="utf-8").strip().split("\n\n")[1:]
_ERRORS = IndexError, NotImplementedError, RuntimeError, ValueError, TypeError


def described(x):
    """As JSON, with numbers apart from the rest."""
    if hasattr(x, "tolist") and hasattr(x, "dtype"):
        numbers = np.array(x.tolist()).ravel()
        numbers = numbers.view(float) if numbers.dtype.kind == "c" else numbers
        kind = f"{x.dtype} {list(x.shape)}{' requires_grad' * getattr(x, 'requires_grad', False)}"
        return [kind, *(float(f"{number:.7g}") for number in numbers.tolist())]
    if isinstance(x, dict):
        return described(list(x.items()))
    return list(map(described, x)) if isinstance(x, list | tuple) else x if type(x) is float else str(x)


def result(torch, program):
    """What the last line gives, or the kinds of the error."""
    x = torch.tensor([[0.1, -1.25, 2.0], [1.5, 0.75, -0.5]])
    names = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "x": x, "__name__": __name__}
    names |= {"np": np, "math": math, "copy": copy, "pickle": pickle, "i": torch.arange(6).view(2, 3)}
    names |= {"w": x[1].clone().requires_grad_(), "image": torch.arange(96.0).view(2, 3, 4, 4).sin()}
    *body, last = ast.parse(program.replace("from torch.", f"from {torch.__name__}.")).body
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(
                ast.unparse(ast.Module([*body, last][: len(body) + (type(last) is not ast.Expr)], [])), names
            )
            return described(eval(ast.unparse(last), names))
    except _ERRORS as error:
        return {"raises": [kind.__name__ for kind in _ERRORS if isinstance(error, kind)], "says": str(error)}
    finally:
        torch.set_default_dtype(torch.float32)


def agree(wanted, got):
    if isinstance(wanted, dict):
        return isinstance(got, dict) and set(wanted["raises"]) <= set(got["raises"])
    if isinstance(wanted, list):
        return isinstance(got, list) and len(got) == len(wanted) and all(map(agree, wanted, got))
    return (
        bool(np.isclose(got, wanted, 2e-5, 2e-5, True))
        if type(got) is type(wanted) is float
        else got == wanted
    )


if __name__ == "__main__":
    import torch

    results = (result(torch, program) for program in PROGRAMS)
    lines = (json.dumps({"raises": x["raises"]} if isinstance(x, dict) else x) for x in results)
    (HERE / "idioms.json").write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")
