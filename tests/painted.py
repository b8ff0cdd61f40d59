"""A real ONNX model that needs no training: it names the colour nearest an image's mean."""

import numpy as np
import onnx
from onnx import numpy_helper

from adbic_runtime.imaging.preprocessing import Preprocessing
from adbic_runtime.serving.checksum import checksummed
from adbic_runtime.serving.model_info import ModelInfo
from support import COLOURS

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
painted (uint8[N, 4, 4, 3] image) => (float[N, {0}] scores, float[N, {0}] probabilities) {{
    pixels = Cast<to = 1>(image)
    mean = ReduceMean<axes = [1, 2], keepdims = 0>(pixels)
    scores = Gemm<transB = 1>(mean, weight, bias)
    probabilities = Softmax(scores)
}}
"""


def painted_model(colours, names=None, group_sizes=None):
    model = onnx.parser.parse_model(GRAPH.format(len(colours)))
    centres = np.array([COLOURS[each] for each in colours], "f4")
    arrays = {"weight": centres / 4096, "bias": -(centres**2).sum(1) / 8192}
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in arrays.items())
    info = ModelInfo(
        method=None,
        backbone="mean colour",
        correction="none",
        precision="fp32",
        group_sizes=group_sizes or [len(colours)],
        preprocessing=Preprocessing(4, 4),
        class_names=names or colours,
    )
    onnx.helper.set_model_props(model, info.to_metadata())
    return b"".join(checksummed([model.SerializeToString()]))
