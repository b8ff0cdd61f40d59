"""Where and how torch computes. Whatever is set here is put back afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from adbic_runtime.errors import AdbicError
from adbic_runtime.serving.parallel import usable_cores

LARGEST_KEPT_BLOCK = 31 * 2**20


def device_named(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device).item()
    except Exception as error:  # Each missing backend raises a kind of its own.
        raise AdbicError(f"no device {name} here; try cpu, cuda, cuda:1 or mps") from error
    return device


def uses_bf16(precision: str, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


@contextmanager
def computing(threads: int | None, device_name: str | None) -> Iterator[torch.device]:
    """Run repeatably on `threads`: by default torch's own choice, within any container's quota."""
    device, cudnn = device_named(device_name), torch.backends.cudnn
    before = torch.get_num_threads(), cudnn.deterministic, cudnn.allow_tf32
    torch.set_num_threads(threads or min(before[0], usable_cores()))
    cudnn.deterministic, cudnn.allow_tf32 = True, False
    # Once glibc has freed a block of this size, it reuses smaller ones and does not map each anew.
    np.empty(LARGEST_KEPT_BLOCK, np.uint8)
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield device
    finally:
        torch.set_num_threads(before[0])
        cudnn.deterministic, cudnn.allow_tf32 = before[1:]
