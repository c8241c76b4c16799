"""Dropout."""

from __future__ import annotations

from typing import Any

from .. import functional as F
from ._settings import Settings

__all__ = [
    "AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "FeatureAlphaDropout",
]  # fmt: skip


class _DropoutNd(Settings, function=F.dropout):
    p: float = 0.5
    inplace: bool = False

    def _settled(self, settings: dict[str, Any]) -> dict[str, Any]:
        if not 0 <= settings["p"] <= 1:
            raise ValueError(f"dropout probability has to be between 0 and 1, but got {settings['p']}")
        return settings

    def extra_repr(self) -> str:
        return f"p={self.p}, inplace={self.inplace}"

    def _settings_now(self) -> dict[str, Any]:
        return {"p": self.p, "training": self.training, "inplace": self.inplace}


class Dropout(_DropoutNd, function=F.dropout):
    pass


class Dropout1d(_DropoutNd, function=F.dropout1d):
    pass


class Dropout2d(_DropoutNd, function=F.dropout2d):
    pass


class Dropout3d(_DropoutNd, function=F.dropout3d):
    pass


class AlphaDropout(_DropoutNd, function=F.alpha_dropout):
    pass


class FeatureAlphaDropout(_DropoutNd, function=F.feature_alpha_dropout):
    pass
