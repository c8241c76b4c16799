"""The Vision Transformer (Dosovitskiy et al., 2021)."""

from __future__ import annotations

from typing import Any, Self

import vbtensor as vb
from vbtensor.extend import Rules, as_array, as_int

from ..basic import Dropout, Linear
from ..conv import Conv2D
from ..norms import LayerNorm
from .blocks import Attention, EncoderBlock, classes_in, labels_of, without_labels
from .pretrained import Source
from .published import Config, Family, Published

# fmt: off
_SETTINGS = {
    "image_size": 224, "patch_size": 16, "num_channels": 3, "hidden_size": 768, "intermediate_size": 3072,
    "num_hidden_layers": 12, "num_attention_heads": 12, "hidden_act": "gelu", "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0, "layer_norm_eps": 1e-12, "qkv_bias": True,
}
_NAMES = {
    "patches": "embeddings.patch_embeddings.projection", "token": "embeddings.cls_token",
    "positions": "embeddings.position_embeddings", "blocks": "encoder.layer", "q_proj": "attention.query",
    "k_proj": "attention.key", "v_proj": "attention.value", "o_proj": "output.dense",
    "attention_norm": "layernorm_before", "mlp_norm": "layernorm_after", "expand": "intermediate.dense",
    "project": "output.dense", "norm": "layernorm", "classifier": "^classifier",
}
# fmt: on


class ViT(Published):
    """From images (N, image_size, image_size, num_channels) to logits (N, num_classes).

    The settings are those of a config.json, such as `patch_size`.
    """

    _FAMILIES = {"vit": Family(_SETTINGS, {"pruned_heads": ({},)}, _NAMES, "vit.")}  # noqa: RUF012
    _UNUSED = r"^pooler\."

    def __init__(self, model_type: str = "vit", num_classes: int = 1000, **settings: Any) -> None:
        super().__init__()
        self._configure(model_type, settings)
        c = self.config
        width, heads, eps, dropout = (
            c[key] for key in ("hidden_size", "num_attention_heads", "layer_norm_eps", "hidden_dropout_prob")
        )
        self.image_shape = c["image_size"], c["image_size"], c["num_channels"]
        self.patches = Conv2D(c["num_channels"], width, c["patch_size"], c["patch_size"])
        self.token = vb.Parameter(0.02 * vb.randn(1, 1, width))
        self.positions = vb.Parameter(
            0.02 * vb.randn(1, (c["image_size"] // c["patch_size"]) ** 2 + 1, width)
        )
        self.dropout = Dropout(dropout)
        self.blocks = [
            EncoderBlock(
                Attention(
                    width, heads, heads, None, c["attention_probs_dropout_prob"], (c["qkv_bias"], True)
                ),
                c["intermediate_size"],
                c["hidden_act"],
                eps,
                (dropout, dropout),
                norm_first=True,
            )
            for _ in range(c["num_hidden_layers"])
        ]
        self.norm = LayerNorm(width, eps)
        self.classifier = Linear(width, as_int("ViT", "num_classes", num_classes, 1))
        self._initialise(self)

    def features(self, x: vb.TensorLike) -> vb.Tensor:
        """What the last layer, `classifier`, is given: one vector for each image."""
        if (shape := as_array(x).shape)[1:] != self.image_shape:
            raise ValueError(
                f"ViT: images must be (batch, {', '.join(map(str, self.image_shape))}), got {shape}. Resize "
                "them; channels come last."
            )
        _, count, width = self.positions.shape
        patches = self.patches(x).reshape(shape[0], count - 1, width)
        y = self.dropout(
            vb.concat([vb.broadcast_to(self.token, (shape[0], 1, width)), patches], 1) + self.positions
        )
        for block in self.blocks:
            y = block(y)
        pooled: vb.Tensor = self.norm(y[:, 0])
        return pooled

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        logits: vb.Tensor = self.classifier(self.features(x))
        return logits

    def _architecture(self) -> str:
        return "ViTForImageClassification"

    def _saved_settings(self) -> Config:
        return labels_of(self.config, self.classifier.out_features)

    @classmethod
    def from_pretrained(
        cls,
        source: Source,
        dtype: Any = None,
        revision: str | None = None,
        num_classes: int | None = None,
        *,
        mesh: Any = None,
        rules: Rules = None,
    ) -> Self:
        """A model in evaluation mode, from a Hugging Face name or a folder. By default it is float32.

        With `num_classes` it gets a new, untrained `classifier`. The images must be normalised as in
        training: by "image_mean" and "image_std" in the model's preprocessor_config.json.
        """
        config = cls._read_config(source, revision)
        if num_classes is None:
            return cls._loaded(source, revision, config, dtype, mesh, rules, num_classes=classes_in(config))
        return cls._loaded(
            source,
            revision,
            without_labels(config),
            dtype,
            mesh,
            rules,
            ["classifier"],
            num_classes=num_classes,
        )
