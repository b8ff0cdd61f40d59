"""The check that an exported graph computes what torch does."""

import numpy as np
import torch
from torch.nn import functional as F

from adbic_models.network import Network
from adbic_runtime.errors import AdbicError
from adbic_runtime.model_info import INPUT, SCORES
from adbic_runtime.parallel import usable_cores
from adbic_runtime.readout import Readout
from adbic_runtime.sessions import open_session

BATCH_SIZES = (1, 3)  # Neither is the size that was traced.
TOLERANCE = 1e-3  # of the largest score


def check_parity(model: bytes, network: Network, readout: Readout) -> float:
    """Return the largest difference in scores, or raise if it is too large."""
    generator = torch.Generator().manual_seed(0)
    patches = torch.rand(max(BATCH_SIZES), 3, 7, 7, generator=generator) * 255
    smooth = F.interpolate(patches, network.preprocessing.size, mode="bilinear")
    pixels = smooth.permute(0, 2, 3, 1).byte().contiguous()
    with torch.no_grad():
        expected = readout(network(pixels).numpy())

    session = open_session(model, usable_cores())
    differences = [
        np.abs(session.run([SCORES], {INPUT: pixels[:size].numpy()})[0] - expected[:size]).max()
        for size in BATCH_SIZES
    ]
    worst = float(np.max(differences))
    if not np.isfinite(worst):
        raise AdbicError("its scores are NaN or infinite; nothing was written")
    if worst > TOLERANCE * max(1.0, np.abs(expected).max()):
        raise AdbicError(f"onnxruntime and torch differ by {worst:.3g}; nothing was written")
    return worst
