"""D_T: it judges an image beside its label map, and lends its features to the perceptual loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from engine.mdgan.header import Architecture
from engine.mdgan.layers import DownBlock

FIRST_PERCEPTUAL_LAYER = 3


def detail(images: Tensor) -> Tensor:
    """What a blur removes, magnified. Without it a discriminator is slow to miss texture."""
    return 6 * (images - functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False))


class Discriminator(nn.Module):
    """For digits it sees no label, and gives a score for each class instead."""

    def __init__(self, architecture: Architecture, labels: int, window: tuple[int, int]) -> None:
        super().__init__()
        widths, self.conditional = architecture.discriminator, architecture.source == "map"
        self.blocks = nn.ModuleList(map(DownBlock, (2 + labels * self.conditional, *widths), widths))
        whole = (window[0] >> len(widths), window[1] >> len(widths))  # a kernel this large is a dense layer
        self.dense = nn.Conv2d(
            widths[-1], 1 if self.conditional else labels, 1 if architecture.local_scores else whole
        )

    def forward(self, images: Tensor, maps: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Logits (batch, outputs, rows, columns), and phi_i for i >= 3."""
        x = torch.cat([images, detail(images), *[maps] * self.conditional], 1)
        layers = [x.contiguous(memory_format=torch.channels_last)]
        for block in self.blocks:
            layers += block(layers[-1])
        return self.dense(layers[-1]), layers[FIRST_PERCEPTUAL_LAYER:]
