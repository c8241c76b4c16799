"""Dense layers, convolutions and embeddings."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import vbtensor as vb

from ....ops.linalg import checked_linear
from ..._core.calls import lifted, native, public, same_dtype
from ..._core.missing import require_default
from ..._core.state import wrap
from ..._ops import products
from ._layout import Sizes, each, filters_order, spatial

if TYPE_CHECKING:
    from ..._tensor import Tensor

__all__ = [
    "bilinear", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d",
    "embedding", "embedding_bag", "linear", "one_hot",
]  # fmt: skip


@public
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    same_dtype("linear", input, weight, bias)
    if len(weight.shape) != 2 or (bias is not None and bias.shape != weight.shape[:1]):
        product = products.matmul(input, weight.t())
        return product if bias is None else product + bias
    if input.shape[-1:] != weight.shape[1:]:
        raise RuntimeError(
            f"linear: shapes cannot be multiplied (input {list(input.shape)}, weight {list(weight.shape)})"
        )
    transposed = weight._order != (1, 0)  # an `nn.Linear` holds it as (in, out), but a tied embedding not
    return wrap(checked_linear(input._native(), weight._held(), native(bias), transposed=transposed))


@public
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = products.einsum("...i,oij,...j->...o", input1, weight, input2)
    return product if bias is None else product + bias


def _require_channels(name: str, x: Tensor, rank: int, weight: Tensor, channels: int) -> None:
    if weight.ndim != rank + 2 or (x.ndim > rank and x.shape[-rank - 1] != channels):
        raise RuntimeError(
            f"{name}: a weight of {list(weight.shape)} expects {channels} channels, "
            f"but the input is {list(x.shape)}."
        )


def _convolution(rank: int, function: Callable[..., vb.Tensor]) -> Callable[..., Tensor]:
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        same_dtype(conv.__name__, input, weight, bias)
        _require_channels(conv.__name__, input, rank, weight, weight.shape[1] * groups)
        if padding == "same" and set(each(stride, rank)) != {1}:
            raise RuntimeError("padding='same' is not supported for strided convolutions")
        margins = padding if isinstance(padding, str) else each(padding, rank)
        filters, settings = (
            weight._in(filters_order(rank + 2)),
            (each(stride, rank), margins, each(dilation, rank), groups),
        )
        return spatial(lambda x: function(x, filters, native(bias), *settings), input, rank)

    conv.__name__ = function.__name__
    return public(conv)


def _transposed(rank: int, function: Callable[..., vb.Tensor]) -> Callable[..., Tensor]:
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        same_dtype(conv.__name__, input, weight, bias)
        _require_channels(conv.__name__, input, rank, weight, weight.shape[0])
        filters = weight._in(filters_order(rank + 2, transposed=True))
        if groups > 1:
            *window, _, outputs = filters.shape
            filters = (
                filters.reshape(*window, groups, -1, outputs)
                .swapaxes(-3, -2)
                .reshape(*window, -1, groups * outputs)
            )
        strides, cuts, extras, dilations = (
            each(x, rank) for x in (stride, padding, output_padding, dilation)
        )

        def run(x: vb.Tensor) -> vb.Tensor:
            if all(extra < step for extra, step in zip(extras, strides, strict=True)):
                return function(x, filters, native(bias), strides, cuts, extras, dilations, groups)
            whole = function(x, filters, None, strides, 0, 0, dilations, groups)
            whole = vb.pad(whole, [(0, 0), *((0, extra) for extra in extras), (0, 0)])
            return whole[:, *(slice(cut, -cut or None) for cut in cuts)] + (
                0 if bias is None else native(bias)
            )

        return spatial(run, input, rank)

    conv.__name__ = function.__name__
    return public(conv)


conv1d, conv2d, conv3d = _convolution(1, vb.conv1d), _convolution(2, vb.conv2d), _convolution(3, vb.conv3d)
conv_transpose1d = _transposed(1, vb.conv_transpose1d)
conv_transpose2d = _transposed(2, vb.conv_transpose2d)
conv_transpose3d = _transposed(3, vb.conv_transpose3d)


def _uses(ids: vb.Tensor, table: Tensor) -> vb.Tensor:
    return vb.bincount(ids.flatten(), size=len(table)).astype(table._t.dtype)[:, None]


@public
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    require_default("embedding", sparse=sparse and weight.requires_grad and vb.is_grad_enabled())
    ids = input._native()
    if max_norm is not None:
        rows = weight.detach()
        rows.copy_(rows.renorm(norm_type, 0, max_norm).where(wrap(_uses(ids, weight) > 0), rows))
    table = weight._native()
    if scale_grad_by_freq:
        table = table.detach() + (table - table.detach()) / _uses(ids, weight).clip(1)
    return wrap(vb.embedding(ids, table, padding_idx))


@public
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    require_default("embedding_bag", scale_grad_by_freq=scale_grad_by_freq)
    ids = input.flatten()
    rows = embedding(ids, weight, padding_idx, max_norm, norm_type, False, sparse)._native()
    if per_sample_weights is not None:
        rows = rows * per_sample_weights._native().reshape(-1, 1)
    if offsets is None:
        count, bags = len(input), vb.arange(len(ids)) // input.shape[1]
    else:
        count = len(offsets) - include_last_offset
        bags = vb.searchsorted(native(offsets, vb.int64), vb.arange(len(ids)), "right") - 1
    if padding_idx is not None:
        bags = vb.where(ids._native() == padding_idx % len(weight), count, bags)
    combine = {"sum": vb.segment_sum, "mean": vb.segment_mean, "max": vb.segment_max}[mode]
    return wrap(combine(rows, bags, count + 1)[:count])


@public
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    classes = int(tensor.max()) + 1 if num_classes == -1 else int(num_classes)
    return lifted(vb.one_hot, tensor, classes, vb.int64)  # type: ignore[no-any-return]
