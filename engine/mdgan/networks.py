"""The generative networks: y = G(E(x), M_T(z)), with E and G shared and one M for each domain T."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from engine.mdgan.header import Architecture
from engine.mdgan.layers import DownBlock, ModulatedConvolution, UpBlock, dense

MANIFOLD_LAYERS = 4
MAP_GAIN = 3  # brings one-hot maps, which are mostly zeros, near the variance that the weights start for
SEED_SHAPE = (64, 7, 7)  # what the generator of digits starts from

Features = list[Tensor]  # from the finest scale to the coarsest, which the generator starts from


class MapEncoder(nn.Module):
    def __init__(self, labels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(map(DownBlock, (labels, *widths), widths))

    def forward(self, maps: Tensor) -> Features:
        features = [(maps * MAP_GAIN).contiguous(memory_format=torch.channels_last)]
        for block in self.blocks:
            features.append(block(features[-1])[1])
        return features


class VectorEncoder(nn.Module):
    """From a one-hot label with no spatial information (the paper's section VI-A)."""

    def __init__(self, labels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.layers = dense(labels, *widths, math.prod(SEED_SHAPE))

    def forward(self, vectors: Tensor) -> Features:
        return [self.layers(vectors).unflatten(1, SEED_SHAPE)]


class SeedEncoder(nn.Module):
    """A noisy image (section VI-B). The noise lies on a learnt image, or no place would differ."""

    def __init__(self) -> None:
        super().__init__()
        self.image = nn.Parameter(torch.randn(SEED_SHAPE))

    def forward(self, seeds: Tensor) -> Features:
        return [torch.add(self.image, seeds, alpha=0.3)]


class Generator(nn.Module):
    def __init__(self, architecture: Architecture, scales: Sequence[int]) -> None:
        """``scales`` holds the channels of the encoder's features."""
        super().__init__()
        widths, style = architecture.generator, architecture.style
        self.blocks = nn.ModuleList(
            UpBlock(inputs, outputs, style, scales[-2 - number] if architecture.skips else None)
            for number, (inputs, outputs) in enumerate(zip((scales[-1], *widths), widths, strict=False))
        )
        self.output = ModulatedConvolution(widths[-1], 1, 1, style, demodulate=False)
        self.bias = nn.Parameter(torch.zeros(()))
        with torch.no_grad():
            self.output.weight.div_(4)  # starts near a flat grey

    def noise(self, features: Features, random: torch.Generator) -> list[Tensor]:
        """A map for each styled layer, from coarse to fine. Drawn on the CPU, so alike on every device."""
        batch, _, rows, columns = features[-1].shape
        factors = (2 ** (number + fine) for number in range(len(self.blocks)) for fine in (0, 1))
        maps = (
            torch.randn(batch, 1, rows * factor, columns * factor, generator=random) for factor in factors
        )
        return [one.to(features[-1].device) for one in maps]

    def forward(self, features: Features, style: Tensor, noise: Sequence[Tensor]) -> Tensor:
        """Images (batch, 1, rows, columns), nominally from -1 to 1."""
        x, finer = features[-1].contiguous(memory_format=torch.channels_last), reversed(features[:-1])
        for block, *maps in zip(self.blocks, noise[::2], noise[1::2], strict=True):
            x = block(x, style, maps, next(finer, None))
        return torch.add(self.output(x, style), self.bias)


class Mdgan(nn.Module):
    def __init__(self, architecture: Architecture, labels: int, domains: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.encoder: nn.Module
        scales: Sequence[int] = SEED_SHAPE[:1]
        if architecture.source == "map":
            self.encoder, scales = MapEncoder(labels, architecture.encoder), (labels, *architecture.encoder)
        elif architecture.source == "vector":
            self.encoder = VectorEncoder(labels, architecture.encoder)
        else:
            self.encoder = SeedEncoder()
        self.generator = Generator(architecture, scales)
        widths = [architecture.style] * (MANIFOLD_LAYERS + 1)
        self.manifolds = nn.ModuleList(dense(*widths) for _ in range(domains))

    @property
    def device(self) -> torch.device:
        return self.generator.bias.device

    def styles(self, domains: Sequence[int], random: torch.Generator) -> Tensor:
        """A random style code M_T(z) for each entry of ``domains``: (entries, style)."""
        z = torch.randn(len(domains), self.architecture.style, generator=random).to(self.device)
        codes = torch.empty_like(z)
        for domain in sorted(set(domains)):
            chosen = [index for index, own in enumerate(domains) if own == domain]
            codes[chosen] = self.manifolds[domain](z[chosen])
        return codes

    def forward(self, sources: Tensor, styles: Tensor, random: torch.Generator) -> Tensor:
        features = self.encoder(sources.to(self.device))
        images: Tensor = self.generator(features, styles, self.generator.noise(features, random))
        return images
