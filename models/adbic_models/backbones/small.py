"""The network for CPUs: 0.8 million weights, for 32-pixel images."""

from torch import Tensor, nn
from torch.nn import functional as F

from adbic_models.backbones import winograd


class FlatBatchNorm(nn.BatchNorm2d):
    """Batch normalisation that also takes pixels x channels."""

    def _check_input_dim(self, input: Tensor) -> None:
        pass


class Unit(nn.Module):
    """Convolve, pool, normalise. Pooling first leaves a quarter as much to normalise."""

    def __init__(self, inputs: int, outputs: int, pool: bool = False, stem: bool = False) -> None:
        super().__init__()
        kernel, stride, padding = (2, 2, 0) if stem else (3, 1, 1)
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
        self.norm = FlatBatchNorm(outputs)
        self.pool, self.stem = pool, stem

    def forward(self, maps: Tensor) -> Tensor:
        """N x C x H x W. Winograd's order is only in the strides, so it costs no copy."""
        if not winograd.suits(maps):
            maps = self.conv(maps)
            return self.norm.forward(F.max_pool2d(maps, 2) if self.pool else maps)
        if self.stem:
            maps = F.linear(
                winograd.swapped(F.pixel_unshuffle(maps, 2)).contiguous(),
                self.conv.weight.flatten(1),
            )
        else:
            maps = winograd.convolve(winograd.swapped(maps).contiguous(), self.conv.weight)
        maps = winograd.max_pool(maps) if self.pool else maps
        return winograd.swapped(self.norm.forward(maps.flatten(0, 2)).view_as(maps))


class Stage(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.widen = Unit(inputs, outputs, pool=True)
        self.first = Unit(outputs, outputs)
        self.second = Unit(outputs, outputs)

    def forward(self, maps: Tensor) -> Tensor:
        maps = F.relu(self.widen(maps))
        return maps + F.relu(self.second(F.relu(self.first(maps))))


class SmallNet(nn.Module):
    num_features = 256

    def __init__(self) -> None:
        super().__init__()
        self.stem = Unit(3, 32, stem=True)
        self.stages = nn.Sequential(Stage(32, 64), Stage(64, 128))
        self.last = Unit(128, self.num_features)

    def forward(self, images: Tensor) -> Tensor:
        maps: Tensor = self.last(self.stages(F.relu(self.stem(images))))
        if winograd.suits(maps):
            return winograd.swapped(maps).mean((0, 1))
        if self.training:  # Pooling's gradient would not be channels-last, which costs a tenth.
            return maps.permute(0, 2, 3, 1).mean((1, 2))
        return F.adaptive_avg_pool2d(maps, 1).flatten(1)
