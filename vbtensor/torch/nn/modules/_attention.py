"""Multi-head attention."""

from __future__ import annotations

from typing import Any

from ..._core.devices import DeviceLike
from ..._tensor import Tensor
from .. import functional as F, init
from ..parameter import new_parameter
from .linear import NonDynamicallyQuantizableLinear
from .module import Module


class MultiheadAttention(Module):
    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if embed_dim % num_heads:
            raise AssertionError("embed_dim must be divisible by num_heads")
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim, self.dropout = num_heads, embed_dim // num_heads, dropout
        self.batch_first, self.add_zero_attn = batch_first, add_zero_attn
        self._qkv_same_embed_dim = joint = self.kdim == self.vdim == embed_dim

        def make(name: str, is_there: bool, *shape: int) -> None:
            order = (1, 0) if len(shape) == 2 else None
            self.register_parameter(name, new_parameter(shape, device, dtype, order) if is_there else None)

        make("in_proj_weight", joint, 3 * embed_dim, embed_dim)
        for part, width in zip("qkv", (embed_dim, self.kdim, self.vdim), strict=True):
            make(f"{part}_proj_weight", not joint, embed_dim, width)
        make("in_proj_bias", bias, 3 * embed_dim)
        make("bias_k", add_bias_kv, 1, 1, embed_dim)
        make("bias_v", add_bias_kv, 1, 1, embed_dim)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for parameter in self.parameters(recurse=False):
            (init.zeros_, init.xavier_uniform_, init.xavier_normal_)[parameter.ndim - 1](parameter)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        return F.multi_head_attention_forward(
            *(query, key, value, self.embed_dim, self.num_heads, self.in_proj_weight, self.in_proj_bias),
            *(
                self.bias_k,
                self.bias_v,
                self.add_zero_attn,
                self.dropout,
                self.out_proj.weight,
                self.out_proj.bias,
            ),
            *(self.training, key_padding_mask, need_weights, attn_mask, not self._qkv_same_embed_dim),
            *(self.q_proj_weight, self.k_proj_weight, self.v_proj_weight),
            average_attn_weights=average_attn_weights,
            is_causal=is_causal,
            batch_first=self.batch_first,
        )
