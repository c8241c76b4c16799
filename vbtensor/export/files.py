"""An export from start to end. The file is tried in ONNX Runtime before it takes its place."""

import glob
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from ..runtime.files import prepare_target, replacing
from .drawing import Array
from .protos import model_of
from .sizes import Axes, Sizes
from .tracing import Subject
from .varying import Frozen, Graph


def export(
    model: Callable[..., Any],
    args: Any,
    path: Any,
    dynamic: Any,
    input_names: Sequence[str],
    output_names: Sequence[str],
) -> None:
    subject = Subject(model, args)
    target = prepare_target(path)
    with subject.evaluating():
        subject.trace(
            [x.shape for x in subject.arrays]
        )  # first, so that nothing runs if it would change state
        axes = Axes(subject, dynamic)
        expected = subject.run(subject.arrays)
        try:
            group, doubtful = axes.drawings()
            graph = Graph([d for _, d in group])
            inputs = _named("input", input_names, subject.argument_names(), graph.d.weights)
            outputs = _named("output", output_names, ["output"] * len(expected), {*graph.d.weights, *inputs})
            with replacing(target) as draft:
                message, data = model_of(graph, inputs, outputs, axes.names, draft)
                draft.write_bytes(message.SerializeToString())
                del message
                trial = _Trial(draft, inputs)
                trial.require(subject.arrays, expected, axes.example)
                others = [dict.fromkeys(axes.example, 1), *(sizes for sizes, _ in group[:3])]
                second = _runs(subject, axes, (sizes for sizes in others if sizes != axes.example))
                for each in itertools.chain(itertools.islice(second, 1), _runs(subject, axes, doubtful)):
                    trial.require(*each)
                del trial
                if data:
                    with data.open("r+b") as file:
                        os.fsync(file.fileno())
                    data = data.replace(target.with_name(data.name))
        except Frozen as cause:
            raise ValueError(
                f"export_onnx: the axes {list(axes.example)} cannot all vary, as {cause}. Or name in "
                "dynamic= only those that can, and {} for none."
            ) from None
    for old in target.parent.glob(f"{glob.escape(target.name)}.{'[0-9a-f]' * 8}.data"):
        if old != data:
            old.unlink()


def _named(kind: str, given: Sequence[str], defaults: list[str], taken: set[str]) -> list[str]:
    if isinstance(given, str) or len(given) > len(defaults) or len({*given} - taken) < len(given):
        raise ValueError(
            f"export_onnx: {kind}_names must be a list of up to {len(defaults)} new names, got {given!r}."
        )
    names = list(given)
    for name in defaults[len(names) :]:
        numbered = itertools.chain([name], (f"{name}_{i}" for i in itertools.count(1)))
        names.append(next(each for each in numbered if each not in taken and each not in names))
    return names


def _runs(subject: Subject, axes: Axes, candidates: Iterable[Sizes]) -> Iterable[tuple[Any, Any, Sizes]]:
    """The inputs and results at those sizes that the model takes. Cut short, indices may be out of range."""
    for sizes in candidates:
        try:
            results = subject.run(arrays := axes.arrays(sizes))
        except Exception:
            continue
        yield arrays, results, sizes


class _Trial:
    def __init__(self, path: Path, inputs: list[str]) -> None:
        options, self._inputs = onnxruntime.SessionOptions(), inputs
        options.log_severity_level = 4
        try:
            onnx.checker.check_model(path)
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's kinds share no narrower base
            raise NotImplementedError(
                f"export_onnx: ONNX Runtime cannot run the model. The node's name gives the module and the "
                f"op; it has the most forms for float32. {error}"
            ) from None

    def require(self, arrays: list[Array], expected: list[Array], sizes: Sizes) -> None:
        kind = Frozen if sizes else lambda cause: ValueError(f"export_onnx: {cause}.")
        where = f" at {sizes}" if sizes else ""
        try:
            results = self._session.run(None, dict(zip(self._inputs, arrays, strict=True)))
        except Exception as error:
            raise kind(f"ONNX Runtime fails{where}: {error}") from None
        for number, (found, wanted) in enumerate(zip(results, expected, strict=True)):
            found, wanted = (
                found.squeeze(),
                wanted.squeeze(),
            )  # as a model's own `squeeze()` does to a batch of 1
            share = 0 if wanted.dtype.kind != "f" else 1e-3 if wanted.itemsize >= 4 else 3e-2
            bound = share * max(float(abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)), 1e-3)
            if found.shape != wanted.shape or not np.allclose(found, wanted, 0, bound, equal_nan=True):
                raise kind(f"output {number} differs from the model's in ONNX Runtime{where}")
