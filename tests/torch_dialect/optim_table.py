"""PyTorch's own table of optimizers, `optim_db`, run through both sides."""

import copy
from unittest import mock

import numpy as np

import vbtensor.torch as ours
from vbtensor.core import deferred

SHAPES = [(3, 4), (5, 2), (2, 3, 2), ()]
STEPS = 8  # RAdam first rectifies at the sixth
TOLERANCES = {"float32": (2e-5, 1e-6), "float64": (1e-10, 1e-12), "complex128": (1e-10, 1e-12)}


def carried(value, to):
    """A nest of one side's tensors, as the other's."""
    if hasattr(value, "detach"):
        return to.tensor(value.detach().numpy().copy())
    if isinstance(value, dict):
        return {key: carried(x, to) for key, x in value.items()}
    return type(value)(carried(x, to) for x in value) if isinstance(value, list | tuple) else value


def assert_same(got, expected, rtol, atol, where=""):
    """Nests agree in their keys, types, shapes, dtypes and values."""
    if hasattr(expected, "detach"):
        got, expected = got.detach().numpy(), expected.detach().numpy()
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype), where
        np.testing.assert_allclose(got, expected, rtol, atol, err_msg=where)
    elif isinstance(expected, dict):
        assert got.keys() == expected.keys(), f"{where}: {list(got)} is not {list(expected)}"
        for key in expected:
            assert_same(got[key], expected[key], rtol, atol, f"{where}[{key!r}]")
    elif isinstance(expected, list | tuple):
        assert (type(got), len(got)) == (type(expected), len(expected)), where
        for index, pair in enumerate(zip(got, expected, strict=True)):
            assert_same(*pair, rtol, atol, f"{where}[{index}]")
    elif isinstance(expected, float):
        assert isinstance(got, float | int), f"{where}: {got!r} is not {expected!r}"
        np.testing.assert_allclose(got, expected, rtol, atol, err_msg=where)
    else:
        assert got == expected, f"{where}: {got!r} is not {expected!r}"


def trained(torch, name, options, dtype):
    """The parameters and the saved state after some steps. With no options, one gets its gradient late."""
    random = np.random.default_rng(0)

    def draw(shape):
        values = random.normal(size=shape) + (1j * random.normal(size=shape) if "complex" in dtype else 0)
        return torch.tensor(np.array(values, dtype))

    params = [draw(shape).requires_grad_() for shape in SHAPES if len(shape) == 2 or name != "Muon"]
    optimizer = getattr(torch.optim, name)(params, **carried(copy.deepcopy(options), torch))
    if name == "LBFGS":
        goals = [draw(p.shape) for p in params]

        def closure():
            optimizer.zero_grad()
            distances = [(p - goal).abs() ** 2 for p, goal in zip(params, goals, strict=True)]
            loss = sum((d + 0.1 * d * d).sum() for d in distances)
            loss.backward()
            return loss

        optimizer.param_groups[0]["max_iter"] = 2  # at the minimum, its state is all rounding
        for _ in range(2):
            optimizer.step(closure)
    for step in range(0 if name == "LBFGS" else STEPS):
        for p in params[: None if step or options else -1]:
            p.grad = draw(p.shape)
        optimizer.step()
    return {"params": params, **optimizer.state_dict()}


def table():
    from torch.testing._internal.common_optimizers import optim_db

    return {info.optim_cls.__name__: info for info in optim_db}


@mock.patch.object(deferred, "_RARE", -1)
def outcome(name):
    """(samples that are equal, samples that are refused, what went wrong).

    No op is compiled roughly: Muon rounds to bfloat16, where a fused multiply-add can tip a value over.
    """
    import torch

    info, equal, refused, wrong = table()[name], 0, 0, []
    for dtype in list(TOLERANCES)[: 2 + info.supports_complex]:
        samples = info.optim_inputs_func(device="cpu", dtype=getattr(torch, dtype))
        for sample in samples if dtype == "float32" else samples[-1:]:  # the last has the most options
            try:
                got = trained(ours, name, sample.kwargs, dtype)
                assert_same(got, trained(torch, name, sample.kwargs, dtype), *TOLERANCES[dtype])
                equal += 1
            except NotImplementedError:
                refused += 1
            except Exception as error:
                wrong.append(f"{sample.desc} in {dtype}: {type(error).__name__}: {error}")
    return equal, refused, wrong
