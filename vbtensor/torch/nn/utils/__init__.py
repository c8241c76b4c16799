"""`torch.nn.utils`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ..._core.missing import missing_in
from ..._ops import joining
from ..._tensor import Tensor
from . import (
    parametrizations as parametrizations,
    parametrize as parametrize,
    rnn as rnn,
    stateless as stateless,
)
from .clip_grad import (
    clip_grad_norm as clip_grad_norm,
    clip_grad_norm_ as clip_grad_norm_,
    clip_grad_value_ as clip_grad_value_,
    clip_grads_with_norm_ as clip_grads_with_norm_,
    get_total_norm as get_total_norm,
)
from .spectral_norm import remove_spectral_norm as remove_spectral_norm, spectral_norm as spectral_norm
from .weight_norm import remove_weight_norm as remove_weight_norm, weight_norm as weight_norm

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)


def skip_init(module_cls: Any, *args: Any, **kwargs: Any) -> Any:
    """Its values are left open, so those of the usual initialisation serve."""
    return module_cls(*args, **kwargs)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    return joining.cat([x.reshape(-1) for x in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    start = 0
    for parameter in parameters:
        parameter.data = vec[start : (start := start + parameter.numel())].view_as(parameter).data
