"""A running average of a model's weights."""

import copy
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

import vbtensor as vb
from vbtensor.extend import Stateful, apply, as_float, as_native, write_from_gradients


class EMA(Stateful):
    """`module` is a frozen copy of the model in eval mode, which `update()` moves towards the model.

    Call that after each `optimizer.step()`, or pass this as `fit`'s `ema`. A weight becomes
    `decay * average + (1 - decay) * weight`, and buffers are copied. With `warmup`, the decay of update n is
    at most (n + 1) / (n + 10), so that the first weights are soon forgotten. Half precision is averaged in
    float32.
    """

    def __init__(self, model: vb.Module, decay: float = 0.999, warmup: bool = False) -> None:
        if not isinstance(model, vb.Module):
            raise TypeError(f"EMA: the first argument is a {type(model).__name__}; give the model.")
        self.decay, self.warmup = as_float("EMA", "decay", decay, within=(0, 1)), bool(warmup)
        self.model, self.module = model, copy.deepcopy(model).eval().requires_grad_(False)
        self.module.zero_grad()
        if any(p.dtype.itemsize < 4 for p in as_native(model).parameters()):
            self.module.to(vb.float32)
        self.updates = vb.zeros((), dtype=vb.int32)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the averaged model."""
        return self.module(*args, **kwargs)

    @vb.no_grad
    def update(self) -> None:
        """Take the model's present weights in."""
        averages, weights = (dict(as_native(x).named_parameters()) for x in (self.module, self.model))
        copies, buffers = (dict(as_native(x).named_buffers()) for x in (self.module, self.model))
        forms = [
            {name: x.shape for name, x in each.items()} for each in (averages | copies, weights | buffers)
        ]
        if odd := sorted(forms[0].items() ^ forms[1].items()):
            raise ValueError(
                f"EMA.update: the model's {odd[0][0]} has changed since the average was made. Make a new one."
            )
        # The singular vectors of a spectral norm are the average's own, and not the model's.
        norms = [
            (rule, x) for x in self.module.modules() for _, rule in x._derived if hasattr(rule, "follow")
        ]
        own_vectors = {id(vector) for rule, x in norms for vector in rule.vectors(x)}  # type: ignore[attr-defined]
        pairs: list[tuple[vb.Tensor, vb.Tensor]] = [(averages[name], weights[name]) for name in averages]
        pairs += [(x, buffers[name]) for name, x in copies.items() if id(x) not in own_vectors]
        results = apply(
            _average,
            self.updates,
            1 - self.decay,
            *(x for pair in pairs for x in pair),
            weights=len(averages),
            warmup=self.warmup,
        )
        write_from_gradients((), zip([self.updates, *(own for own, _ in pairs)], results, strict=True))
        for rule, x in norms:
            rule.follow(x)

    def state_dict(self) -> dict[str, Any]:
        """The averaged weights, and the count of updates."""
        return {"module": as_native(self.module).state_dict(), "updates": self.updates.item()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take what `state_dict` gave."""
        if set(state) != {"module", "updates"}:
            raise ValueError(
                f"EMA.load_state_dict changed nothing: the keys {list(state)[:6]} are not an average's."
            )
        self.module.load_state_dict(state["module"])
        self.updates.fill_(state["updates"])


def _average(
    updates: jax.Array, share: Any, *arrays: jax.Array, weights: int, warmup: bool
) -> tuple[jax.Array, ...]:
    results = []
    for i, (own, new) in enumerate(zip(arrays[::2], arrays[1::2], strict=True)):
        if i < weights:
            step = jnp.maximum(share, 9 / (updates.astype(own.real.dtype) + 11)) if warmup else share
            new = jnp.where(own == new, own, own + step * (new.astype(own.dtype) - own))  # a mask may be -inf
        results.append(new.astype(own.dtype))
    return updates + 1, *results
