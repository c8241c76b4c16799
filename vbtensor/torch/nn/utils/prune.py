"""Pruning: `name` becomes `name_orig * name_mask`, which is worked out before each call."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Self

from ..._core.missing import missing_in
from ..._ops import creation, joining, random
from ..._tensor import Tensor
from ..modules.module import Module

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)


class BasePruningMethod:
    """A subclass writes `compute_mask(t, default_mask)`. An instance is the module's hook."""

    PRUNING_TYPE: ClassVar[str] = "global"
    _tensor_name: str

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no compute_mask.")

    def __call__(self, module: Module, inputs: Any) -> None:
        name = self._tensor_name
        setattr(module, name, getattr(module, f"{name}_mask") * getattr(module, f"{name}_orig"))

    def _narrowed(self, scores: Tensor, mask: Tensor) -> Tensor:
        """The mask with more taken from what it still keeps."""
        if self.PRUNING_TYPE == "global":
            return self.compute_mask(scores, mask)
        kept: Any = mask == 1
        if self.PRUNING_TYPE == "structured":
            dim = vars(self)["dim"] % mask.ndim
            kept = (*[slice(None)] * dim, mask.movedim(dim, 0).reshape(mask.shape[dim], -1).any(1))
        narrowed = mask.clone()
        narrowed[kept] = self.compute_mask(scores[kept], mask[kept])
        return narrowed

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Tensor | None = None, **kwargs: Any
    ) -> Self:
        method, values, earlier = cls(*args, **kwargs), getattr(module, name), _hook_on(module, name)
        method._tensor_name, scores = (
            name,
            (values if importance_scores is None else importance_scores).detach(),
        )
        if earlier is None:
            mask = method.compute_mask(scores, creation.ones_like(values))
            module.register_parameter(f"{name}_orig", module._parameters.pop(name))
        else:
            mask = method._narrowed(scores, getattr(module, f"{name}_mask"))
            del module._forward_pre_hooks[earlier]
        module.register_buffer(f"{name}_mask", mask)
        module.register_forward_pre_hook(method)
        method(module, ())
        return method


def _hook_on(module: Module, name: str) -> int | None:
    hooks = module._forward_pre_hooks.items()
    return next(
        (key for key, x in hooks if isinstance(x, BasePruningMethod) and x._tensor_name == name), None
    )


def _without_least(scores: Tensor, amount: float) -> Tensor:
    """False for the lowest scores: that many, or that share."""
    count = amount if isinstance(amount, int) else round(amount * scores.numel())
    if amount < 0 or amount > (scores.numel() if isinstance(amount, int) else 1):
        raise ValueError(f"amount={amount} should be a share from 0 to 1, or a count up to {scores.numel()}.")
    return (scores.flatten().argsort().argsort() >= count).view(scores.shape)


class L1Unstructured(BasePruningMethod):
    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        self.amount = amount

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask * _without_least(t.abs(), self.amount)


class RandomUnstructured(L1Unstructured):
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return super().compute_mask(random.rand_like(t), default_mask)


class LnStructured(BasePruningMethod):
    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, n: Any, dim: int = -1) -> None:
        self.amount, self.n, self.dim = amount, n, dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        others = [axis for axis in range(t.ndim) if axis != self.dim % t.ndim]
        return default_mask * _without_least(t.norm(self.n, others, True), self.amount)


class CustomFromMask(BasePruningMethod):
    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask * self.mask.to(default_mask).view(default_mask.shape)


def l1_unstructured(
    module: Module, name: str, amount: float, importance_scores: Tensor | None = None
) -> Module:
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_unstructured(module: Module, name: str, amount: float) -> Module:
    RandomUnstructured.apply(module, name, amount)
    return module


def ln_structured(
    module: Module, name: str, amount: float, n: Any, dim: int, importance_scores: Tensor | None = None
) -> Module:
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def random_structured(module: Module, name: str, amount: float, dim: int) -> Module:
    return ln_structured(module, name, amount, 1, dim, random.rand_like(getattr(module, name)))


def custom_from_mask(module: Module, name: str, mask: Tensor) -> Module:
    CustomFromMask.apply(module, name, mask)
    return module


def identity(module: Module, name: str) -> Module:
    return l1_unstructured(module, name, 0)


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: Any = None,
    **kwargs: Any,
) -> None:
    places = {place: getattr(*place).detach() for place in parameters}
    scores = [(importance_scores or {}).get(place, x).flatten() for place, x in places.items()]
    masks = [
        getattr(module, f"{name}_mask", creation.ones_like(x)).flatten()
        for (module, name), x in places.items()
    ]
    joint = pruning_method(**kwargs)._narrowed(joining.cat(scores), joining.cat(masks))
    for place, mask in zip(places, joint.split(list(map(len, masks))), strict=True):
        custom_from_mask(*place, mask)


def remove(module: Module, name: str) -> Module:
    """Keep the pruned values, in the parameter itself."""
    if (key := _hook_on(module, name)) is None:
        raise ValueError(f"Parameter {name!r} has to be pruned before pruning can be removed")
    del module._forward_pre_hooks[key]
    parameter = module._parameters.pop(f"{name}_orig")
    parameter.data = parameter.data * module._buffers.pop(f"{name}_mask")
    setattr(module, name, parameter)
    return module


def is_pruned(module: Module) -> bool:
    return any(
        isinstance(x, BasePruningMethod)
        for each in module.modules()
        for x in each._forward_pre_hooks.values()
    )
