"""The CIFAR ResNet-32 of He et al. (2016), which most research toolkits train."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class ZeroPaddedShortcut(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        halved = maps[:, :, ::2, ::2]
        return torch.cat([halved, halved * 0], 1)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, learned_shortcut: bool) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        self.act2: nn.Module = nn.ReLU()
        self.downsample: nn.Module = nn.Identity() if stride == 1 else ZeroPaddedShortcut()
        if stride > 1 and learned_shortcut:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, maps: Tensor) -> Tensor:
        change = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(maps)))))
        result: Tensor = self.act2(self.downsample(maps) + change)
        return result


class ResNet32(nn.Module):
    num_features = 64

    def __init__(self, learned_shortcut: bool, signed: bool) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(*(Block(n, width, learned_shortcut) for n in [first, *[width] * 4]))
            for first, width in [(16, 16), (16, 32), (32, 64)]
        )
        if signed:
            self.layer3[-1].act2 = nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        maps = self.layer3(self.layer2(self.layer1(F.relu(self.bn1(self.conv1(images))))))
        return F.adaptive_avg_pool2d(maps, 1).flatten(1)
