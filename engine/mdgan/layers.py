"""The blocks of MDGAN's networks."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

SLOPE = 0.2
EPSILON = 1e-8
_HALF = math.sqrt(0.5)  # keeps the variance of a sum of two branches


def activate(x: Tensor) -> Tensor:
    return functional.leaky_relu(x, SLOPE)


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=size > 1)
    nn.init.kaiming_normal_(layer.weight, SLOPE if size > 1 else 1)  # no activation follows a 1x1
    return layer


def dense(*widths: int) -> nn.Sequential:
    """Fully connected layers, with an activation between each two."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layer = nn.Linear(inputs, outputs)
        nn.init.kaiming_normal_(layer.weight, SLOPE)
        layers += [layer, nn.LeakyReLU(SLOPE)]
    return nn.Sequential(*layers[:-1])


class ModulatedConvolution(nn.Module):
    """Convolution with w'_ijk = s_i w_ijk / sqrt(sum_ik (s_i w_ijk)^2 + eps), where s comes from the style.

    Scaling the input by s and the output by the root gives the same result with one shared weight, so a
    batch is one ordinary convolution. The output layer is not demodulated: it has to set the contrast.
    """

    def __init__(self, inputs: int, outputs: int, size: int, style: int, *, demodulate: bool = True) -> None:
        super().__init__()
        self.demodulate = demodulate
        self.weight = nn.Parameter(torch.randn(outputs, inputs, size, size) / math.sqrt(inputs * size**2))
        self.affine = nn.Parameter(torch.randn(inputs, style) / 4)
        self.offset = nn.Parameter(torch.ones(inputs))

    def scales(self, style: Tensor) -> Tensor:
        """s, (batch, inputs). Dividing by the root of the width keeps a step's effect on it small."""
        return functional.linear(style / math.sqrt(style.shape[1]), self.affine, self.offset)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        scales = self.scales(style)
        x = functional.conv2d(x * scales[:, :, None, None], self.weight, padding=self.weight.shape[-1] // 2)
        if not self.demodulate:
            return x
        energy = functional.linear(scales.square(), self.weight.square().sum((2, 3)))  # (batch, outputs)
        return x * (energy + EPSILON).rsqrt()[:, :, None, None]


class StyledLayer(nn.Module):
    """A modulated 3x3 convolution, a noise map of learnt strength, a bias and the activation."""

    def __init__(self, inputs: int, outputs: int, style: int, noise: float) -> None:
        super().__init__()
        self.convolution = ModulatedConvolution(inputs, outputs, 3, style)
        self.strength = nn.Parameter(torch.randn(outputs, 1, 1) * noise)
        self.bias = nn.Parameter(torch.zeros(outputs, 1, 1))

    def forward(self, x: Tensor, style: Tensor, noise: Tensor) -> Tensor:
        return activate(torch.addcmul(self.convolution(x, style), noise, self.strength) + self.bias)


class UpBlock(nn.Module):
    """Two residual styled layers, with the resolution doubled between them."""

    def __init__(self, inputs: int, outputs: int, style: int, skipped: int | None) -> None:
        super().__init__()
        # Noise starts strong where it can become structure, and weak where it could only become grain.
        self.coarse = StyledLayer(inputs, outputs, style, noise=0.6)
        self.fine = StyledLayer(outputs, outputs, style, noise=0.1)
        self.shortcut = ModulatedConvolution(inputs, outputs, 1, style)
        self.skip = None if skipped is None else convolution(skipped, outputs, 1)

    def forward(
        self, x: Tensor, style: Tensor, noise: tuple[Tensor, Tensor], skipped: Tensor | None
    ) -> Tensor:
        x = (self.coarse(x, style, noise[0]) + self.shortcut(x, style)) * _HALF
        x = functional.interpolate(x, scale_factor=2, mode="bilinear")
        if self.skip is not None:
            x = torch.add(self.skip(skipped), x, alpha=0.5)  # or the blur of coarse scales drowns the edges
        return torch.add(x, self.fine(x, style, noise[1]))


class DownBlock(nn.Module):
    """Two convolutions that halve the resolution, and a shortcut. Gives the output of each of the two."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = convolution(inputs, outputs, 3, 2), convolution(outputs, outputs, 3)
        self.shortcut = convolution(inputs, outputs, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        first = activate(self.first(x))
        return first, (activate(self.second(first)) + self.shortcut(functional.avg_pool2d(x, 2))) * _HALF
