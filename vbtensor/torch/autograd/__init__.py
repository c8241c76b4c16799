"""`torch.autograd`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._core.gradients import backward as backward, grad as grad, several
from .._core.missing import missing_in
from .._core.state import detached
from .._ops import joining
from .._tensor import Tensor
from . import functional as functional
from .function import Function as Function
from .grad_mode import (
    detect_anomaly as detect_anomaly,
    enable_grad as enable_grad,
    inference_mode as inference_mode,
    no_grad as no_grad,
    set_detect_anomaly as set_detect_anomaly,
    set_grad_enabled as set_grad_enabled,
)

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)


class _AnyTensor(type):
    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, Tensor)


class Variable(metaclass=_AnyTensor):
    """`data.detach().requires_grad_(requires_grad)`, as older programs write it."""

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        return detached(data).requires_grad_(requires_grad)


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Compare the Jacobian from `backward` with central differences."""
    args = several(inputs)
    for place, x in enumerate(args):
        if not (isinstance(x, Tensor) and x.requires_grad):
            continue

        def of_one(moved: Tensor, place: int = place) -> Tensor:
            outputs = several(func(*args[:place], moved, *args[place + 1 :]))
            return joining.cat([y.reshape(-1) for y in outputs if y.is_floating_point()])

        exact = functional.jacobian(of_one, x).reshape(-1, x.numel())
        steps = x.new_full((x.numel(),), eps).diag().reshape(-1, *x.shape)
        rough = joining.stack([of_one(x + step) - of_one(x - step) for step in steps], 1) / (2 * eps)
        if not exact.allclose(rough, rtol, atol):
            if raise_exception:
                raise RuntimeError(
                    f"Jacobian mismatch for input {place}: numerical {rough}, analytical {exact}"
                )
            return False
    return True


def gradgradcheck(func: Callable[..., Any], inputs: Any, **settings: Any) -> bool:
    """`gradcheck` of the backward pass, for random seeds."""
    args = several(inputs)
    seeds = [y.new_empty(y.shape).normal_().requires_grad_() for y in several(func(*args)) if y.requires_grad]

    def gradients(*given: Any) -> Any:
        xs = given[: len(args)]
        outputs = [y for y in several(func(*xs)) if y.requires_grad]
        sources = [x for x in xs if isinstance(x, Tensor) and x.requires_grad]
        return grad(outputs, sources, given[len(args) :], create_graph=True, materialize_grads=True)

    return gradcheck(gradients, (*args, *seeds), **settings)
