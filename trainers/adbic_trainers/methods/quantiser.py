"""Product quantisation by faiss: a byte for every few channels of a feature map."""

import math
from typing import Any

import faiss
import numpy as np

from adbic_runtime.files import Array

CHANNELS_A_BYTE = 8
BITS = 8


class Quantiser:
    """`codebook` is parts x 256 x the channels of a part."""

    def __init__(self, codebook: Array) -> None:
        parts, _, width = codebook.shape
        self.codebook = codebook
        self.inner: Any = faiss.ProductQuantizer(parts * width, parts, BITS)
        faiss.copy_array_to_vector(codebook.ravel(), self.inner.centroids)

    @classmethod
    def trained(cls, maps: Array) -> "Quantiser":
        channels = maps.shape[-1]
        parts = channels // math.gcd(channels, CHANNELS_A_BYTE)
        inner = faiss.ProductQuantizer(channels, parts, BITS)
        inner.cp.min_points_per_centroid = 1  # Few images are no fault, so it need not warn.
        vectors = maps.reshape(-1, channels)
        inner.train(np.resize(vectors, (max(len(vectors), 2**BITS), channels)))
        return cls(faiss.vector_to_array(inner.centroids).reshape(parts, 2**BITS, -1))

    def encode(self, maps: Array) -> Array:
        codes: Array = self.inner.compute_codes(maps.reshape(-1, maps.shape[-1]))
        return codes.reshape(*maps.shape[:-1], -1)

    def decode(self, codes: Array) -> Array:
        maps: Array = self.inner.decode(codes.reshape(-1, codes.shape[-1]))
        return maps.reshape(*codes.shape[:-1], -1)
