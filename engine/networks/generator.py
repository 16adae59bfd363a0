"""The two-stage generator G(x; Fe(alpha), Fd(beta)) of the paper's eq. 10, from HU to HU."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from engine.devices import has_bfloat16
from engine.models.info import KernelPath
from engine.networks import scale
from engine.networks.architecture import Architecture
from engine.networks.codes import Code, CodeGenerator
from engine.networks.route import Route
from engine.networks.spectral import SHARPEN, SOFTEN, SpectralStage, apply_response
from engine.networks.unet import PolyphaseUNet, Weights

FLOOR_HU, CEILING_HU = -1024.0, 3071.0  # where scanners clip
LEVEL_HU, DETAIL_HU = 512.0, 64.0  # one unit of the U-Net's image input, and of its changes
RIM = 12  # pixels added around the image, so that the U-Net does not take its border for an edge
LEVEL_CENTRE = 1.5  # units; between lung and soft tissue
FIELD_MM, FIELD_LIMIT = 180.0, 1.2  # a usual field of view's radius, and the most of it that training covers
FLAT_PIXELS, FLAT_HU = 8, 1.0  # where the filter changes a block of this side by less, the U-Net fades out


class Tuning(NamedTuple):
    """All that follows from a route and an image size; a series needs it once."""

    change: Tensor | None  # the spectral gain minus one, (N, 1, H', W')
    codes: list[Code]
    weights: Weights
    shape: tuple[int, ...]  # of the grid that the U-Net works on
    field: Tensor | None  # the terms in which the correction varies across the image
    residual_hu: Tensor  # one unit of the U-Net's output, (N, 1, 1, 1)


class Generator(nn.Module):
    learned_spacing: Tensor

    def __init__(self, architecture: Architecture, paths: Sequence[KernelPath]) -> None:
        super().__init__()
        self.architecture, self.paths = architecture, tuple(paths)
        self.spectral = SpectralStage(paths, architecture.reach_mm) if architecture.spectral else None
        self.unet = PolyphaseUNet(architecture, inputs=3 if architecture.spectral else 1)
        source, target = self.unet.source_sites, self.unet.target_sites
        anchored = architecture.statistics == "instance"
        self.source_codes = (
            CodeGenerator(source, len(paths), anchored=anchored) if architecture.split else None
        )
        self.target_codes = CodeGenerator(
            target if architecture.split else source + target, len(paths), anchored=anchored
        )
        self.own = nn.ModuleList(
            nn.ParameterList(torch.zeros_like(shared) for shared in self.unet.parameters())
            for _ in range(2 * len(paths) * architecture.own_weights)
        )
        spacing = torch.tensor([path.spacing_mm or (0.0, math.inf) for path in paths])
        self.register_buffer("learned_spacing", spacing, persistent=False)
        self._rim = RIM * architecture.spectral

    def own_weights(self, path: int, direction: int) -> dict[Tensor, Tensor]:
        """What one path adds, when softening or when sharpening, to each of the U-Net's parameters."""
        return dict(zip(self.unet.parameters(), self.own[2 * path + direction].parameters(), strict=True))

    def tune(self, route: Route, shape: Sequence[int], offset_mm: Tensor | None = None) -> Tuning:
        """Prepare for images whose centres lie ``offset_mm`` (N, 2) from that of the field of view.

        With own weights, the routes must share their path and direction.
        """
        codes = self.target_codes(route.path, route.beta)
        if self.source_codes is not None:
            codes = self.source_codes(route.path, route.alpha) + codes
        own = self.own_weights(*divmod(int(_ways(route)[0]), 2)) if self.own else {}
        weights = {shared: shared + added for shared, added in own.items()}
        working, field = tuple(shape), None
        if self.spectral is None:
            unit = torch.full_like(route.beta, DETAIL_HU).view(-1, 1, 1, 1)
            return Tuning(None, codes, weights, working, field, unit)
        change = self.spectral.change(self.spectral.curves(route), route.spacing_mm, shape)
        learned, resamples = self.learned_spacing[route.path], self.architecture.resamples
        if resamples and len(learned) == 1:  # a batch of routes is one of training, at learned sizes
            working = scale.working_shape(shape, route.spacing_mm[0].tolist(), learned[0].tolist())
        if self.architecture.field:
            stretch = learned.new_tensor(shape) / learned.new_tensor(working)
            field = self._field(route.spacing_mm * stretch, working, offset_mm)
        trust = scale.trust(route.spacing_mm, learned, resamples=resamples)
        unit = DETAIL_HU * (route.beta - route.alpha).abs() * trust
        return Tuning(change, codes, weights, working, field, unit.view(-1, 1, 1, 1))

    def _field(self, spacing_mm: Tensor, shape: Sequence[int], offset_mm: Tensor | None) -> Tensor:
        """The quadratic terms of place: off centre, a scanner blurs unequally along and across a radius."""
        step, axes = self.unet.phases, []
        for axis, side in enumerate(shape):
            pixels = torch.arange(0, side + 2 * self._rim + self._spare(side), step, device=spacing_mm.device)
            mm = (pixels - self._rim + (step - side) / 2) * spacing_mm[:, axis, None]
            mm = mm if offset_mm is None else mm + offset_mm[:, axis, None]
            axes.append((mm / FIELD_MM).clamp(-FIELD_LIMIT, FIELD_LIMIT))
        y, x = axes[0][:, :, None], axes[1][:, None, :]
        return torch.stack([x * x + y * y - 0.5, x * x - y * y, 2 * x * y], dim=1)

    def _spare(self, side: int) -> int:
        """Pixels that make a side fit the U-Net. Instance statistics need two at its coarsest scale."""
        stride = self.architecture.stride
        return max(-(side + 2 * self._rim) % stride, 2 * stride - side)

    def forward(
        self, hu: Tensor, tuning: Tuning, half: torch.dtype | None = None, inside: Tensor | None = None
    ) -> Tensor:
        """Convert float32 images (N, 1, H, W). Their padding, where ``inside`` is 0, is already filled."""
        if tuning.change is None:
            return hu + self.correction(hu, None, tuning, half)
        change = apply_response(hu, tuning.change)
        return hu + change + self.correction(hu, change, tuning, half, inside)

    def correction(
        self,
        hu: Tensor,
        change: Tensor | None,
        tuning: Tuning,
        half: torch.dtype | None = None,
        inside: Tensor | None = None,
    ) -> Tensor:
        """What the U-Net adds, in HU, to the image and the spectral stage's ``change`` of it.

        Only the U-Net ever runs in ``half`` precision; the image itself passes by it in float32.
        """
        (height, width), rim = tuning.shape, self._rim
        zero_hu = FLOOR_HU + LEVEL_HU * LEVEL_CENTRE * self.architecture.smooth
        level = hu.clamp(FLOOR_HU - LEVEL_HU, CEILING_HU).sub_(zero_hu).mul_(1 / LEVEL_HU)
        channels = [scale.resampled(level, tuning.shape)]
        if change is not None:
            marks = hu.detach().clone().eq_(FLOOR_HU)  # 1 for a clipped pixel, -1 for padding
            if inside is not None and self.architecture.marks_padding:
                marks.add_(1).mul_(inside).sub_(1)
            # Bounded inputs keep metal, far brighter than anything in training, from driving the U-Net.
            detail = (change * (1 / DETAIL_HU)).clamp_(-32, 32)
            channels += [
                scale.resampled(detail, tuning.shape),
                scale.resampled(marks, tuning.shape, smooth=False),
            ]
        sides = (rim, rim + self._spare(width), rim, rim + self._spare(height))
        features = functional.pad(torch.cat(channels, dim=1), sides, "replicate")
        with torch.autocast(hu.device.type, half, enabled=half is not None, cache_enabled=False):
            residual: Tensor = self.unet(
                features.contiguous(memory_format=torch.channels_last),
                tuning.codes,
                tuning.weights,
                tuning.field,
            )
        unit = tuning.residual_hu
        if self.architecture.field:
            unit = unit * _not_flat(features[:, 1:2].detach())
        return scale.resampled((residual * unit)[..., rim : rim + height, rim : rim + width], hu.shape[-2:])

    def convert(self, hu: Tensor, route: Route) -> Tensor:
        """Tune and run in one step, with any route for each image."""
        ways = _ways(route)
        if not self.own or (ways == ways[0]).all():
            return self.forward(hu, self.tune(route, hu.shape[-2:]), training_precision(hu.device))
        output = torch.empty_like(hu)
        for way in set(ways.tolist()):
            chosen = ways == way
            output[chosen] = self.convert(hu[chosen], Route(*(part[chosen] for part in route)))
        return output


def training_precision(device: torch.device) -> torch.dtype | None:
    return torch.bfloat16 if device.type == "cuda" and has_bfloat16(device) else None


def _ways(route: Route) -> Tensor:
    """One number for each path and direction."""
    return 2 * route.path + torch.where(route.beta < route.alpha, SHARPEN, SOFTEN)


def _not_flat(detail: Tensor) -> Tensor:
    """1 wherever there is noise or an edge, falling to 0 in a uniform area, which so keeps its value."""
    strength = functional.avg_pool2d(detail.abs(), FLAT_PIXELS, ceil_mode=True) * (DETAIL_HU / FLAT_HU)
    spread = functional.interpolate((1.25 * strength - 0.25).clamp_(0, 1), scale_factor=FLAT_PIXELS)
    return spread[..., : detail.shape[-2], : detail.shape[-1]]
