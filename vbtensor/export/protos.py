"""A graph as ONNX's own message."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .drawing import BODY, Node
from .varying import Graph

OPSET, IR_VERSION = 20, 9
MOST_INSIDE = 2**31 - 2**26  # bytes of weights. The whole message may have 2 GiB
_LEAST_OUTSIDE, _ALIGNMENT = 2**10, 2**16  # at such a place a runtime can map the file


def _shared(graph: Graph) -> tuple[list[Node], dict[str, Any]]:
    """The nodes and the constants, each of them once."""
    d, nodes, constants = graph.d, [], dict[str, Any]()
    same: dict[str, str] = {}
    seen: dict[Any, Any] = {}
    depth = 0
    for node in d.needed():
        for name in node.inputs:
            if name in d.constants and name not in same:
                x = d.stored(name)
                same[name] = (
                    name if name in d.weights else seen.setdefault((x.dtype, x.shape, x.tobytes()), name)
                )
                constants.setdefault(same[name], x)
        node = node._replace(inputs=tuple(same.get(name, name) for name in node.inputs))
        depth += (node.op == BODY) - (node.op == "Scan")
        if not depth and node.op not in ("Identity", "Scan"):
            first = seen.setdefault((node.op, node.inputs, repr(node.attributes), len(node.outputs)), node)
            if first is not node:
                same |= zip(node.outputs, first.outputs, strict=True)
                continue
        nodes.append(node)
    return nodes, constants


def model_of(
    graph: Graph, inputs: Sequence[str], outputs: Sequence[str], axes: Sequence[dict[int, str]], path: Path
) -> tuple[Any, Path | None]:
    """The message, and the file beside `path` that the weights went to, if they are too large for it."""
    d, (nodes, constants) = graph.d, _shared(graph)
    names = dict(zip([*d.inputs, *d.outputs], [*inputs, *outputs], strict=True))
    labels = {
        graph.shape_of(x)[axis]: label
        for x, each in zip(d.inputs, axes, strict=True)
        for axis, label in each.items()
    }
    taken = [name for node in nodes for name in node.inputs]
    for last in [node for node in nodes if node.op == "Identity" and node.outputs[0] in d.outputs]:
        if (name := last.inputs[0]) not in names and name not in constants and taken.count(name) == 1:
            names[name] = names[last.outputs[0]]
            nodes.remove(last)

    def called(name: str) -> str:
        return names.get(name, name.replace("%", "value_", name not in d.weights))

    def typed(name: str) -> Any:
        shape = [each[0] if len(set(each)) == 1 else labels.get(each) for each in graph.shape_of(name)]
        return helper.make_tensor_value_info(
            called(name), helper.np_dtype_to_tensor_dtype(d.types[name][1]), shape
        )

    scopes: list[tuple[Sequence[str], list[Any]]] = [(d.inputs, [])]
    for number, (op, given, made, attributes, source) in enumerate(nodes):
        if op == BODY:
            scopes.append((made, []))
            continue
        if op == "Scan":
            (inner, body), attributes = scopes.pop(), dict(attributes)
            results = map(typed, attributes.pop("results"))
            attributes["body"] = helper.make_graph(
                body, f"body_{number}", list(map(typed, inner)), list(results)
            )
        kernel, _, module = source.partition(" (")[0].partition(
            " in "
        )  # a file should not name the user's files
        name = f"{module}/{kernel}_{number}".lstrip("/")
        scopes[-1][1].append(
            helper.make_node(op, list(map(called, given)), list(map(called, made)), name, **attributes)
        )
    whole = helper.make_graph(scopes[0][1], "main", list(map(typed, d.inputs)), list(map(typed, d.outputs)))
    model = helper.make_model(
        whole, producer_name="vbtensor", ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)]
    )
    is_large = sum(x.nbytes for x in constants.values()) > MOST_INSIDE
    outside = {called(name): x for name, x in constants.items() if is_large and x.nbytes >= _LEAST_OUTSIDE}
    for name, x in constants.items():
        if called(name) not in outside:
            model.graph.initializer.append(numpy_helper.from_array(x, called(name)))
    return model, _written_beside(path, outside, model.graph.initializer) if outside else None


def _written_beside(path: Path, arrays: dict[str, Any], tensors: Any) -> Path:
    """Its name has its checksum, so that an older model beside it never meets these weights."""
    places, checksum = {}, 0
    with (draft := path.with_name("weights")).open("wb") as file:
        for name, x in arrays.items():
            places[name] = file.seek(-(-file.tell() // _ALIGNMENT) * _ALIGNMENT)
            file.write(content := np.ascontiguousarray(x).view(np.uint8).data)
            checksum = zlib.crc32(content, checksum)
    data = draft.rename(path.with_name(f"{path.name}.{checksum:08x}.data"))
    for name, x in arrays.items():
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        tensor = tensors.add(name=name, dims=x.shape, data_type=kind, data_location=onnx.TensorProto.EXTERNAL)
        for key, value in {"location": data.name, "offset": places[name], "length": x.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
    return data
