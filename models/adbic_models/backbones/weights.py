"""Reading a state dict that another tool saved, without running any of its code."""

import argparse
import pickle
import re
from pathlib import Path

import torch
from torch import Tensor

from adbic_runtime.errors import AdbicError

Weights = dict[str, Tensor]


def read_weights(path: Path) -> Weights:
    """Call it inside `errors.reading`."""
    if path.suffix == ".safetensors":
        from safetensors.torch import load

        stored = load(path.read_bytes())
    else:
        try:
            with torch.serialization.safe_globals([argparse.Namespace]):
                stored = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise AdbicError(
                "needs unpickling, which could run code. Where you trained it, save it again "
                "with: torch.save(model.state_dict(), 'weights.pt')"
            ) from error
    for key in ("model_state_dict", "state_dict", "model"):
        if isinstance(stored.get(key), dict):
            stored = stored[key]  # type: ignore[assignment]
    wrappers = re.compile(r"(?<![^.])(module|_orig_mod)\.")
    found = {wrappers.sub("", k): each for k, each in stored.items() if isinstance(each, Tensor)}
    if not found:
        raise ValueError("no weights")
    return found
