"""The optimizers that follow an update rule: PyTorch's signature for each, and its rule in the library."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from jax import Array

from ...kernels.optim import variants
from ...kernels.optim.rule import UpdateRule
from .._core.dtypes import finfo, float64, get_default_dtype
from .._core.missing import missing_in, unsupported
from .._tensor import Tensor
from ._replays import unseen
from ._stepping import RuleOptimizer, Settings, check_settings
from .optimizer import ParamsT, parameters_of

if TYPE_CHECKING:  # in the source tree it lies beside the package
    from training.optim import adam, adaptive, sgd
else:
    from ...training.optim import adam, adaptive, sgd

Rate = float | Tensor
Pair = tuple[Rate, Rate]


def _require(holds: Any, name: str, value: Any, rule: str) -> None:
    if not holds:
        raise ValueError(f"Invalid {name}: {value}. {rule}.")


class SGD(RuleOptimizer):
    _rule, _counts_steps = sgd.SGD, False

    def __init__(
        self, params: ParamsT, lr: Rate = 1e-3, momentum: float = 0, dampening: float = 0,
        weight_decay: float = 0, nesterov: bool = False, *, maximize: bool = False,
        foreach: bool | None = None, differentiable: bool = False, fused: bool | None = None,
    ) -> None:  # fmt: skip
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("nesterov needs a momentum above 0 and no dampening.")
        super().__init__(
            params, lr=lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay,
            nesterov=nesterov, maximize=maximize, foreach=foreach, differentiable=differentiable, fused=fused,
        )  # fmt: skip

    def _rule_for(self, settings: Settings, parameter: Tensor) -> type[UpdateRule]:
        if settings["nesterov"] and settings["momentum"] and settings["dampening"]:
            raise unsupported("SGD with both nesterov and dampening")
        settings["nesterov"] &= bool(settings["momentum"])
        return self._rule


class Adam(RuleOptimizer):
    def __init__(
        self, params: ParamsT, lr: Rate = 1e-3, betas: Pair = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, amsgrad: bool = False, *, foreach: bool | None = None,
        maximize: bool = False, capturable: bool = False, differentiable: bool = False,
        fused: bool | None = None, decoupled_weight_decay: bool = False,
    ) -> None:  # fmt: skip
        betas = tuple(x.squeeze() if isinstance(x, Tensor) and x.ndim else x for x in betas)  # type: ignore[assignment]
        super().__init__(
            params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad,
            maximize=maximize, foreach=foreach, capturable=capturable, differentiable=differentiable,
            fused=fused, decoupled_weight_decay=decoupled_weight_decay,
        )  # fmt: skip

    def _rule_for(self, settings: Settings, parameter: Tensor) -> type[UpdateRule]:
        if settings["amsgrad"]:
            return variants.AMSGradRule
        return adam.AdamW if settings["decoupled_weight_decay"] else adam.Adam


class AdamW(Adam):
    def __init__(
        self, params: ParamsT, lr: Rate = 1e-3, betas: Pair = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 1e-2, amsgrad: bool = False, *, maximize: bool = False,
        foreach: bool | None = None, capturable: bool = False, differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, foreach=foreach, maximize=maximize,
            capturable=capturable, differentiable=differentiable, fused=fused, decoupled_weight_decay=True,
        )  # fmt: skip

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True


class Adadelta(RuleOptimizer):
    _rule = adaptive.Adadelta

    def __init__(
        self, params: ParamsT, lr: Rate = 1.0, rho: float = 0.9, eps: float = 1e-6, weight_decay: float = 0,
        foreach: bool | None = None, *, capturable: bool = False, maximize: bool = False,
        differentiable: bool = False,
    ) -> None:  # fmt: skip
        _require(rho <= 1, "rho", rho, "It cannot be above 1")
        super().__init__(
            params, lr=lr, rho=rho, eps=eps, weight_decay=weight_decay, maximize=maximize,
            capturable=capturable, foreach=foreach, differentiable=differentiable,
        )  # fmt: skip


class _SumsFromState(adaptive.Adagrad):
    """The first step starts from the sum in the state, as any other does."""

    @staticmethod
    def _formula(p: Array, g: Array, s: Array, **c: Array) -> tuple[Array, ...]:
        return adaptive.Adagrad._formula(p, g, s, **c | {"initial_accumulator_value": s})


class Adagrad(RuleOptimizer):
    _rule = _SumsFromState

    def __init__(
        self, params: ParamsT, lr: Rate = 1e-2, lr_decay: float = 0, weight_decay: float = 0,
        initial_accumulator_value: float = 0, eps: float = 1e-10, foreach: bool | None = None, *,
        maximize: bool = False, differentiable: bool = False, fused: bool | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            params, lr=lr, lr_decay=lr_decay, eps=eps, weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value, foreach=foreach, maximize=maximize,
            differentiable=differentiable, fused=fused,
        )  # fmt: skip
        check_settings(self.defaults, "initial_accumulator_value")
        zero: list[Any] = []
        for p in parameters_of(self):
            self._fill(self.defaults, p, ("sum",), zero)

    def _first(self, slot: str, group: Settings) -> float:
        return float(unseen(self, "defaults")["initial_accumulator_value"])


class Adamax(RuleOptimizer):
    _rule = adaptive.Adamax

    def __init__(
        self, params: ParamsT, lr: Rate = 2e-3, betas: Pair = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, foreach: bool | None = None, *, maximize: bool = False,
        differentiable: bool = False, capturable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(
            params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, foreach=foreach,
            maximize=maximize, differentiable=differentiable, capturable=capturable,
        )  # fmt: skip


class RMSprop(RuleOptimizer):
    _rule = adaptive.RMSprop

    def __init__(
        self, params: ParamsT, lr: Rate = 1e-2, alpha: float = 0.99, eps: float = 1e-8,
        weight_decay: float = 0, momentum: float = 0, centered: bool = False, capturable: bool = False,
        foreach: bool | None = None, maximize: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(
            params, lr=lr, momentum=momentum, alpha=alpha, eps=eps, centered=centered,
            weight_decay=weight_decay, capturable=capturable, foreach=foreach, maximize=maximize,
            differentiable=differentiable,
        )  # fmt: skip
        check_settings(self.defaults, "alpha")


class NAdam(RuleOptimizer):
    _rule = variants.NAdamRule

    def __init__(
        self, params: ParamsT, lr: Rate = 2e-3, betas: Pair = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, momentum_decay: float = 4e-3, decoupled_weight_decay: bool = False, *,
        foreach: bool | None = None, maximize: bool = False, capturable: bool = False,
        differentiable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(
            params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, momentum_decay=momentum_decay,
            decoupled_weight_decay=decoupled_weight_decay, maximize=maximize, foreach=foreach,
            capturable=capturable, differentiable=differentiable,
        )  # fmt: skip

    def _first(self, slot: str, group: Settings) -> float:
        return float(slot == "mu_product")

    def _rule_for(self, settings: Settings, parameter: Tensor) -> type[UpdateRule]:
        settings["in_float32"] = get_default_dtype() != float64  # as `mu_product` is, whatever the parameter
        return self._rule


class RAdam(RuleOptimizer):
    _rule = variants.RAdamRule

    def __init__(
        self, params: ParamsT, lr: Rate = 1e-3, betas: Pair = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, decoupled_weight_decay: bool = False, *, foreach: bool | None = None,
        maximize: bool = False, capturable: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(
            params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, maximize=maximize,
            foreach=foreach, capturable=capturable, decoupled_weight_decay=decoupled_weight_decay,
            differentiable=differentiable,
        )  # fmt: skip


class ASGD(RuleOptimizer):
    _rule = variants.ASGDRule

    def __init__(
        self, params: ParamsT, lr: Rate = 1e-2, lambd: float = 1e-4, alpha: float = 0.75, t0: float = 1e6,
        weight_decay: float = 0, foreach: bool | None = None, maximize: bool = False,
        differentiable: bool = False, capturable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(
            params, lr=lr, lambd=lambd, alpha=alpha, t0=t0, weight_decay=weight_decay, foreach=foreach,
            maximize=maximize, differentiable=differentiable, capturable=capturable,
        )  # fmt: skip

    def _first(self, slot: str, group: Settings) -> float:
        return float(group["lr"] if slot == "eta" else slot == "mu")


class Rprop(RuleOptimizer):
    _rule = variants.RpropRule

    def __init__(
        self, params: ParamsT, lr: Rate = 1e-2, etas: Pair = (0.5, 1.2), step_sizes: Pair = (1e-6, 50), *,
        capturable: bool = False, foreach: bool | None = None, maximize: bool = False,
        differentiable: bool = False,
    ) -> None:  # fmt: skip
        _require(0 < etas[0] < 1 < etas[1], "etas", etas, "They must lie between 0 and 1, and above 1")
        super().__init__(
            params, lr=lr, etas=etas, step_sizes=step_sizes, foreach=foreach, maximize=maximize,
            differentiable=differentiable, capturable=capturable,
        )  # fmt: skip

    def _first(self, slot: str, group: Settings) -> float:
        return float(group["lr"]) if slot == "step_size" else 0.0


class Adafactor(RuleOptimizer):
    _rule, _is_elementwise = variants.AdafactorRule, False

    def __init__(
        self, params: ParamsT, lr: Rate = 1e-2, beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3), d: float = 1.0, weight_decay: float = 0.0, *,
        foreach: bool | None = None, maximize: bool = False,
    ) -> None:  # fmt: skip
        _require(beta2_decay <= 0, "beta2_decay", beta2_decay, "It cannot be positive")
        _require(min(eps[0] or 0, eps[1]) >= 0, "eps", eps, "Neither can be negative")
        _require(d >= 1, "d", d, "It cannot be below 1")
        super().__init__(
            params, lr=lr, beta2_decay=beta2_decay, eps=eps, d=d, weight_decay=weight_decay, foreach=foreach,
            maximize=maximize,
        )  # fmt: skip

    def _rule_for(self, settings: Settings, parameter: Tensor) -> type[UpdateRule]:
        if parameter.is_complex():
            raise RuntimeError("Adafactor takes no complex parameters.")
        floor, least = settings["eps"]
        settings["eps"] = finfo(parameter.dtype).eps if floor is None else floor, least
        settings["factored"] = parameter.ndim > 1
        return self._rule


class Muon(RuleOptimizer):
    _rule, _is_elementwise, _counts_steps = variants.MuonRule, False, False

    def __init__(
        self, params: ParamsT, lr: Rate = 1e-3, weight_decay: float = 0.1, momentum: float = 0.95,
        nesterov: bool = True, ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7, ns_steps: int = 5, adjust_lr_fn: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            params, lr=lr, weight_decay=weight_decay, momentum=momentum, nesterov=nesterov,
            ns_coefficients=ns_coefficients, eps=eps, ns_steps=ns_steps, adjust_lr_fn=adjust_lr_fn,
        )  # fmt: skip
        for p in parameters_of(self):
            _require(p.ndim == 2, "parameter", p.shape, "Muon takes only matrices")
        self._like_adamw(adjust_lr_fn)

    @staticmethod
    def _like_adamw(name: str | None) -> bool:
        known = None, "original", "match_rms_adamw"
        _require(name in known, "adjust_lr_fn", name, f"It must be one of {known}")
        return name == known[2]

    def _rule_for(self, settings: Settings, parameter: Tensor) -> type[UpdateRule]:
        if parameter.is_complex():
            raise RuntimeError("Muon takes no complex parameters.")
        _require(settings["ns_steps"] < 100, "ns_steps", settings["ns_steps"], "It must be below 100")
        settings["like_adamw"] = self._like_adamw(settings["adjust_lr_fn"])
        return self._rule


if not TYPE_CHECKING:
    __getattr__ = missing_in(__package__)
