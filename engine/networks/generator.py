"""The two-stage generator G(x; Fe(alpha), Fd(beta)) of the paper's eq. 10, from HU to HU."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from engine.devices import has_bfloat16
from engine.models.info import KernelPath
from engine.networks.architecture import Architecture
from engine.networks.codes import Code, CodeGenerator
from engine.networks.route import Route
from engine.networks.spectral import SpectralStage, apply_response, spectral_response
from engine.networks.unet import PolyphaseUNet

FLOOR_HU, CEILING_HU = -1024.0, 3071.0  # where scanners clip
LEVEL_HU, DETAIL_HU = 512.0, 64.0  # one unit of the U-Net's image input, and of its changes
RIM = 12  # pixels added around the image, so that the U-Net does not take its border for an edge
# The U-Net counts in full up to the first factor beyond the pixel sizes it learned, and not past the second.
TRUSTED_FACTOR, UNTRUSTED_FACTOR = 1.25, 1.75


class Tuning(NamedTuple):
    """All that follows from a route and an image size; a series needs it once."""

    change: Tensor | None  # the spectral gain minus one, (N, 1, H', W')
    codes: list[Code]
    residual_hu: Tensor  # one unit of the U-Net's output, (N, 1, 1, 1)


class Generator(nn.Module):
    learned_spacing: Tensor

    def __init__(self, architecture: Architecture, paths: Sequence[KernelPath]) -> None:
        super().__init__()
        self.architecture, self.paths = architecture, tuple(paths)
        self.spectral = SpectralStage(paths) if architecture.spectral else None
        self.unet = PolyphaseUNet(architecture, inputs=3 if architecture.spectral else 1)
        source, target = self.unet.source_sites, self.unet.target_sites
        anchored = architecture.statistics == "instance"
        self.source_codes = (
            CodeGenerator(source, len(paths), anchored=anchored) if architecture.split else None
        )
        self.target_codes = CodeGenerator(
            target if architecture.split else source + target, len(paths), anchored=anchored
        )
        spacing = torch.tensor([path.spacing_mm or (0.0, math.inf) for path in paths])
        self.register_buffer("learned_spacing", spacing, persistent=False)

    def tune(self, route: Route, shape: Sequence[int]) -> Tuning:
        codes = self.target_codes(route.path, route.beta)
        if self.source_codes is not None:
            codes = self.source_codes(route.path, route.alpha) + codes
        if self.spectral is None:
            return Tuning(None, codes, torch.full_like(route.beta, DETAIL_HU).view(-1, 1, 1, 1))
        change = spectral_response(self.spectral.curves(route) - 1, route.spacing_mm, shape)
        residual_hu = DETAIL_HU * (route.beta - route.alpha).abs() * self._trust(route)
        return Tuning(change, codes, residual_hu.view(-1, 1, 1, 1))

    def _trust(self, route: Route) -> Tensor:
        """1 at pixel sizes like those in training, falling to 0, the spectral stage alone, far from them."""
        finest, coarsest = self.learned_spacing[route.path].unbind(1)
        factor = torch.maximum(finest / route.spacing_mm.amin(1), route.spacing_mm.amax(1) / coarsest)
        return ((UNTRUSTED_FACTOR - factor) / (UNTRUSTED_FACTOR - TRUSTED_FACTOR)).clamp(0, 1)

    def forward(self, hu: Tensor, tuning: Tuning, *, bfloat16: bool = False) -> Tensor:
        """Convert float32 images (N, 1, H, W) whose padding is already filled.

        Only the U-Net ever runs in bfloat16; the image itself passes by it in float32.
        """
        height, width = hu.shape[-2:]
        channels, rim = [hu.clamp(FLOOR_HU - LEVEL_HU, CEILING_HU).sub_(FLOOR_HU).mul_(1 / LEVEL_HU)], 0
        if tuning.change is not None:
            change = apply_response(hu, tuning.change)
            clipped = hu.detach().clone().eq_(FLOOR_HU)
            # Bounded inputs keep metal, far brighter than anything in training, from driving the U-Net.
            channels, rim = [*channels, (change * (1 / DETAIL_HU)).clamp_(-32, 32), clipped], RIM
            hu = hu + change
        stride = self.architecture.stride
        # Instance statistics need more than one pixel at the coarsest scale.
        rows, columns = (max(-(side + 2 * rim) % stride, 2 * stride - side) for side in (height, width))
        features = functional.pad(
            torch.cat(channels, dim=1), (rim, rim + columns, rim, rim + rows), "replicate"
        )
        with torch.autocast(hu.device.type, torch.bfloat16, enabled=bfloat16):
            residual = self.unet(features.contiguous(memory_format=torch.channels_last), tuning.codes)
        return torch.addcmul(hu, residual[..., rim : rim + height, rim : rim + width], tuning.residual_hu)

    def convert(self, hu: Tensor, route: Route) -> Tensor:
        """Tune and run in one step, in mixed precision on a GPU: the form that training uses."""
        mixed = hu.is_cuda and has_bfloat16(hu.device)
        return self.forward(hu, self.tune(route, hu.shape[-2:]), bfloat16=mixed)
