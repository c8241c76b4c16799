"""The table behind `Module.summary`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .compiler.capture import Capture
from .core import nests
from .core.context import Mode

if TYPE_CHECKING:
    from .module import Module
    from .tensors import Tensor


class _Table(str):
    """Text that a prompt or a notebook shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _count(parameters: Iterable[Tensor]) -> str:
    return f"{sum(parameter.size for parameter in parameters):,}"


def summarize(model: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    names = {id(module): name for name, module in model.named_modules()}
    rows = [["Layer", "Type", "Output shape", "Parameters"]]

    def observe(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        rows.append(
            row := [
                names.get(id(module)) or "(model)",
                type(module).__name__,
                "",
                _count(module._as_native().parameters()),
            ]
        )
        leaves: list[Any] = []
        nests.flatten(result := module.forward(*args, **kwargs), leaves)
        row[2] = ", ".join(str(leaf.shape) for leaf in leaves if hasattr(leaf, "shape"))
        return result

    def body() -> None:
        with Mode(observer=observe, grad=False):
            model._stands_for()(*args, **kwargs)

    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()  # in which a batch of one is enough for BatchNorm
        Capture().run(body)  # traced and thrown away, so no tensor is computed or written
    finally:
        for module, mode in modes:
            module.training = mode
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([*map(str.ljust, row[:3], widths), row[3].rjust(widths[3])]) for row in rows]
    trainable = _count(p for p in model.parameters() if p.requires_grad)
    rule = "-" * len(lines[0])
    return _Table(
        "\n".join(
            [
                lines[0],
                rule,
                *lines[1:],
                rule,
                f"{_count(model.parameters())} parameters, {trainable} trainable",
            ]
        )
    )
