"""Calling off a compiled step that would leave a NaN or an infinity in the state."""

import jax
import jax.numpy as jnp

import vbtensor as vb
from vbtensor.core.context import context
from vbtensor.core.dispatch import apply
from vbtensor.core.dtypes import FLOATS
from vbtensor.core.faults import Range

from .optimizers import Optimizer


class Diverged(FloatingPointError):
    """Raised some steps later, as for a bad label. No tensor has changed since."""


def step_if_finite(model: vb.Module, optimizer: Optimizer, loss: vb.Tensor) -> None:
    """`optimizer.step()`, under a check on the loss and on all that the traced call writes."""
    if (capture := context.capture) is None:  # under `vb.detect_anomaly`, which has its own way
        optimizer.step()
        return
    names = {id(x): name for name, x in (*model.named_buffers(), *model.named_parameters())}

    def cause(tensor: object) -> str:
        return f"{names.get(id(tensor), 'the state of the optimizer')} stopped being finite"

    def require(causes: list[str], flags: list[vb.Tensor], done: set[int]) -> None:
        slots = [
            s
            for s in capture.slots.values()
            if s.written and s.tensor.dtype in FLOATS and id(s.tensor) not in done
        ]
        causes += [cause(slot.tensor) for slot in slots]
        flags += [apply(_spoiled, slot.first_value, slot.shadow._value) for slot in slots]
        done.update(id(slot.tensor) for slot in slots)
        if flags:
            first = apply(_first_set, *flags)._read()
            Range(-1, 0, "{}", error=Diverged, names=tuple(causes)).require(first)

    # A subclass may step in its own way.
    groups = optimizer.param_groups if type(optimizer).step is Optimizer.step else ()
    with vb.no_grad():
        trials = [trial for group in groups if (trial := group._trial())]
        done = {id(tensor) for trial in trials for tensor in trial.written}
        causes = [f"the loss became {value}" for value in ("nan", "inf", "-inf")]
        causes += [cause(tensor) for trial in trials for tensor in (*trial.params, None)]
        require(causes, [apply(_kinds_of_loss, loss), *(trial.spoiled for trial in trials)], done)
    optimizer.step()
    require([], [], done)


def _kinds_of_loss(loss: jax.Array) -> jax.Array:
    return jnp.stack([jnp.isnan(loss), loss == jnp.inf, loss == -jnp.inf])


def _spoiled(old: jax.Array, new: jax.Array) -> jax.Array:
    """What was infinite before, such as a best value so far, may stay so."""
    return (jnp.isfinite(old) & ~jnp.isfinite(new)).any()


def _first_set(*flags: jax.Array) -> jax.Array:
    joined = jnp.concatenate([flag.ravel() for flag in flags])
    return jnp.where(joined.any(), joined.argmax(), -1).astype(jnp.int32)
