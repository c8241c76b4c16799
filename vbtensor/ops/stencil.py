"""Stencils on (nx, ny, nz) fields with spacing 1.

A mask has the field's shape or is flat; 0 is solid, and None is all fluid. The *shell* is the outer layer of
cells and the *interior* the rest. Shell cells count as neighbours when they are fluid.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.dispatch import TensorLike, apply, as_operand
from ..core.dtypes import FLOATS, bool_, float32, float64
from ..core.variable import Variable
from ..kernels import stencil
from .arguments import as_array, as_int, cast
from .inplace import assign, require_writable

if TYPE_CHECKING:
    from ..tensors import Tensor


def laplacian7(src: TensorLike, mask: TensorLike | None = None, n_fluid: TensorLike | None = None) -> Tensor:
    """Sum of fluid neighbours - n_fluid * centre in each interior fluid cell, and 0 in all others.

    `n_fluid` is each cell's number of fluid neighbours. It is counted from the mask unless given.
    """
    name = "laplacian7"
    (field,) = _fields(name, src=src)
    grid = _mask(name, mask, field.shape), _counts(name, n_fluid, field.shape)
    result: Tensor = apply(stencil.laplacian7, field, *grid)
    return result


def jacobi_stencil7(
    rhs: TensorLike,
    mask: TensorLike | None,
    n_fluid: TensorLike | None,
    alpha: TensorLike,
    beta: TensorLike,
    iterations: int,
    initial: TensorLike | None = None,
) -> Tensor:
    """Jacobi sweeps of x = (alpha * sum of fluid neighbours + rhs) / d, starting from `initial` or zeros.

    d is `beta` if that is positive; otherwise it is `n_fluid` (counted from the mask if None), and 1 where
    that is 0. Only interior fluid cells change: the fluid shell keeps its start values, and solid cells
    are 0. So alpha = 1, beta = 0 solves laplacian7(x) = -rhs, and alpha = a, beta = 1 + 6a is one step of
    implicit diffusion.

    Differentiable in `rhs`, `initial`, `alpha` and `beta`, with no memory per sweep.
    """
    name = "jacobi_stencil7"
    field, *start = _fields(name, rhs=rhs, **({} if initial is None else {"initial": initial}))
    grid = _mask(name, mask, field.shape), _counts(name, n_fluid, field.shape)
    scalars = _scalar(name, "alpha", alpha), _scalar(name, "beta", beta)
    sweeps = as_int(name, "iterations", iterations, 0)
    result: Tensor = apply(
        stencil.jacobi_stencil7, field, *grid, *scalars, *start or [None], iterations=sweeps
    )
    return result


def advect_trilinear(
    src: TensorLike,
    u: TensorLike,
    v: TensorLike,
    w: TensorLike,
    dt: TensorLike,
    mask: TensorLike | None = None,
) -> Tensor:
    """Carry `src` along a velocity: cell (i, j, k) samples it trilinearly at (i - dt*u, j - dt*v, k - dt*w).

    Each coordinate is clamped to [0.5, n - 1.5]. Solid cells of the result are 0, but sampling ignores the
    mask, so `apply_mask` first if `src` may hold anything else in them.

    Differentiable in `src`, the velocities and `dt`.
    """
    name = "advect_trilinear"
    fields = _fields(name, src=src, u=u, v=v, w=w)
    shape = fields[0].shape
    if math.prod(shape) >= 2**31:
        raise ValueError(f"{name}: int32 indices cannot address shape {shape}. Use a smaller grid.")
    result: Tensor = apply(
        stencil.advect_trilinear, *fields, _scalar(name, "dt", dt), _mask(name, mask, shape)
    )
    return result


def apply_mask(mask: TensorLike | None, *fields: Tensor | None) -> None:
    """Set the solid cells of each field to 0 in place, even if they hold NaN. None is skipped."""
    name, results = "apply_mask", []
    for field in fields:
        if field is not None and not isinstance(field, Variable):
            raise TypeError(
                f"{name}: it writes in place, so a field must be a tensor, got {type(field).__name__}. "
                "Make one with vb.tensor(field)."
            )
        if field is not None and mask is not None:
            require_writable(name, field)
            results.append((field, apply(stencil.apply_mask, field, _mask(name, mask, field.shape))))
    for field, result in results:  # only now, so that an error leaves every field as it was
        assign(name, field, result)


def _fields(name: str, **named: TensorLike) -> list[Any]:
    """The fields, which share one 3-D shape, in a float dtype that holds them all."""
    for what, given in named.items():
        if given is None:
            raise TypeError(f"{name}: {what} must be a field, got None. Use vb.zeros_like for one that is 0.")
    fields = {what: as_array(field) for what, field in named.items()}
    first, shape = next((what, field.shape) for what, field in fields.items())
    if len(shape) != 3:
        raise ValueError(
            f"{name}: {first} must be (nx, ny, nz), got {shape}. Use jax.vmap for a batch, and for a 2-D "
            "problem a grid three cells thick."
        )
    for what, field in fields.items():
        if field.shape != shape:
            raise ValueError(f"{name}: {what} is {field.shape} but {first} is {shape}. They must match.")
    floats = {field.dtype for field in fields.values()} & FLOATS
    dtype = floats.pop() if len(floats) == 1 else float64 if float64 in floats else float32
    return [cast(field, dtype) for field in fields.values()]


def _per_cell(name: str, what: str, values: TensorLike, shape: tuple[int, ...]) -> Any:
    array, flat = as_array(values), (math.prod(shape),)
    if array.shape not in (shape, flat):
        raise ValueError(
            f"{name}: {what} is {array.shape} but the field is {shape}. Give one value per cell, in that "
            f"shape or flat as {flat}."
        )
    return array


def _mask(name: str, mask: TensorLike | None, shape: tuple[int, ...]) -> Any:
    if mask is None:
        return None
    array = _per_cell(name, "mask", mask, shape)
    return array != 0 if isinstance(array, np.ndarray) else array


def _counts(name: str, n_fluid: TensorLike | None, shape: tuple[int, ...]) -> Any:
    if n_fluid is None:
        return None
    array = _per_cell(name, "n_fluid", n_fluid, shape)
    if array.dtype == bool_:
        raise TypeError(f"{name}: n_fluid must hold counts, got bool. Pass None to count from the mask.")
    return array


def _scalar(name: str, what: str, value: TensorLike) -> Any:
    if value is None or isinstance(value, str | complex):
        raise TypeError(f"{name}: {what} must be a real number, got {value!r}.")
    operand = as_operand(value)
    if (shape := getattr(operand, "shape", ())) != ():
        raise ValueError(f"{name}: {what} must be one number, got shape {shape}.")
    return float(operand) if isinstance(operand, int | np.ndarray) else operand
