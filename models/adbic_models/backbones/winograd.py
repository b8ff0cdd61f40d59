"""3x3 convolutions by Winograd's F(4x4, 3x3), which needs a quarter of the multiplications.

With AVX2 in fp32 this trains the small network about twice as fast as torch's direct
convolution. Maps are laid out height x width x batch x channels, so that each step of the
transform is one matrix product with no copy. See Lavin and Gray, "Fast Algorithms for
Convolutional Neural Networks" (2016): Y = A'[(G g G') * (B'd B)]A.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

TILE = 4
SPAN = TILE + 2


def _transforms() -> tuple[Tensor, Tensor, Tensor]:
    """A', G and B' of Toom-Cook interpolation at five small points and infinity."""
    points = torch.tensor([0, 1, -1, 2, -0.5], dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:
        at_infinity = torch.eye(terms, dtype=torch.float64)[-1:]
        return torch.cat([torch.vander(points, terms, increasing=True), at_infinity])

    # Rounding makes the inverse's zeros exact; its entries are multiples of 1/30.
    inverse = (torch.linalg.inv(evaluation(SPAN)).T * 30).round() / 30
    return evaluation(TILE).T.float().contiguous(), evaluation(3).float(), inverse.float()


_OUTPUT, _FILTER, _INPUT = _transforms()
_FILTER_2D = torch.kron(_FILTER, _FILTER)


@cache
def _axis(length: int) -> tuple[list[tuple[slice, Tensor]], Tensor, Tensor]:
    """Transforms along an axis, zero padding included: by tile, then all in, and all out."""
    tiles = length // TILE
    inward, outward = torch.zeros(SPAN, tiles, length + 2), torch.zeros(length, SPAN, tiles)
    for tile in range(tiles):
        start = tile * TILE
        inward[:, tile, start : start + SPAN] = _INPUT
        outward[start : start + TILE, :, tile] = _OUTPUT
    inward = inward[..., 1:-1]
    reads = [slice(max(start - 1, 0), start + SPAN - 1) for start in range(0, length, TILE)]
    by_tile = [(rows, inward[:, tile, rows].contiguous()) for tile, rows in enumerate(reads)]
    return by_tile, inward.flatten(0, 1).contiguous(), outward.flatten(1)


class _Convolution(torch.autograd.Function):
    """Works a strip of four rows at a time, which stays in cache."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, filters: Tensor) -> Tensor:
        height, width, batch, channels = maps.shape
        _, inward, outward = _axis(width)
        result = maps.new_empty(height, width, batch, filters.shape[2])
        strips = []
        for out, (rows, transform) in zip(result.split(TILE), _axis(height)[0], strict=True):
            strip = inward @ (transform @ maps[rows].flatten(1)).view(SPAN, width, -1)
            strips.append(strip.view(SPAN**2, -1, channels))
            product = (strips[-1] @ filters).view(SPAN, outward.shape[1], -1)
            torch.mm(_OUTPUT, (outward @ product).view(SPAN, -1), out=out.view(TILE, -1))
        ctx.save_for_backward(filters, *strips)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        filters, *strips = ctx.saved_tensors
        (gradient,) = gradients
        height, width, batch, channels = gradient.shape
        _, inward, outward = _axis(width)
        to_maps = gradient.new_zeros(height, width, batch, filters.shape[1])
        to_filters = torch.zeros_like(filters)
        parts = zip(gradient.split(TILE), strips, _axis(height)[0], strict=True)
        for part, strip, (rows, transform) in parts:
            product = outward.T @ (_OUTPUT.T @ part.flatten(1)).view(SPAN, width, -1)
            product = product.view(SPAN**2, -1, channels)
            to_filters.baddbmm_(strip.mT, product)
            to_strip = inward.T @ (product @ filters.mT).view(SPAN, len(inward), -1)
            to_maps[rows].flatten(1).addmm_(transform.T, to_strip.view(SPAN, -1))
        return to_maps, to_filters


def suits(maps: Tensor) -> bool:
    """Other devices and processors with bf16 have faster kernels, and ONNX wants Conv nodes."""
    slow = maps.is_cpu and not torch.cpu._is_avx512_bf16_supported()
    return slow and not (torch.is_autocast_enabled("cpu") or torch.onnx.is_in_onnx_export())


def swapped(maps: Tensor) -> Tensor:
    """A view of N x C x H x W as H x W x N x C, or the reverse."""
    return maps.permute(2, 3, 0, 1)


def convolve(maps: Tensor, weight: Tensor) -> Tensor:
    """conv2d with padding 1, on H x W x N x C maps whose sides are multiples of four."""
    filters = _FILTER_2D @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    result: Tensor = _Convolution.apply(maps, filters.view(SPAN**2, -1, len(weight)))
    return result


def max_pool(maps: Tensor) -> Tensor:
    """2x2 pooling. To torch, this layout is one channels-last image with N * C channels."""
    pooled = F.max_pool2d(maps.flatten(2)[None].permute(0, 3, 1, 2), 2)
    return pooled.permute(0, 2, 3, 1).view(*pooled.shape[2:], *maps.shape[2:])
