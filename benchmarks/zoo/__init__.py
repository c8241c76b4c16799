"""Models that no kernel was written for, each spelt once as for PyTorch and run on both sides."""

import functools
import importlib
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .sources import in_dialect


class Entry(NamedTuple):
    """`maker` names a file here and a function or class in it, which takes `sizes`."""

    maker: str
    sizes: tuple[Any, ...]
    batch: int

    @property
    def has_images(self) -> bool:
        """Whether PyTorch may gain by putting the channels last."""
        return self.maker.startswith("images.")


TRAINED = {
    "mobilenet": Entry("images.mobilenet", (96,), 16),
    "efficientnet": Entry("images.efficientnet", (64,), 24),
    "dcgan_32": Entry("images.DCGAN", (32, 48), 32),
    "dcgan_64": Entry("images.DCGAN", (64, 32), 32),
    "vit_tiny": Entry("transformers.ViT", (32, 4, 6, 192, 3), 16),
    "vit_small": Entry("transformers.ViT", (224, 16, 3, 384, 6), 4),
    "unet_32": Entry("images.UNet", (32, (32, 64, 128)), 16),
    "unet_128": Entry("images.UNet", (128, (16, 32, 64, 96)), 2),
    "resnet_26": Entry("images.resnet", (64, (2, 2, 2, 2), 32), 32),
    "resnet_50": Entry("images.resnet", (128, (3, 4, 6, 3)), 4),
    "resnext_32": Entry("images.resnet", (64, (2, 2, 2), 64, 32), 16),
    "resnext_8": Entry("images.resnet", (112, (1, 2, 2), 48, 8), 8),
    "senet_64": Entry("images.resnet", (64, (2, 2, 2), 32, 1, True), 32),
    "senet_160": Entry("images.resnet", (160, (1, 2, 1), 64, 1, True), 4),
    "densenet_12": Entry("images.densenet", (32, (6, 6, 6), 12), 16),
    "densenet_32": Entry("images.densenet", (64, (3, 4, 4), 32), 4),
    "convnext_40": Entry("images.convnext", (64, (2, 2, 4), 40), 32),
    "convnext_96": Entry("images.convnext", (112, (2, 2, 2), 96), 4),
    "recommender_16": Entry("others.Recommender", (200_000, 26, 16), 2048),
    "recommender_64": Entry("others.Recommender", (400_000, 8, 64), 1024),
    "gru_128": Entry("others.GRU", (100, 3, 128), 16),
    "gru_384": Entry("others.GRU", (48, 2, 384), 32),
    "seq2seq_128": Entry("others.Seq2Seq", (40, 1, 128, 2000), 32),
    "seq2seq_320": Entry("others.Seq2Seq", (24, 2, 320, 6000), 24),
    "mlp_1024": Entry("others.MLP", (4, 1024), 512),
    "mlp_3072": Entry("others.MLP", (3, 3072), 96),
    "llama_192": Entry("transformers.Llama", (128, 4, 192, 6, 2, 2000), 8),
    "llama_512": Entry("transformers.Llama", (256, 2, 512, 8, 4, 8000), 2),
    "bert_128": Entry("transformers.Bert", (64, 4, 128, 4, 8000), 32),
    "bert_384": Entry("transformers.Bert", (128, 3, 384, 12, 16000), 6),
    "wavenet_32": Entry("others.WaveNet", (2000, 12, 32), 4),
    "wavenet_96": Entry("others.WaveNet", (1000, 8, 96), 4),
    "gat_8": Entry("others.GAT", (10, 8, 8), 5000),
    "gat_32": Entry("others.GAT", (6, 4, 32), 12000),
}
SERVED = {
    "resnet_50": Entry("images.resnet", (224, (3, 4, 6, 3)), 1),
    "mobilenet": Entry("images.mobilenet", (224,), 1),
    "bert": Entry("transformers.Bert", (128, 6, 384, 12, 30522), 1),
    "vit": Entry("transformers.ViT", (224, 16, 12, 384, 6), 1),
}


@functools.cache
def _file(name: str, ours: bool) -> Any:
    if ours:
        return SimpleNamespace(**in_dialect(Path(__file__).with_name(f"{name}.py")))
    return importlib.import_module(f"{__name__}.{name}")


def built(entry: Entry, ours: bool, dropout: bool = True) -> tuple[Any, tuple[np.ndarray, ...]]:
    """The model, in vbtensor or in PyTorch, and its batch. Both sides get the same numbers."""
    name, maker = entry.maker.split(".")
    file = _file(name, ours)
    model, rng = getattr(file, maker)(*entry.sizes), np.random.default_rng(0)
    for key, weight in model.named_parameters():
        if weight.ndim > 1 or "bias" in key:
            bound = (3 * len(weight) / weight.numel()) ** 0.5 if weight.ndim > 1 else 0.05
            drawn = rng.random(tuple(weight.shape), "float32")
            drawn -= 0.5
            drawn *= 2 * bound
            weight.data.copy_(file.torch.from_numpy(drawn))
    for module in model.modules():
        if isinstance(module, file.nn.Dropout) and not dropout:
            module.p = 0
    return model, model.example(rng, entry.batch)


def set_up(job: str, entry: Entry, ours: bool, dropout: bool = True, **form: Any) -> Any:
    """The call to time. `job` is a function of steps.py, and `form` its options."""
    return getattr(_file("steps", ours), job)(*built(entry, ours, dropout), **form)
