"""`TensorComputeBase`: the whole contract in NumPy, sharing no arithmetic with the JAX kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.dispatch import TensorLike
from ..core.dtypes import FLOATS, INTEGERS
from ..ops.arguments import as_array, as_int, as_shape, one_axis
from ..ops.inplace import assign, require_writable
from ..sparse import SparseCsr
from ..tensors import Tensor
from . import checks, numpy_images, numpy_stencils
from .helpers import Array, KernelHelpers
from .protocols import TensorCompute, TensorComputeF

_ieee = np.errstate(all="ignore")  # as a decorator: infinities and NaN are results, not warnings


class TensorComputeBase(KernelHelpers, TensorCompute, TensorComputeF):
    """Both protocols in plain NumPy: a reference to test against, and the base class for your own kernel.

    It works in float64 and rounds once. Its results have no history; to differentiate, select the kernel
    with `use_kernel` and call operators and `vb` functions.
    """

    name: str = "NumPy"

    def add(self, a: TensorLike, b: TensorLike) -> Tensor:
        return self.map_binary(a, b, np.add, "add")

    def subtract(self, a: TensorLike, b: TensorLike) -> Tensor:
        return self.map_binary(a, b, np.subtract, "subtract")

    def multiply(self, a: TensorLike, b: TensorLike) -> Tensor:
        return self.map_binary(a, b, np.multiply, "multiply")

    def divide(self, a: TensorLike, b: TensorLike) -> Tensor:
        return self.map_binary(a, b, np.divide, "divide")

    def maximum(self, a: TensorLike, b: TensorLike) -> Tensor:
        return self.map_binary(a, b, np.maximum, "maximum")

    def minimum(self, a: TensorLike, b: TensorLike) -> Tensor:
        return self.map_binary(a, b, np.minimum, "minimum")

    def exp(self, t: TensorLike) -> Tensor:
        return self.map_unary(t, np.exp)

    def log(self, t: TensorLike) -> Tensor:
        return self.map_unary(t, np.log)

    def sqrt(self, t: TensorLike) -> Tensor:
        return self.map_unary(t, np.sqrt)

    def square(self, t: TensorLike) -> Tensor:
        return self.map_unary(t, np.square)

    def abs(self, t: TensorLike) -> Tensor:
        return self.map_unary(t, np.abs)

    def sin(self, t: TensorLike) -> Tensor:
        return self.map_unary(t, np.sin)

    def cos(self, t: TensorLike) -> Tensor:
        return self.map_unary(t, np.cos)

    def tanh(self, t: TensorLike) -> Tensor:
        return self.map_unary(t, np.tanh)

    def sigmoid(self, t: TensorLike) -> Tensor:
        return self.map_unary(t, lambda x: 1 / (1 + np.exp(-x)))

    def negate(self, t: TensorLike) -> Tensor:
        return self.map_unary(t, np.negative)

    def reciprocal(self, t: TensorLike) -> Tensor:
        return self.map_unary(t, lambda x: 1 / x)

    def relu(self, t: TensorLike) -> Tensor:
        return self.map_unary(t, lambda x: np.maximum(x, 0))

    def swish(self, t: TensorLike) -> Tensor:
        return self.map_unary(t, lambda x: x / (1 + np.exp(-x)))

    def leaky_relu(self, t: TensorLike, alpha: float = 0.01) -> Tensor:
        alpha = float(_number("leaky_relu", "alpha", alpha))
        return self.map_unary(t, lambda x: np.where(x > 0, x, alpha * x))

    def elu(self, t: TensorLike, alpha: float = 1.0) -> Tensor:
        alpha = _number("elu", "alpha", alpha)
        return self.map_unary(t, lambda x: np.where(x > 0, x, alpha * np.expm1(x)))

    def gelu(self, t: TensorLike) -> Tensor:
        # (1 + tanh(u)) / 2 is the sigmoid of 2u, which does not cancel in the left tail.
        scale = 2 * math.sqrt(2 / math.pi)
        return self.map_unary(t, lambda x: x / (1 + np.exp(-scale * (x + 0.044715 * x * x * x))))

    def heaviside(self, t: TensorLike) -> Tensor:
        return self.map_unary(t, lambda x: x > 0)

    def add_scalar(self, t: TensorLike, scalar: float) -> Tensor:
        scalar = _number("add_scalar", "scalar", scalar)
        return self.map_unary(t, lambda x: x + scalar)

    def multiply_scalar(self, t: TensorLike, scalar: float) -> Tensor:
        scalar = _number("multiply_scalar", "scalar", scalar)
        return self.map_unary(t, lambda x: x * scalar)

    def divide_scalar(self, t: TensorLike, scalar: float) -> Tensor:
        scalar = _number("divide_scalar", "scalar", scalar)
        return self.map_unary(t, lambda x: x / scalar)

    def pow(self, t: TensorLike, exponent: float) -> Tensor:
        exponent = _number("pow", "exponent", exponent)
        return self.map_unary(t, lambda x: np.power(x, exponent))

    def clip(self, t: TensorLike, low: float, high: float) -> Tensor:
        low, high = _number("clip", "low", low), _number("clip", "high", high)
        return self.map_unary(t, lambda x: np.minimum(np.maximum(x, low), high))

    @_ieee
    def matmul(self, a: TensorLike, b: TensorLike) -> Tensor:
        checks.matrices(a, b)
        return self.wrap(self.values(a) @ self.values(b), like=[a, b])

    def transpose(self, t: TensorLike) -> Tensor:
        checks.rank("transpose", "t", as_array(t).shape, "rows", "columns")
        return self.wrap(self.values(t).T, like=[t])

    # Reductions

    def sum(self, t: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return self.reduce_along_axis(t, axis, np.sum, keepdims, "sum")

    def mean(self, t: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return self.reduce_along_axis(t, axis, lambda x, axis: x.sum(axis) / x.shape[axis], keepdims, "mean")

    def max(self, t: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
        self._require_choice("max", t, axis)
        return self.reduce_along_axis(t, axis, np.max, keepdims, "max")

    def min(self, t: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
        self._require_choice("min", t, axis)
        return self.reduce_along_axis(t, axis, np.min, keepdims, "min")

    def prod(self, t: TensorLike, axis: int | None = None) -> Tensor:
        return self.reduce_along_axis(t, axis, np.prod, name="prod")

    def argmax(self, t: TensorLike, axis: int | None = None) -> Tensor:
        return self.reduce_arg_axis(t, axis, find_max=True)

    def argmin(self, t: TensorLike, axis: int | None = None) -> Tensor:
        return self.reduce_arg_axis(t, axis, find_max=False)

    @_ieee
    def sum_all(self, t: TensorLike) -> float:
        return float(self.values(t).sum(dtype=float))

    @_ieee
    def mean_all(self, t: TensorLike) -> float:
        x = self.values(t)
        return float(x.sum(dtype=float) / x.size)

    def min_all(self, t: TensorLike) -> float:
        self._require_choice("min_all", t, None)
        return float(self.values(t).min())

    def max_all(self, t: TensorLike) -> float:
        self._require_choice("max_all", t, None)
        return float(self.values(t).max())

    @_ieee
    def std_dev(self, t: TensorLike) -> float:
        x = self.values(t).astype(float)
        return float(np.sqrt(np.square(x - x.sum() / x.size).sum() / x.size))

    @_ieee
    def l2_norm(self, t: TensorLike) -> float:
        return float(np.sqrt(np.square(self.values(t).astype(float)).sum()))

    # Softmaxes and losses

    def softmax(self, t: TensorLike, axis: int = -1) -> Tensor:
        x = self.values(t)
        return self.wrap(np.exp(_log_softmax(x, one_axis("softmax", axis, x.shape))), like=[t])

    def log_softmax(self, t: TensorLike, axis: int = -1) -> Tensor:
        x = self.values(t)
        return self.wrap(_log_softmax(x, one_axis("log_softmax", axis, x.shape)), like=[t])

    @_ieee
    def sigmoid_cross_entropy_with_logits(self, labels: TensorLike, logits: TensorLike) -> Tensor:
        self.require_same_shape(labels, logits, "sigmoid_cross_entropy_with_logits")
        y, z = self.values(labels).astype(float), self.values(logits).astype(float)
        yes = np.where((y == 0) & (z == -np.inf), 0, y * np.logaddexp(0, -z))  # a weight of 0 beats infinity
        no = np.where((y == 1) & (z == np.inf), 0, (1 - y) * np.logaddexp(0, z))
        return self.wrap(yes + no, like=[logits])

    @_ieee
    def mse_loss(self, predictions: TensorLike, targets: TensorLike) -> Tensor:
        error = self._error("mse_loss", predictions, targets)
        return self.wrap(np.square(error).sum() / max(error.size, 1), like=[predictions])

    @_ieee
    def huber_loss(self, predictions: TensorLike, targets: TensorLike, delta: float = 1.0) -> Tensor:
        size, delta = (
            np.abs(self._error("huber_loss", predictions, targets)),
            float(checks.huber_delta(delta)),
        )
        losses = np.where(size <= delta, size * size / 2, delta * (size - delta / 2))
        return self.wrap(losses.sum() / max(size.size, 1), like=[predictions])

    def _error(self, name: str, predictions: TensorLike, targets: TensorLike) -> Array:
        self.require_same_shape(predictions, targets, name)
        return np.asarray(self.values(predictions).astype(float) - self.values(targets))

    @_ieee
    def l2_loss(self, t: TensorLike) -> Tensor:
        return self.wrap(np.square(self.values(t).astype(float)).sum() / 2, like=[t])

    def masked_cross_entropy(
        self, logits: TensorLike, targets: TensorLike, mask: TensorLike | None = None
    ) -> tuple[Tensor, Tensor]:
        checks.labelled_rows(logits, targets, mask)
        z, labels = self.values(logits), self.values(targets)
        wanted = True if mask is None else self.values(mask) != 0
        rows = np.flatnonzero(wanted & (labels >= 0) & (labels < z.shape[1]))
        loss, gradient = 0.0, np.zeros(z.shape)
        for row in rows:
            logs = _log_softmax(z[row], 0)
            loss -= logs[labels[row]] / len(rows)
            gradient[row] = (np.exp(logs) - (np.arange(len(logs)) == labels[row])) / len(rows)
        return self.wrap(loss, like=[logits]), self.wrap(gradient, like=[logits])

    # Images. As in a layer, a convolution takes the dtype of its filters.

    def _output_shape(
        self, name: str, x: Sequence[int], filters: Sequence[int], stride: int, padding: int
    ) -> tuple[int, ...]:
        checks.rank(name, "x", x, "batch", "height", "width", "channels")
        checks.rank(name, "filters", filters, "height", "width", "in channels", "out channels")
        if x[3] != filters[2]:
            raise ValueError(
                f"{name}: x has {x[3]} channels but filters expect {filters[2]} (x is {x}). Images are NHWC."
            )
        return x[0], *(self.conv_out_size(x[i + 1], filters[i], stride, padding) for i in (0, 1)), filters[3]

    @_ieee
    def conv2d(
        self, x: TensorLike, filters: TensorLike, bias: TensorLike | None, stride: int, padding: int
    ) -> Tensor:
        images, weights = self.values(x), self.values(filters)
        shape = self._output_shape("conv2d", images.shape, weights.shape, stride, padding)
        offset = np.zeros(shape[3]) if bias is None else self.values(bias)
        if offset.shape != shape[3:]:
            raise ValueError(f"conv2d: the bias must be {shape[3:]}, one per channel, got {offset.shape}.")
        y = numpy_images.conv2d(images, weights, shape, stride, padding) + offset
        return self.wrap(y, like=_led_by(filters, x))

    @_ieee
    def conv2d_backward_input(
        self,
        grad_output: TensorLike,
        filters: TensorLike,
        input_shape: Sequence[int],
        stride: int,
        padding: int,
    ) -> Tensor:
        name, gradient, weights = "conv2d_backward_input", self.values(grad_output), self.values(filters)
        shape = as_shape(name, [input_shape])
        _require_gradient(name, gradient, self._output_shape(name, shape, weights.shape, stride, padding))
        dx = numpy_images.conv2d_backward_input(gradient, weights, shape, stride, padding)
        return self.wrap(dx, like=_led_by(filters, grad_output))

    @_ieee
    def conv2d_backward_filter(
        self, grad_output: TensorLike, x: TensorLike, filter_shape: Sequence[int], stride: int, padding: int
    ) -> Tensor:
        name, gradient, images = "conv2d_backward_filter", self.values(grad_output), self.values(x)
        shape = as_shape(name, [filter_shape])
        _require_gradient(name, gradient, self._output_shape(name, images.shape, shape, stride, padding))
        dw = numpy_images.conv2d_backward_filter(gradient, images, shape, stride, padding)
        return self.wrap(dw, like=_led_by(grad_output, x))

    @_ieee
    def conv2d_backward_bias(self, grad_output: TensorLike) -> Tensor:
        self.require_rank4(grad_output, "conv2d_backward_bias")
        return self.wrap(self.values(grad_output).sum((0, 1, 2)), like=[grad_output])

    def max_pool2d(self, x: TensorLike, size: int, stride: int, padding: int) -> tuple[Tensor, Tensor]:
        self.require_rank4(x, "max_pool2d")
        images = self.values(x)
        n, *sides, channels = images.shape
        shape = n, *(self.conv_out_size(side, size, stride, padding) for side in sides), channels
        if padding >= size or 0 in sides:
            raise ValueError(
                f"max_pool2d: with padding {padding} a window of size {size} on {images.shape} would hold "
                "nothing but padding. Use padding smaller than the window."
            )
        winners = numpy_images.max_pool2d_indices(images, shape, size, stride, padding)
        return self.wrap(images.ravel()[winners], like=[x]), self.wrap(winners.astype(np.int32))

    @_ieee
    def max_pool2d_backward(
        self, grad_output: TensorLike, arg_max: TensorLike, input_shape: Sequence[int]
    ) -> Tensor:
        name, indices = "max_pool2d_backward", self.values(arg_max)
        shape = as_shape(name, [input_shape])
        checks.rank(name, "input_shape", shape, "batch", "height", "width", "channels")
        self.require_same_shape(grad_output, arg_max, name)
        if indices.dtype not in INTEGERS:
            raise TypeError(f"{name}: arg_max must be integers. Convert with .astype(vb.int32).")
        if (culprits := indices[(indices < 0) | (indices >= math.prod(shape))]).size:
            raise IndexError(f"{name}: index {culprits[0]} is out of range for the elements of {shape}.")
        dx = numpy_images.max_pool2d_backward(self.values(grad_output), indices, shape)
        return self.wrap(dx, like=[grad_output])

    # Selecting, joining and sparse products

    def slice(self, t: TensorLike, axis: int, start: int, length: int) -> Tensor:
        return self.wrap(self.values(t)[checks.span(t, axis, start, length)], like=[t])

    def concat(self, parts: Sequence[TensorLike], axis: int) -> Tensor:
        axis = checks.joinable(parts, axis)
        return self.wrap(np.concatenate([self.values(part) for part in parts], axis), like=parts)

    def topk(self, t: TensorLike, k: int) -> tuple[Tensor, Tensor]:
        x = self.values(t)
        length = x.shape[one_axis("topk", -1, x.shape)]
        if not 1 <= as_int("topk", "k", k) <= length:
            raise ValueError(f"topk: k must be from 1 to {length} for shape {x.shape}, got {k}.")
        # An ascending stable sort of the reversed row, read backwards, puts NaN and low indices first.
        indices = length - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1][..., :k]
        return self.wrap(np.take_along_axis(x, indices, -1), like=[t]), self.wrap(indices.astype(np.int32))

    @_ieee
    def spmm(self, csr: SparseCsr, dense: TensorLike) -> Tensor:
        checks.sparse_product(csr, dense)
        x, weights = self.values(dense), self.values(csr.values)
        pointers, columns = self.values(csr.row_pointers), self.values(csr.column_indices)
        y = np.zeros((len(x), csr.shape[1]), np.result_type(x, weights))
        for sample, row in zip(*np.nonzero(x), strict=True):
            entries = np.s_[pointers[row] : pointers[row + 1]]
            np.add.at(y[sample], columns[entries], x[sample, row] * weights[entries])
        return self.wrap(y, like=[dense, csr.values])

    # Stencils

    def _fields(self, name: str, *fields: TensorLike) -> list[Array]:
        checks.rank(name, "a field", as_array(fields[0]).shape, "nx", "ny", "nz")
        checks.same_shape(name, *fields)
        return [self.values(field).astype(float) for field in fields]

    def _per_cell(self, name: str, what: str, t: TensorLike, shape: tuple[int, ...]) -> Array:
        if (values := self.values(t)).shape not in (shape, (math.prod(shape),)):
            raise ValueError(
                f"{name}: {what} is {values.shape} but the field is {shape}. Give one value per cell, in "
                "that shape or flat."
            )
        return values.reshape(shape)

    def _grid(
        self, name: str, shape: tuple[int, ...], mask: TensorLike | None, n_fluid: TensorLike | None = None
    ) -> tuple[Array, Array]:
        """Which cells are fluid, and how many fluid neighbours each has."""
        fluid = np.ones(shape, bool) if mask is None else self._per_cell(name, "mask", mask, shape) != 0
        if n_fluid is None:
            return fluid, numpy_stencils.neighbour_sum(np.ones(shape), fluid)
        return fluid, self._per_cell(name, "n_fluid", n_fluid, shape)

    @_ieee
    def laplacian7(
        self, src: TensorLike, mask: TensorLike | None = None, n_fluid: TensorLike | None = None
    ) -> Tensor:
        (x,) = self._fields("laplacian7", src)
        grid = self._grid("laplacian7", x.shape, mask, n_fluid)
        return self.wrap(numpy_stencils.laplacian7(x, *grid), like=[src])

    @_ieee
    def jacobi_stencil7(
        self,
        rhs: TensorLike,
        mask: TensorLike | None,
        n_fluid: TensorLike | None,
        alpha: float,
        beta: float,
        iterations: int,
        initial: TensorLike | None = None,
    ) -> Tensor:
        name, given = "jacobi_stencil7", [rhs] if initial is None else [rhs, initial]
        b, *start = self._fields(name, *given)
        x = numpy_stencils.jacobi_stencil7(
            b,
            *self._grid(name, b.shape, mask, n_fluid),
            _number(name, "alpha", alpha),
            _number(name, "beta", beta),
            as_int(name, "iterations", iterations, 0),
            start[0] if start else np.zeros(b.shape),
        )
        return self.wrap(x, like=given)

    @_ieee
    def advect_trilinear(
        self,
        src: TensorLike,
        u: TensorLike,
        v: TensorLike,
        w: TensorLike,
        dt: float,
        mask: TensorLike | None = None,
    ) -> Tensor:
        name = "advect_trilinear"
        x, *velocities = self._fields(name, src, u, v, w)
        fluid, _ = self._grid(name, x.shape, mask)
        moved = numpy_stencils.advect_trilinear(x, velocities, _number(name, "dt", dt), fluid)
        return self.wrap(moved, like=[src, u, v, w])

    def apply_mask(self, mask: TensorLike | None, *fields: Tensor | None) -> None:
        name, results = "apply_mask", []
        for field in (field for field in fields if field is not None):
            checks.tensor(name, "a field", field)
            if mask is not None:
                require_writable(name, field)
                fluid = self._per_cell(name, "mask", mask, field.shape) != 0
                results.append((field, self.wrap(np.where(fluid, self.values(field), 0), like=[field])))
        for field, result in results:  # only now, so that an error leaves every field as it was
            assign(name, field, result)

    # There is no device, so there is nothing to do on one.

    def try_adamw_step(
        self,
        param: Tensor,
        gradient: Tensor,
        momentum: Tensor,
        velocity: Tensor,
        learning_rate: float,
        beta1: float,
        beta2: float,
        eps: float,
        bias_correction1: float,
        bias_correction2: float,
        weight_decay: float,
    ) -> bool:
        return False

    @property
    def supports_device_residency(self) -> bool:
        return False

    @property
    def pinned_device_bytes(self) -> int:
        return 0

    def pin_device(self, t: Tensor, label: str = "", zero_fill: bool = False) -> bool:
        return False

    def unpin_device(self, t: Tensor) -> bool:
        return False

    def is_device_pinned(self, t: Tensor) -> bool:
        return False

    def sync_from_device(self, t: Tensor) -> bool:
        return False


def _number(name: str, what: str, value: Any) -> Any:
    value = checks.number(name, what, value)
    return value if isinstance(value, int | float) else KernelHelpers.values(value).item()


def _led_by(leader: TensorLike, other: TensorLike) -> list[TensorLike]:
    """The operands that give a result its class, where `leader` alone gives the dtype."""
    dtype = as_array(leader).dtype
    return [leader, other] if dtype == as_array(other).dtype or dtype not in FLOATS else [leader]


def _require_gradient(name: str, gradient: Array, output: tuple[int, ...]) -> None:
    if gradient.shape != output:
        raise ValueError(
            f"{name}: grad_output is {gradient.shape}, but the forward pass gives {output}. Pass the same "
            "stride and padding as it had."
        )


@_ieee
def _log_softmax(x: Array, axis: int) -> Array:
    peak = x.astype(float).max(axis, keepdims=True, initial=-np.inf)
    logs = x - peak - np.log(np.exp(x - peak).sum(axis, keepdims=True))
    return np.where(peak == -np.inf, -np.inf, logs)
