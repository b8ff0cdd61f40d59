"""onnxruntime sessions, set up the same way wherever adbic runs a graph."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from adbic_runtime.errors import AdbicError
from adbic_runtime.serving.model_info import LEAST_MARGIN

Provider = str | tuple[str, dict[str, Any]]
CPU = "CPUExecutionProvider"


def open_session(
    model: str | bytes,
    threads: int,
    providers: Sequence[Provider] = (CPU,),
    full_pass: bool = False,
) -> Any:
    """With `full_pass`, a model of two networks defers every image to the second."""
    import onnxruntime

    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
        onnxruntime.disable_telemetry_events()  # In case it was loaded before adbic.
    # onnxruntime would quietly run on the CPU, both if it lacks a provider and if that fails.
    names = [each if isinstance(each, str) else each[0] for each in providers]
    available = onnxruntime.get_available_providers()
    for name in (each for each in names if each not in available):
        raise AdbicError(f"no provider {name} here; there are {', '.join(available)}")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Errors arrive as exceptions.
    if full_pass:
        options.add_initializer(LEAST_MARGIN, _endless())
    session = onnxruntime.InferenceSession(model, options, list(providers), enable_fallback=False)
    for name in (each for each in names if each not in session.get_providers()):
        raise AdbicError(f"provider {name} failed to load; check its libraries and driver")
    session._model_bytes = None  # It keeps them only to fall back on another provider.
    return session


@cache  # Sessions borrow its memory.
def _endless() -> Any:
    import onnxruntime

    return onnxruntime.OrtValue.ortvalue_from_numpy(np.array([np.inf], np.float32))
