"""A classifier's shape, first weights and batch, in NumPy."""

import math
from dataclasses import dataclass

import numpy as np

LEARNING_RATE = 1e-3
WEIGHT_DECAY = 0.01


@dataclass(frozen=True)
class Network:
    """Blocks of "same" convolution, ReLU and 2 x 2 max-pool, then dense layers with ReLU between them.

    Attributes:
        x: The batch, NHWC if there are convolutions.
        labels: Its classes.
        convs: Pairs of (KH, KW, C, OutC) filters and a bias.
        dense: Pairs of an (in, out) matrix and a bias. The first reads features in HWC order.
    """

    x: np.ndarray
    labels: np.ndarray
    convs: list[tuple[np.ndarray, np.ndarray]]
    dense: list[tuple[np.ndarray, np.ndarray]]

    @classmethod
    def random(
        cls,
        shape: tuple[int, ...],
        widths: tuple[int, ...],
        channels: tuple[int, ...] = (),
        kernel: int = 3,
        dtype: str = "float32",
    ) -> "Network":
        """For a batch of `shape`, with these output `channels` and `widths`."""
        rng = np.random.default_rng(0)

        def layer(*size: int) -> tuple[np.ndarray, np.ndarray]:
            # He's scale keeps the signal alive through a hundred layers.
            weight = rng.normal(0, math.sqrt(2 / math.prod(size[:-1])), size)
            return weight.astype(dtype), rng.normal(0, 0.01, size[-1]).astype(dtype)

        convs, dense, features = [], [], shape[1:]
        for count in channels:
            convs.append(layer(kernel, kernel, features[2], count))
            features = (features[0] // 2, features[1] // 2, count)
        for width in widths:
            dense.append(layer(math.prod(features), width))
            features = (width,)
        labels = rng.integers(widths[-1], size=shape[0], dtype=np.int32)
        return cls(rng.random(shape).astype(dtype), labels, convs, dense)

    @property
    def flops(self) -> int:
        """Of a training step: three products for each layer, less the first layer's input gradient."""
        cells = [(self.x.shape[1] >> i) * (self.x.shape[2] >> i) for i in range(len(self.convs))]
        sizes = [count * filters.size for count, (filters, _) in zip(cells, self.convs, strict=True)]
        sizes += [weight.size for weight, _ in self.dense]
        return 2 * len(self.x) * (3 * sum(sizes) - sizes[0])

    def channels_first_dense(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """`dense` for a library that flattens its features in CHW order."""
        if not self.convs:
            return self.dense
        (weight, bias), *rest = self.dense
        by_channel = weight.reshape(-1, self.convs[-1][0].shape[3], len(bias)).swapaxes(0, 1)
        return [(by_channel.reshape(weight.shape), bias), *rest]
