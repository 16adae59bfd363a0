"""The polyphase U-Net, whose AdaIN sites take their codes from outside."""

from collections.abc import Iterator, Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from engine.networks.architecture import Architecture
from engine.networks.codes import Code


class Layer(nn.Conv2d):
    """A convolution, then instance normalisation or AdaIN (eq. 3), then the activation.

    With a ``window``, it is polyphase pooling and the convolution after it in one step: convolving the
    stack of the four phases is the same sum as a convolution of stride 2, and this needs no copy.
    """

    def __init__(self, inputs: int, outputs: int, window: int | None, *, site: bool, instance: bool) -> None:
        size, stride = (3, 1) if window is None else (window, 2)
        super().__init__(inputs, outputs, size, stride, padding=(size - 1) // 2, bias=False)
        self.site, self.instance = site, instance
        nn.init.kaiming_normal_(self.weight, nonlinearity="linear")

    def run(self, features: Tensor, codes: Iterator[Code]) -> Tensor:
        if not self.site:
            return functional.instance_norm(self(features)).relu()
        scale, shift = next(codes)
        if not self.instance and len(scale) == 1:  # one code for the batch folds into the weights
            weight = self.weight * scale[0, :, None, None, None]
            return functional.leaky_relu_(self._conv_forward(features, weight, shift[0]))
        features = self(features)
        if self.instance:
            features = functional.instance_norm(features)
        scale, shift = (part.to(features.dtype)[..., None, None] for part in (scale, shift))
        return functional.leaky_relu_(torch.addcmul(shift, features, scale))


class Block(nn.ModuleList):
    """The layers of one scale."""

    def __init__(
        self, inputs: int, widths: Sequence[int], window: int | None, *, all_sites: bool, instance: bool
    ) -> None:
        super().__init__()
        for index, outputs in enumerate(widths):
            site = all_sites or index == len(widths) - 1
            self.append(Layer(inputs, outputs, None if index else window, site=site, instance=instance))
            inputs = outputs

    def forward(self, features: Tensor, codes: Iterator[Code]) -> Tensor:
        for layer in self:
            features = cast(Layer, layer).run(features, codes)
        return features


class PolyphaseUNet(nn.Module):
    """(N, inputs, H, W) to (N, 1, H, W), for sides that are multiples of the architecture's stride."""

    def __init__(self, architecture: Architecture, inputs: int) -> None:
        super().__init__()
        self.architecture = architecture
        instance = architecture.statistics == "instance"
        self.encoder, self.unpool, self.decoder = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for scale, widths in enumerate(architecture.encoder):
            window = architecture.pooling_window if scale else architecture.stem_window
            all_sites = not instance or scale == len(architecture.decoder)
            self.encoder.append(Block(inputs, widths, window, all_sites=all_sites, instance=instance))
            inputs = widths[-1]
        encoder_sites = len(self._sites())
        for widths, (*_, skipped) in zip(architecture.decoder, architecture.encoder[-2::-1], strict=False):
            self.unpool.append(nn.ConvTranspose2d(inputs, skipped, 2, stride=2))
            joined = skipped * (2 if architecture.skip == "concatenate" else 1)
            self.decoder.append(Block(joined, widths, None, all_sites=not instance, instance=instance))
            inputs = widths[-1]
        # The last bottleneck layer already belongs to the target.
        self.source_sites = self._sites()[: encoder_sites - 1]
        self.target_sites = self._sites()[encoder_sites - 1 :]
        self.phases = 1 if architecture.stem_window is None else 2
        self.head = nn.Linear(inputs, self.phases**2)
        nn.init.zeros_(self.head.weight)  # an untrained generator adds nothing
        nn.init.zeros_(self.head.bias)

    def _sites(self) -> list[int]:
        return [layer.out_channels for layer in self.modules() if isinstance(layer, Layer) and layer.site]

    def forward(self, features: Tensor, codes: Sequence[Code]) -> Tensor:
        remaining = iter(codes)
        skips: list[Tensor] = []
        for block in self.encoder:
            if skips and self.architecture.pooling_window is None:
                features = functional.max_pool2d(features, 2)
            features = block(features, remaining)
            skips.append(features)
        skips.pop()
        for unpool, block in zip(self.unpool, self.decoder, strict=True):
            features = unpool(features)
            if self.architecture.skip == "add":
                features += skips.pop()
            else:
                features = torch.cat([features, skips.pop()], dim=1)
            features = block(features, remaining)
        return self._recompose(features)

    def _recompose(self, features: Tensor) -> Tensor:
        """A 1x1 convolution to the phases of the output, and polyphase recomposition.

        With so few output channels, a matrix product takes a third of a convolution's time.
        """
        count, _, height, width = features.shape
        weight = self.head.weight.expand(count, -1, -1)
        phases = torch.baddbmm(self.head.bias[:, None], weight, features.flatten(2))
        return functional.pixel_shuffle(phases.view(count, -1, height, width), self.phases)
