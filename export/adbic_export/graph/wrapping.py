"""Any ONNX classifier as an adbic model: uint8 in, corrected scores out."""

import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from adbic_export.backbone import batch_limit
from adbic_export.graph.folding import add_constant, fold, producer
from adbic_export.graph.parts import answers, names_read
from adbic_models.readout import Affine
from adbic_runtime.errors import AdbicError, reading
from adbic_runtime.files import Array
from adbic_runtime.scoring.metrics import softmax
from adbic_runtime.serving.model_info import INPUT, PROBABILITIES, SCORES, ModelInfo
from adbic_runtime.serving.sessions import open_session
from adbic_runtime.table import Table

PREFIX = "source/"


def wrap(path: Path, info: ModelInfo, table: Table | None) -> bytes:
    """The checked model. The source takes normalised floats, and its first output is the answer."""
    with reading(path, "an ONNX classifier"):
        source = onnx.load(path)
        if any(entry.key == "adbic_format_version" for entry in source.metadata_props):
            raise AdbicError("is an adbic model already")
        model = copy.deepcopy(source)
        graph = model.graph
        _add_prefix(graph)
        constants = {each.name for each in graph.initializer}
        inputs = [each for each in graph.input if each.name not in constants]
        tensor = inputs[0].type.tensor_type
        shape = [dim.dim_value for dim in tensor.shape.dim]
        if len(inputs) > 1 or tensor.elem_type != TensorProto.FLOAT or 3 not in shape[1:4:2]:
            raise AdbicError("must have one float input, N x 3 x H x W or N x H x W x 3")
        size, channels_first = info.preprocessing.size, shape[1] == 3
        if not set(shape[2:] if channels_first else shape[1:3]) <= {0, size}:
            raise AdbicError(f"its input is {shape}, not {size} pixels a side")

        mean, std = 255 * np.array([info.preprocessing.mean, info.preprocessing.std], "f4")
        axes = [0, 3, 1, 2] if channels_first else [0, 1, 2, 3]
        pixels = np.random.default_rng(0).integers(256, size=(3, size, size, 3), dtype="u1")
        floats = ((pixels - mean) / std).transpose(axes)
        expected = _answers(source, inputs[0].name.removeprefix(PREFIX), floats)
        if expected.shape[1] != len(info.class_names):
            raise AdbicError(f"has {expected.shape[1]} classes, not {len(info.class_names)}")

        scores = _before_softmax(graph, expected)
        before = [
            helper.make_node("Cast", [INPUT], ["float"], to=TensorProto.FLOAT),
            helper.make_node("Sub", ["float", add_constant(graph, "mean", mean)], ["centred"]),
            helper.make_node("Div", ["centred", add_constant(graph, "std", std)], ["normalised"]),
            helper.make_node("Transpose", ["normalised"], [inputs[0].name], perm=axes),
        ]
        after = [
            helper.make_node("Flatten", [scores], [SCORES]),
            helper.make_node("Softmax", [SCORES], [PROBABILITIES], axis=1),
        ]
        model.graph.CopyFrom(_between(graph, [*before, *graph.node, *after], info))
        if table:
            fold(model.graph, SCORES, Affine(*table.per_class(info.group_sizes)))
        model.ir_version = max(model.ir_version, 4)  # Earlier ones list weights as inputs.
        helper.set_model_props(model, replace(info, batch=batch_limit(model)).to_metadata())
        wrapped: bytes = model.SerializeToString()
        _check(wrapped, pixels, expected, table, info.group_sizes)
    return wrapped


def _add_prefix(graph: onnx.GraphProto) -> None:
    """onnx.compose would miss the outer weights that a branch or a loop reads."""
    sparse = [each.values for each in graph.sparse_initializer]
    for each in (*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse):
        each.name = PREFIX + each.name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and PREFIX + name for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _add_prefix(attribute.g)


def _answers(source: onnx.ModelProto, name: str, floats: Array) -> Array:
    session = open_session(source.SerializeToString(), threads=1)
    return np.stack([session.run(None, {name: each[None]})[0].ravel() for each in floats])


def _are_probabilities(given: Array) -> bool:
    return bool(given.min() >= 0 and np.allclose(given.sum(1), 1, atol=1e-3))


def _before_softmax(graph: onnx.GraphProto, given: Array) -> str:
    """A table applies to scores, so a final softmax is cut off."""
    last = producer(graph, graph.output[0].name)
    if last.op_type in ("Softmax", "LogSoftmax"):
        return str(last.input[0])
    if _are_probabilities(given):
        raise AdbicError("gives probabilities, but not from a final Softmax; export its scores")
    return str(last.output[0])


def _between(
    source: onnx.GraphProto, nodes: list[onnx.NodeProto], info: ModelInfo
) -> onnx.GraphProto:
    """A graph with adbic's input and outputs, and only the weights that are still used."""
    size, used = info.preprocessing.size, names_read(nodes)
    image = helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["batch", size, size, 3])
    outputs = answers(len(info.class_names))
    weights = [each for each in source.initializer if each.name in used]
    sparse = [each for each in source.sparse_initializer if each.values.name in used]
    return helper.make_graph(nodes, "adbic", [image], outputs, weights, sparse_initializer=sparse)


def _check(
    model: bytes, pixels: Array, given: Array, table: Table | None, group_sizes: list[int]
) -> None:
    """With the table undone, the new model must give the source's answers, alone and batched."""
    session = open_session(model, threads=1)
    expected = given if _are_probabilities(given) else softmax(given)
    for size in (1, len(pixels)):
        try:
            scores = session.run([SCORES], {INPUT: pixels[:size]})[0]
        except Exception as error:
            raise AdbicError("takes one image at a time; export it with a dynamic batch") from error
        if table:
            alpha, beta = table.per_class(group_sizes)
            scores = (scores - beta) / np.where(alpha == 0, np.nan, alpha)
        got = softmax(scores)
        if got.shape != expected[:size].shape or not np.allclose(got, expected[:size], atol=1e-3):
            raise AdbicError("the new model does not match it; nothing was written")
