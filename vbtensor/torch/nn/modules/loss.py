"""Losses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._tensor import Tensor
from .. import functional as F
from ..functional._loss import _mode
from ._settings import Settings

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CTCLoss", "CosineEmbeddingLoss", "CrossEntropyLoss", "GaussianNLLLoss",
    "HingeEmbeddingLoss", "HuberLoss", "KLDivLoss", "L1Loss", "MSELoss", "MarginRankingLoss",
    "MultiLabelMarginLoss", "MultiLabelSoftMarginLoss", "MultiMarginLoss", "NLLLoss", "PoissonNLLLoss",
    "SmoothL1Loss", "SoftMarginLoss", "TripletMarginLoss", "TripletMarginWithDistanceLoss",
]  # fmt: skip


class _Loss(Settings, function=F.l1_loss):
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"

    def _settled(self, settings: dict[str, Any]) -> dict[str, Any]:
        mode = _mode(settings.pop("size_average", None), settings.pop("reduce", None), settings["reduction"])
        return settings | {"reduction": mode}

    def extra_repr(self) -> str:
        return ""


class _WeightedLoss(_Loss, function=F.binary_cross_entropy):
    weight: Tensor | None = None
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class L1Loss(_Loss, function=F.l1_loss):
    pass


class MSELoss(_Loss, function=F.mse_loss):
    pass


class SmoothL1Loss(_Loss, function=F.smooth_l1_loss):
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"
    beta: float = 1.0


class HuberLoss(_Loss, function=F.huber_loss):
    reduction: str = "mean"
    delta: float = 1.0


class KLDivLoss(_Loss, function=F.kl_div):
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"
    log_target: bool = False


class BCELoss(_WeightedLoss, function=F.binary_cross_entropy):
    pass


class BCEWithLogitsLoss(_Loss, function=F.binary_cross_entropy_with_logits):
    weight: Tensor | None = None
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"
    pos_weight: Tensor | None = None


class NLLLoss(_WeightedLoss, function=F.nll_loss):
    weight: Tensor | None = None
    size_average: bool | None = None
    ignore_index: int = -100
    reduce: bool | None = None
    reduction: str = "mean"


class CrossEntropyLoss(_WeightedLoss, function=F.cross_entropy):
    weight: Tensor | None = None
    size_average: bool | None = None
    ignore_index: int = -100
    reduce: bool | None = None
    reduction: str = "mean"
    label_smoothing: float = 0.0


class CTCLoss(_Loss, function=F.ctc_loss):
    blank: int = 0
    reduction: str = "mean"
    zero_infinity: bool = False


class GaussianNLLLoss(_Loss, function=F.gaussian_nll_loss):
    full: bool = False
    eps: float = 1e-6
    reduction: str = "mean"


class PoissonNLLLoss(_Loss, function=F.poisson_nll_loss):
    log_input: bool = True
    full: bool = False
    size_average: bool | None = None
    eps: float = 1e-8
    reduce: bool | None = None
    reduction: str = "mean"


class HingeEmbeddingLoss(_Loss, function=F.hinge_embedding_loss):
    margin: float = 1.0
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class MarginRankingLoss(_Loss, function=F.margin_ranking_loss):
    margin: float = 0.0
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class CosineEmbeddingLoss(_Loss, function=F.cosine_embedding_loss):
    margin: float = 0.0
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class SoftMarginLoss(_Loss, function=F.soft_margin_loss):
    pass


class MultiLabelSoftMarginLoss(_WeightedLoss, function=F.multilabel_soft_margin_loss):
    pass


class MultiLabelMarginLoss(_Loss, function=F.multilabel_margin_loss):
    pass


class MultiMarginLoss(_WeightedLoss, function=F.multi_margin_loss):
    p: int = 1
    margin: float = 1.0
    weight: Tensor | None = None
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class TripletMarginLoss(_Loss, function=F.triplet_margin_loss):
    margin: float = 1.0
    p: float = 2.0
    eps: float = 1e-6
    swap: bool = False
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class TripletMarginWithDistanceLoss(_Loss, function=F.triplet_margin_with_distance_loss):
    distance_function: Callable[..., Tensor] | None = None
    margin: float = 1.0
    swap: bool = False
    reduction: str = "mean"
