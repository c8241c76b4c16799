"""Gradient clipping."""

import functools
import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp

import vbtensor as vb
from vbtensor.extend import Range, apply, as_native, write_from_gradients


@vb.no_grad
def clip_grad_norm_(
    parameters: vb.Tensor | Iterable[vb.Tensor],
    max_norm: float | vb.Tensor,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> vb.Tensor:
    """Scale the gradients in place so that their joint norm is at most `max_norm`. Gives the norm before.

    The scale is `min(1, max_norm / (norm + 1e-6))`. `norm_type` is the p of the norm, and may be `math.inf`.
    With `error_if_nonfinite`, a norm that is not finite raises `RuntimeError`. `foreach` changes nothing.
    """
    if isinstance(parameters, vb.Module):
        raise TypeError("clip_grad_norm_ takes parameters and not a module. Pass model.parameters().")
    given = [parameters] if isinstance(as_native(parameters), vb.Tensor) else parameters
    params = list({id(p): as_native(p) for p in given}.values())
    if not params:
        raise ValueError(
            "clip_grad_norm_ was given no parameters. A generator is used up after one pass: call "
            "model.parameters() each time."
        )
    if not norm_type > 0 or not (isinstance(max_norm, vb.Tensor | jax.Array) or max_norm >= 0):
        raise ValueError(
            f"clip_grad_norm_: max_norm is {max_norm} and norm_type {norm_type}; give positive ones."
        )
    gradients = [p.grad for p in params if p.grad is not None and p.size]
    if not gradients:
        return vb.tensor(0.0)
    results: tuple[vb.Tensor, ...] = apply(_clip_grad_norm, max_norm, *gradients, order=float(norm_type))
    if error_if_nonfinite:
        message = (
            "clip_grad_norm_: the norm of the gradients is not finite. vb.detect_anomaly() finds the op."
        )
        Range(1, 2, message, error=RuntimeError).require(vb.isfinite(results[0]).astype(vb.int32).array)
    write_from_gradients(params, zip(gradients, results[1:], strict=True))
    return results[0]


def _clip_grad_norm(max_norm: jax.Array, *gradients: jax.Array, order: float) -> tuple[jax.Array, ...]:
    wide = [g.astype(jnp.promote_types(g.dtype, jnp.float32)) for g in gradients]
    unit, scaled = _scaled_norm(wide, order)
    factor = max_norm / (scaled + 1e-6 * unit)
    within = factor * unit >= 1
    # In two steps, since their product may be too small for a float.
    first, second = jnp.where(within, 1, unit), jnp.where(within, 1, factor)
    clipped = (w * first * second for w in wide)
    return scaled / unit, *(w.astype(g.dtype) for w, g in zip(clipped, gradients, strict=True))


def _scaled_norm(gradients: list[jax.Array], order: float) -> tuple[jax.Array, jax.Array]:
    """A power of two, and the norm times it. It is 1 unless the gradients' powers leave the floats' range."""
    plain = _norm(gradients, order)
    fits = (plain < 1e30) & (plain > 1e-25 ** (1 / order if order < math.inf else 1))

    def rescaled() -> tuple[jax.Array, jax.Array]:
        peak = _norm(gradients, math.inf)
        unit = jnp.ldexp(jnp.ones_like(peak), jnp.clip(-jnp.frexp(peak)[1], -100, 100))
        top = jnp.where(jnp.isfinite(peak) & (peak > 0), peak * unit, 1)
        return unit, top * _norm([g * unit / top for g in gradients], order)

    def as_it_is() -> tuple[jax.Array, jax.Array]:
        return jnp.ones_like(plain), plain

    # A branch spares a CPU two passes over the gradients, but would make a GPU wait for the host.
    return jax.lax.platform_dependent(  # type: ignore[no-any-return]
        cpu=lambda: jax.lax.cond(fits, as_it_is, rescaled),
        default=lambda: jax.tree.map(functools.partial(jnp.where, fits), as_it_is(), rescaled()),
    )


def _norm(gradients: list[jax.Array], order: float) -> jax.Array:
    if order == math.inf:
        return jnp.stack([jnp.abs(g).max() for g in gradients]).max()
    powers = [jnp.real(g * jnp.conj(g)) if order == 2 else jnp.abs(g) ** order for g in gradients]
    return jnp.stack([power.sum() for power in powers]).sum() ** (1 / order)
