"""What a kernel must offer. Methods take tensors or arrays, return tensors and keep the dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from ..core.dispatch import TensorLike
from ..sparse import SparseCsr
from ..tensors import Tensor


class _Common(Protocol):
    """The members of both protocols. Binary methods require equal shapes."""

    @property
    def name(self) -> str:
        """What the kernel is called in messages."""

    def add(self, a: TensorLike, b: TensorLike) -> Tensor:
        """a + b."""

    def subtract(self, a: TensorLike, b: TensorLike) -> Tensor:
        """a - b."""

    def multiply(self, a: TensorLike, b: TensorLike) -> Tensor:
        """a * b, elementwise."""

    def divide(self, a: TensorLike, b: TensorLike) -> Tensor:
        """a / b, with no epsilon."""

    def maximum(self, a: TensorLike, b: TensorLike) -> Tensor:
        """The larger of each pair. NaN wins."""

    def minimum(self, a: TensorLike, b: TensorLike) -> Tensor:
        """The smaller of each pair. NaN wins."""

    def exp(self, t: TensorLike) -> Tensor:
        """e ** t."""

    def log(self, t: TensorLike) -> Tensor:
        """The natural logarithm, with no clamp."""

    def sqrt(self, t: TensorLike) -> Tensor:
        """The square root."""

    def square(self, t: TensorLike) -> Tensor:
        """t * t."""

    def abs(self, t: TensorLike) -> Tensor:
        """The absolute value."""

    def negate(self, t: TensorLike) -> Tensor:
        """-t."""

    def reciprocal(self, t: TensorLike) -> Tensor:
        """1 / t."""

    def tanh(self, t: TensorLike) -> Tensor:
        """The hyperbolic tangent."""

    def sigmoid(self, t: TensorLike) -> Tensor:
        """1 / (1 + exp(-t))."""

    def relu(self, t: TensorLike) -> Tensor:
        """max(t, 0)."""

    def add_scalar(self, t: TensorLike, scalar: float) -> Tensor:
        """t + scalar."""

    def multiply_scalar(self, t: TensorLike, scalar: float) -> Tensor:
        """t * scalar."""

    def divide_scalar(self, t: TensorLike, scalar: float) -> Tensor:
        """t / scalar."""

    def clip(self, t: TensorLike, low: float, high: float) -> Tensor:
        """t limited to [low, high]."""

    def matmul(self, a: TensorLike, b: TensorLike) -> Tensor:
        """The product of two matrices."""

    def sum_all(self, t: TensorLike) -> float:
        """The sum of all elements, accumulated in float64."""

    def mean_all(self, t: TensorLike) -> float:
        """The mean of all elements, accumulated in float64."""


@runtime_checkable
class TensorComputeF(_Common, Protocol):
    """sciBASIC's `ITensorComputeF`: arithmetic, and stencils on (nx, ny, nz) fields."""

    def min_all(self, t: TensorLike) -> float:
        """The smallest element, or NaN if there is one."""

    def max_all(self, t: TensorLike) -> float:
        """The largest element, or NaN if there is one."""

    def laplacian7(
        self, src: TensorLike, mask: TensorLike | None = None, n_fluid: TensorLike | None = None
    ) -> Tensor:
        """As `vb.laplacian7`."""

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
        """As `vb.jacobi_stencil7`."""

    def advect_trilinear(
        self,
        src: TensorLike,
        u: TensorLike,
        v: TensorLike,
        w: TensorLike,
        dt: float,
        mask: TensorLike | None = None,
    ) -> Tensor:
        """As `vb.advect_trilinear`."""

    def apply_mask(self, mask: TensorLike | None, *fields: Tensor | None) -> None:
        """As `vb.apply_mask`: in place."""


@runtime_checkable
class TensorCompute(_Common, Protocol):
    """sciBASIC's `ITensorCompute`: arithmetic, reductions, network ops and device residency."""

    def sin(self, t: TensorLike) -> Tensor:
        """The sine."""

    def cos(self, t: TensorLike) -> Tensor:
        """The cosine."""

    def swish(self, t: TensorLike) -> Tensor:
        """t * sigmoid(t)."""

    def leaky_relu(self, t: TensorLike, alpha: float = 0.01) -> Tensor:
        """t where it is positive, and alpha * t elsewhere."""

    def elu(self, t: TensorLike, alpha: float = 1.0) -> Tensor:
        """t where it is positive, and alpha * (exp(t) - 1) elsewhere."""

    def gelu(self, t: TensorLike) -> Tensor:
        """The tanh form of GELU."""

    def heaviside(self, t: TensorLike) -> Tensor:
        """1 where t > 0, and 0 elsewhere, NaN included."""

    def pow(self, t: TensorLike, exponent: float) -> Tensor:
        """t ** exponent."""

    def transpose(self, t: TensorLike) -> Tensor:
        """The transpose of a matrix."""

    def sum(self, t: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """The sum along one axis, or of everything."""

    def mean(self, t: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """The mean along one axis, or of everything."""

    def max(self, t: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """The largest value. NaN wins."""

    def min(self, t: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """The smallest value. NaN wins."""

    def prod(self, t: TensorLike, axis: int | None = None) -> Tensor:
        """The product along one axis, or of everything."""

    def argmax(self, t: TensorLike, axis: int | None = None) -> Tensor:
        """The int32 index of the first largest value or first NaN; flat if there is no axis."""

    def argmin(self, t: TensorLike, axis: int | None = None) -> Tensor:
        """The int32 index of the first smallest value or first NaN; flat if there is no axis."""

    def std_dev(self, t: TensorLike) -> float:
        """The standard deviation of all elements, divided by N, in float64."""

    def l2_norm(self, t: TensorLike) -> float:
        """The square root of the sum of squares, in float64."""

    def softmax(self, t: TensorLike, axis: int = -1) -> Tensor:
        """exp(t) / sum(exp(t)). A row that is all -inf gives zeros."""

    def log_softmax(self, t: TensorLike, axis: int = -1) -> Tensor:
        """The logarithm of `softmax`."""

    def sigmoid_cross_entropy_with_logits(self, labels: TensorLike, logits: TensorLike) -> Tensor:
        """The binary cross-entropy of each element. Labels come first."""

    def mse_loss(self, predictions: TensorLike, targets: TensorLike) -> Tensor:
        """The mean squared error over all elements."""

    def huber_loss(self, predictions: TensorLike, targets: TensorLike, delta: float = 1.0) -> Tensor:
        """The mean of error^2 / 2 up to `delta`, continued as a straight line beyond it."""

    def l2_loss(self, t: TensorLike) -> Tensor:
        """sum(t^2) / 2."""

    def conv2d(
        self, x: TensorLike, filters: TensorLike, bias: TensorLike | None, stride: int, padding: int
    ) -> Tensor:
        """Cross-correlate x (N, H, W, C) with filters (KH, KW, C, OutC), and add bias (OutC)."""

    def conv2d_backward_input(
        self,
        grad_output: TensorLike,
        filters: TensorLike,
        input_shape: Sequence[int],
        stride: int,
        padding: int,
    ) -> Tensor:
        """The gradient of `conv2d` for x."""

    def conv2d_backward_filter(
        self, grad_output: TensorLike, x: TensorLike, filter_shape: Sequence[int], stride: int, padding: int
    ) -> Tensor:
        """The gradient of `conv2d` for the filters, summed over the batch."""

    def conv2d_backward_bias(self, grad_output: TensorLike) -> Tensor:
        """The gradient of `conv2d` for the bias."""

    def max_pool2d(self, x: TensorLike, size: int, stride: int, padding: int) -> tuple[Tensor, Tensor]:
        """The largest value of each window, and its flat index in x."""

    def max_pool2d_backward(
        self, grad_output: TensorLike, arg_max: TensorLike, input_shape: Sequence[int]
    ) -> Tensor:
        """Each value of `grad_output` added at its flat index `arg_max`."""

    def slice(self, t: TensorLike, axis: int, start: int, length: int) -> Tensor:
        """A copy of `length` positions along an axis, from `start`. Running past the end raises."""

    def concat(self, parts: Sequence[TensorLike], axis: int) -> Tensor:
        """The parts joined along an axis."""

    def topk(self, t: TensorLike, k: int) -> tuple[Tensor, Tensor]:
        """The k largest values along the last axis, and their indices; the lowest first among equals."""

    def spmm(self, csr: SparseCsr, dense: TensorLike) -> Tensor:
        """dense @ csr, from (batch, rows) to (batch, columns). Zero inputs contribute nothing."""

    def masked_cross_entropy(
        self, logits: TensorLike, targets: TensorLike, mask: TensorLike | None = None
    ) -> tuple[Tensor, Tensor]:
        """The mean loss over the rows that count, and its gradient for logits (rows, vocabulary).

        A row counts if its mask is true and its target is in range. If none does, both are zero.
        """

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
        """One AdamW step in place, which also zeroes `gradient`. False means that nothing was touched.

        The bias corrections are 1 - beta ** step.
        """

    @property
    def supports_device_residency(self) -> bool:
        """Whether tensors can be pinned."""

    @property
    def pinned_device_bytes(self) -> int:
        """The size of all that this kernel has pinned."""

    def pin_device(self, t: Tensor, label: str = "", zero_fill: bool = False) -> bool:
        """Keep t's storage on the device as its master. `zero_fill` zeroes that copy on the first pin."""

    def unpin_device(self, t: Tensor) -> bool:
        """Sync t and release its pin. False if it was not pinned."""

    def is_device_pinned(self, t: Tensor) -> bool:
        """Whether this kernel has pinned t's storage."""

    def sync_from_device(self, t: Tensor) -> bool:
        """Copy the device's values into t's host buffer. False if it is not pinned."""
