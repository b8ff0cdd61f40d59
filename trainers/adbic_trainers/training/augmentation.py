"""Random changes to whole batches of uint8 images."""

import numpy as np

from adbic_runtime.files import Array


def augment(pixels: Array, rng: np.random.Generator, flip: bool) -> Array:
    """Shift each image by up to an eighth of its side, over black, and mirror half of them."""
    count, size = pixels.shape[:2]
    pad = size // 8
    padded = np.pad(pixels, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size, 3), (1, 2, 3))
    top, left = rng.integers(2 * pad + 1, size=(2, count))
    shifted: Array = windows[np.arange(count), top, left, 0]
    if flip:
        mirrored = rng.random(count) < 0.5
        shifted[mirrored] = shifted[mirrored, :, ::-1]
    return shifted
