import os

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from adbic_export.graph.outline import WeightFile, filled, outline_of
from adbic_runtime import AdbicError


def model_of(sizes):
    """Weights at the top, in a node's attribute, and in a subgraph."""
    rng = np.random.default_rng(0)
    top, constant, inner = (numpy_helper.from_array(rng.random(n, "f4"), f"w{n}") for n in sizes)
    branch = helper.make_graph([], "branch", [], [], [inner])
    nodes = [
        helper.make_node("Constant", [], ["c"], value=constant),
        helper.make_node("If", ["x"], ["y"], then_branch=branch),
    ]
    return helper.make_model(helper.make_graph(nodes, "g", [], [], [top]))


def opened(path):
    with path.open("rb") as stream:
        return outline_of(stream), WeightFile(stream)


@given(st.tuples(*[st.sampled_from([0, 7, 4096, 4097, 600_000])] * 3))
def test_an_edited_outline_fills_to_the_same_edit_of_the_model(tmp_path_factory, sizes):
    model, path = model_of(sizes), tmp_path_factory.mktemp("outline") / "m.onnx"
    onnx.save(model, path)
    outline, source = opened(path)
    assert outline.ByteSize() < 50_000
    for each in (model, outline):
        each.graph.initializer.extend(each.graph.node[1].attribute[0].g.initializer)
        del each.graph.node[0]
    assert b"".join(filled(outline, source)) == model.SerializeToString()


@pytest.mark.skipif(os.name == "nt", reason="there the whole file is read at once")
def test_a_file_may_be_replaced_but_not_written_over(tmp_path):
    model, path = model_of([9000] * 3), tmp_path / "m.onnx"
    onnx.save(model, path)
    first = opened(path)
    onnx.save(model_of([9001] * 3), tmp_path / "next.onnx")
    (tmp_path / "next.onnx").replace(path)
    assert b"".join(filled(*first)) == model.SerializeToString()
    second = opened(path)
    os.utime(path, (0, 0))
    assert b"".join(filled(*second)) == path.read_bytes()
    onnx.save(model, path)
    with pytest.raises(AdbicError, match="written over"):
        list(filled(*second))
