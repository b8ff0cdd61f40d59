"""An exported model with no adbic: python plain_onnxruntime.py m.onnx cat.jpg"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
metadata = session.get_modelmeta().custom_metadata_map
names, rule = json.loads(metadata["class_names"]), json.loads(metadata["preprocessing"])

for path in sys.argv[2:]:
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    if image.size != (rule["size"],) * 2:
        side = min(image.size) * rule["size"] / rule["resize"]
        left, top = (image.width - side) / 2, (image.height - side) / 2
        resample = Image.Resampling[rule["interpolation"].upper()]
        image = image.resize((rule["size"],) * 2, resample, (left, top, left + side, top + side))
    (probabilities,) = session.run(["probabilities"], {"image": np.asarray(image)[None]})[0]
    print(names[probabilities.argmax()], f"{probabilities.max():.4f}", path, sep="\t")
