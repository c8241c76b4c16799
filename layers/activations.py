"""Activation functions as layers. `inplace` is taken for PyTorch's sake: the input is never written to."""

import vbtensor as vb


class LeakyReLU(vb.Module):
    """x where it is positive, and `negative_slope * x` elsewhere."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__()
        self.negative_slope = negative_slope

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        return vb.leaky_relu(x, self.negative_slope)


class ELU(vb.Module):
    """x where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.alpha = alpha

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        return vb.elu(x, self.alpha)


class GELU(vb.Module):
    """x times the normal distribution function of x, or its tanh approximation."""

    def __init__(self, approximate: bool | str = False) -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        return vb.gelu(x, self.approximate)


class ReLU(vb.Module):
    """max(x, 0)."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        return vb.relu(x)


class Swish(vb.Module):
    """x * sigmoid(x), also called SiLU."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        return vb.swish(x)


class Sigmoid(vb.Module):
    """1 / (1 + exp(-x))."""

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        return vb.sigmoid(x)


class Tanh(vb.Module):
    """The hyperbolic tangent."""

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        return vb.tanh(x)
