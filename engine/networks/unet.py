"""The polyphase U-Net, whose AdaIN sites take their codes from outside."""

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from engine.networks.architecture import Architecture
from engine.networks.codes import Code

Weights = Mapping[Tensor, Tensor]  # what stands in for some of the network's parameters
FIELD_TERMS = 3


class Layer(nn.Conv2d):
    """A convolution, then instance normalisation or AdaIN (eq. 3), then the activation.

    With a ``window``, it is polyphase pooling and the convolution after it in one step: convolving the
    stack of the four phases is the same sum as a convolution of stride 2, and this needs no copy.
    """

    def __init__(
        self, inputs: int, outputs: int, window: int | None, *, site: bool, architecture: Architecture
    ) -> None:
        size, stride = (3, 1) if window is None else (window, 2)
        super().__init__(inputs, outputs, size, stride, padding=(size - 1) // 2, bias=False)
        self.site, self.instance = site, architecture.statistics == "instance"
        self.activation = nn.Hardswish(inplace=True) if architecture.smooth else nn.LeakyReLU(inplace=True)
        nn.init.kaiming_normal_(self.weight, nonlinearity="linear")

    def run(self, features: Tensor, codes: Iterator[Code], weights: Weights) -> Tensor:
        weight = weights.get(self.weight, self.weight)
        if not self.site:
            return functional.instance_norm(self._conv_forward(features, weight, None)).relu()
        scale, shift = next(codes)
        if not self.instance and len(scale) == 1:  # one code for the batch folds into the weights
            folded = self._conv_forward(features, weight * scale[0, :, None, None, None], shift[0])
            return self.activation.forward(folded)
        features = self._conv_forward(features, weight, None)
        if self.instance:
            features = functional.instance_norm(features)
        scale, shift = (part.to(features.dtype)[..., None, None] for part in (scale, shift))
        return self.activation.forward(torch.addcmul(shift, features, scale))


class Block(nn.ModuleList):
    """The layers of one scale."""

    def __init__(
        self,
        inputs: int,
        widths: Sequence[int],
        window: int | None,
        *,
        all_sites: bool,
        architecture: Architecture,
    ) -> None:
        super().__init__()
        for index, outputs in enumerate(widths):
            site = all_sites or index == len(widths) - 1
            self.append(
                Layer(inputs, outputs, None if index else window, site=site, architecture=architecture)
            )
            inputs = outputs

    def forward(self, features: Tensor, codes: Iterator[Code], weights: Weights) -> Tensor:
        for layer in self:
            features = cast(Layer, layer).run(features, codes, weights)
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
            self.encoder.append(Block(inputs, widths, window, all_sites=all_sites, architecture=architecture))
            inputs = widths[-1]
        encoder_sites = len(self._sites())
        for widths, (*_, skipped) in zip(architecture.decoder, architecture.encoder[-2::-1], strict=False):
            self.unpool.append(nn.ConvTranspose2d(inputs, skipped, 2, stride=2))
            joined = skipped * (2 if architecture.skip == "concatenate" else 1)
            self.decoder.append(
                Block(joined, widths, None, all_sites=not instance, architecture=architecture)
            )
            inputs = widths[-1]
        # The last bottleneck layer already belongs to the target.
        self.source_sites = self._sites()[: encoder_sites - 1]
        self.target_sites = self._sites()[encoder_sites - 1 :]
        self.phases = 1 if architecture.stem_window is None else 2
        self.head = nn.Linear(inputs, self.phases**2 * (1 + FIELD_TERMS * architecture.field))
        nn.init.zeros_(self.head.weight)  # an untrained generator adds nothing
        nn.init.zeros_(self.head.bias)

    def _sites(self) -> list[int]:
        return [layer.out_channels for layer in self.modules() if isinstance(layer, Layer) and layer.site]

    def forward(
        self, features: Tensor, codes: Sequence[Code], weights: Weights, field: Tensor | None = None
    ) -> Tensor:
        """``field`` is (N, FIELD_TERMS, H', W') at the finest scale, for an architecture that has one."""
        remaining = iter(codes)
        skips: list[Tensor] = []
        for block in self.encoder:
            if skips and self.architecture.pooling_window is None:
                features = functional.max_pool2d(features, 2)
            features = block(features, remaining, weights)
            skips.append(features)
        skips.pop()
        for unpool, block in zip(self.unpool, self.decoder, strict=True):
            weight, bias = (weights.get(part, part) for part in unpool.parameters())
            features = functional.conv_transpose2d(features, weight, bias, stride=2)
            if self.architecture.skip == "add":
                features += skips.pop()
            else:
                features = torch.cat([features, skips.pop()], dim=1)
            features = block(features, remaining, weights)
        return self._recompose(features, weights, field)

    def _recompose(self, features: Tensor, weights: Weights, field: Tensor | None) -> Tensor:
        """A 1x1 convolution to the phases of the output, and polyphase recomposition.

        With so few output channels, a matrix product takes a third of a convolution's time.
        """
        count, _, height, width = features.shape
        weight, bias = (weights.get(part, part) for part in self.head.parameters())
        terms = torch.baddbmm(bias[:, None], weight.expand(count, -1, -1), features.flatten(2))
        phases, *varying = terms.view(count, -1, self.phases**2, height, width).unbind(1)
        for term, place in zip(varying, () if field is None else torch.split(field, 1, dim=1), strict=True):
            phases = torch.addcmul(phases, term, place)
        return functional.pixel_shuffle(phases, self.phases)
