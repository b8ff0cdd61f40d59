"""A body of two networks that share only the image: joining them, and taking them apart."""

from collections.abc import Iterable, Sequence

import onnx
from onnx import TensorProto, helper

from adbic_runtime.serving.model_info import FEATURES, INPUT, PROBABILITIES, SCORES

# The tensors that a body declares in its value_info, if it has them.
PARTS = "features.first", "features.second"
ANCHORS = "features.anchors"


def declare(name: str, width: int | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])


def answers(classes: int) -> list[onnx.ValueInfoProto]:
    """The outputs that every adbic model has."""
    return [declare(name, classes) for name in (SCORES, PROBABILITIES)]


def declared(graph: onnx.GraphProto, *names: str) -> list[onnx.ValueInfoProto]:
    return [each for each in graph.value_info if each.name in names]


def names_read(nodes: Iterable[onnx.NodeProto]) -> set[str]:
    """By the nodes, or inside their branches and loops."""
    names: set[str] = set()
    for node in nodes:
        names.update(node.input, *(names_read(each.g.node) for each in node.attribute))
    return names - {""}


def makers(graph: onnx.GraphProto, tensor: str) -> list[onnx.NodeProto]:
    """The nodes that `tensor` depends on, in order."""
    needed, found = {tensor}, []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(names_read([node]))
            found.append(node)
    return found[::-1]


def weights_of(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> list[TensorProto]:
    read = names_read(nodes)
    return [each for each in graph.initializer if each.name in read]


def rename(nodes: Iterable[onnx.NodeProto], old: str, new: str) -> None:
    for node in nodes:
        for names in (node.input, node.output):
            if old in names:
                names[:] = [new if name == old else name for name in names]


def parts_of(body: onnx.ModelProto) -> list[onnx.ModelProto]:
    """A model for each network in `body`. Most bodies are one."""
    graph = body.graph
    return [
        _like(body, nodes := makers(graph, output.name), weights_of(graph, nodes), output)
        for output in declared(graph, *PARTS)
    ] or [body]


def joined(parts: Sequence[onnx.ModelProto]) -> onnx.ModelProto:
    """The reverse of `parts_of`. No two parts may share a name, but that of the image."""
    if len(parts) == 1:
        return parts[0]
    graphs = [part.graph for part in parts]
    nodes = [*(node for graph in graphs for node in graph.node), joining(PARTS)]
    weights = [each for graph in graphs for each in graph.initializer]
    body = _like(parts[0], nodes, weights, declare(FEATURES, None))
    body.graph.value_info.extend(graph.output[0] for graph in graphs)
    return body


def joining(tensors: Sequence[str]) -> onnx.NodeProto:
    return helper.make_node("Concat", tensors, [FEATURES], axis=1)


def as_part(body: onnx.ModelProto, name: str, width: int) -> onnx.ModelProto:
    """Give `body`, in place, names of its own, and `name` for its output."""
    graph, prefix = body.graph, f"{name}/"
    onnx.compose.add_prefix_graph(graph, prefix, inplace=True)
    rename(graph.node, prefix + INPUT, INPUT)
    rename(graph.node, graph.output[0].name, name)
    graph.input[0].name = INPUT
    graph.output[0].CopyFrom(declare(name, width))
    return body


def _like(
    model: onnx.ModelProto,
    nodes: Sequence[onnx.NodeProto],
    weights: Sequence[TensorProto],
    output: onnx.ValueInfoProto,
) -> onnx.ModelProto:
    result = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    graph = result.graph
    graph.name = "adbic"
    graph.node.extend(nodes)
    graph.initializer.extend(weights)
    graph.input.extend(model.graph.input)
    graph.output.append(output)
    return result
