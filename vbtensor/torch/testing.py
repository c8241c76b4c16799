"""`torch.testing`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._core.missing import missing_in
from ._ops import creation

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)

_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_dtype: bool = True,
    check_device: bool = True,
    msg: str | None = None,
) -> None:
    if isinstance(actual, Mapping | Sequence):
        keys = [list(x) if isinstance(x, Mapping) else range(len(x)) for x in (actual, expected)]
        if set(keys[0]) != set(keys[1]):
            raise AssertionError(msg or f"The keys or lengths do not match: {keys[0]} != {keys[1]}")
        for key in keys[0]:
            assert_close(
                actual[key],
                expected[key],
                rtol=rtol,
                atol=atol,
                equal_nan=equal_nan,
                check_dtype=check_dtype,
                msg=msg,
            )
        return
    a, b = (
        creation.as_tensor(x, float if isinstance(x, float) else None).detach().cpu()
        for x in (actual, expected)
    )
    if a.shape != b.shape or (check_dtype and a.dtype != b.dtype):
        raise AssertionError(
            msg or f"The shapes or dtypes do not match: {a.dtype} {a.shape} != {b.dtype} {b.shape}"
        )
    if rtol is None or atol is None:
        rtol, atol = max(_TOLERANCES.get(x.dtype.to_real()._held.name, (0, 0)) for x in (a, b))
    if wrong := int((~a.cdouble().isclose(b.cdouble(), rtol, atol, equal_nan)).sum()):
        raise AssertionError(msg or f"Tensor-likes are not close! Mismatched elements: {wrong} / {a.numel()}")
