"""Changing the scores of any graph by an affine map, at no cost where its last layer is linear."""

from itertools import count

import numpy as np
import onnx
from onnx import helper, numpy_helper

from adbic_export.graph.parts import names_read
from adbic_models.corrections.affine import Affine
from adbic_runtime.files import Array


def producer(graph: onnx.GraphProto, name: str, skip: tuple[str, ...] = ()) -> onnx.NodeProto:
    """The node that computes `name`, looking back past Identity nodes and those in `skip`."""
    node = next(node for node in graph.node if name in node.output)
    return producer(graph, node.input[0], skip) if node.op_type in ("Identity", *skip) else node


def add_constant(graph: onnx.GraphProto, name: str, values: Array) -> str:
    """Store `values` as float32, and return a name for them that nothing else has."""
    name = _unused(graph, name)
    graph.initializer.append(numpy_helper.from_array(np.asarray(values, "f4"), name))
    return name


def fold(graph: onnx.GraphProto, scores: str, change: Affine) -> None:
    """Make the tensor named `scores` hold `change` of what it holds now.

    A last Gemm, or MatMul and Add, gets new numbers. Anything else gets nodes appended.
    """
    if not _fold_into_layer(graph, scores, change):
        _append(graph, scores, change)


def _fold_into_layer(graph: onnx.GraphProto, scores: str, change: Affine) -> bool:
    stored = {each.name: each for each in graph.initializer}
    last = producer(graph, scores, skip=("Flatten",))
    product, bias_slot = last, 2
    if last.op_type == "Add":
        bias_slot = int(last.input[1] in stored)
        product = producer(graph, last.input[1 - bias_slot])
    options = {each.name: helper.get_attribute_value(each) for each in product.attribute}
    names = [*product.input[1:2], *last.input[bias_slot : bias_slot + 1]]
    linear = product.op_type == ("Gemm" if product is last else "MatMul")
    if not linear or options.get("beta", 1) != 1 or sum(name in stored for name in names) != 2:
        return False
    weight, bias = (numpy_helper.to_array(stored[name]) for name in names)
    by_row = options.get("transB")
    weight = change.linear(weight.T).T if by_row else change.linear(weight)
    product.input[1] = add_constant(graph, "head.weight", weight)
    last.input[bias_slot] = add_constant(
        graph, "head.bias", change(bias + np.zeros_like(change.beta))
    )
    for name in set(names) - names_read(graph.node) - {each.name for each in graph.input}:
        graph.initializer.remove(stored[name])
    return True


def _append(graph: onnx.GraphProto, scores: str, change: Affine) -> None:
    place, last = next((at, node) for at, node in enumerate(graph.node) if scores in node.output)
    uncorrected = last.output[list(last.output).index(scores)] = _unused(graph, "uncorrected")

    def step(operator: str, *inputs: str | Array) -> str:
        nonlocal place
        names = [
            each if isinstance(each, str) else add_constant(graph, "correction.weight", each)
            for each in inputs
        ]
        place, output = place + 1, _unused(graph, "correction.step")
        graph.node.insert(place, helper.make_node(operator, names, [output]))
        return output

    raw = step("Flatten", uncorrected)
    mapped = step("Mul", raw, change.alpha)
    if change.mixing:
        gather, spread = change.mixing
        mapped = step("Add", mapped, step("MatMul", step("MatMul", raw, gather), spread))
    step("Add", mapped, change.beta)
    graph.node[place].output[0] = scores


def _unused(graph: onnx.GraphProto, name: str) -> str:
    taken = {each.name for each in graph.initializer}
    taken.update(each for node in graph.node for each in node.output)
    names = (f"{name}.{number}" if number else name for number in count())
    return next(each for each in names if each not in taken)
