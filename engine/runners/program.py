"""The arithmetic of one conversion at one image size, the same on every device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from engine import plausibility
from engine.devices import half_precision
from engine.kernels.catalogue import catalogue_gain, shipped_catalogue
from engine.kernels.conversion import Conversion
from engine.kernels.curves import Curve
from engine.kernels.names import parse_kernel
from engine.networks.generator import FLOOR_HU, Generator
from engine.networks.route import Route
from engine.networks.spectral import apply_response, spectral_response
from engine.networks.tuning import tune

HALF_LIMIT_HU = 0.4  # RMS on the probe, which is harder than real slices; the promise for those is 0.5
CURVE_LEEWAY = 3.0  # times the limits for a slice: kernels of one name differ from scanner to scanner


class Filling(NamedTuple):
    """The padding of a slice, on the device."""

    nearest: Tensor  # (H * W,) the flat index that each pixel takes its value from
    inside: Tensor  # (H, W) 1 for a real pixel and 0 for padding


class Program:
    """Calling it never waits for the device, so a GPU can record it as a graph."""

    def __init__(
        self,
        generator: Generator,
        conversion: Conversion,
        spacing_mm: tuple[float, ...],
        shape: tuple[int, ...],
        *,
        filter_only: bool,
    ) -> None:
        self._generator, self._conversion = generator, conversion
        self._spacing = torch.tensor(spacing_mm, device=generator.learned_spacing.device)
        self._tuning = tune(generator, conversion, self._spacing, shape)
        self._corrects = not filter_only and bool(self._tuning.residual_hu.any())
        self._filters = True  # False where the response only stands for the size of a plausible change
        if self._tuning.change is not None:
            self._response = self._tuning.change
            self._check_own_curve()
        else:
            gain = self._curves_gain()
            self._filters = gain is not None and (filter_only or self._known_gain() is not None)
            self._response = self._spread(
                gain if gain is not None and self._filters else plausibility.ANY_GAIN, shape
            )
        self.half = self._safe_half() if self._corrects else None

    def __call__(self, source: Tensor, filling: Filling | None) -> tuple[Tensor, Tensor]:
        """Convert float32 HU (N, 1, H, W), and say how far each slice strays from the filter."""
        hu = source if filling is None else source.flatten(1).index_select(1, filling.nearest).view_as(source)
        change = apply_response(hu, self._response)
        # Scanners clip undershoot at the floor, and far below it a value would be read as padding.
        floor = hu.clamp(max=FLOOR_HU)
        filtered = hu + change if self._filters else hu.clone()
        if self._corrects:
            spectral = self._tuning.change is not None
            inside = None if filling is None else filling.inside
            result = self._generator.correction(
                hu, change if spectral else None, self._tuning, self.half, inside
            )
            result = (result + (filtered if spectral else hu)).clamp_(min=floor)
        else:
            result = filtered.clamp(min=floor)
        deviation = filtered.clamp_(min=floor).sub_(result)
        if filling is not None:
            deviation.mul_(filling.inside)
            result = torch.lerp(source, result, filling.inside)
        return result, plausibility.strays(hu, change, deviation)

    def _curves_gain(self) -> Curve | None:
        path, alpha, beta = self._conversion.path, self._conversion.alpha, self._conversion.beta
        curves = self._conversion.curves
        return catalogue_gain(path, alpha, beta) if curves is None else curves.gain(alpha, beta)

    def _known_gain(self) -> Curve | None:
        """The curves' gain, unless they are estimates, which must not overrule what a model measured."""
        kernels = map(parse_kernel, self._conversion.path.positions)
        return None if shipped_catalogue().grade(*kernels) == "estimated" else self._curves_gain()

    def _spread(self, gain: Curve, shape: tuple[int, ...]) -> Tensor:
        return spectral_response(torch.tensor(gain - 1).to(self._spacing)[None], self._spacing[None], shape)

    def _check_own_curve(self) -> None:
        """Slices are compared with the model's own filter, so that is compared, once, with the kernels'."""
        path, stage = self._conversion.path, self._generator.spectral
        if path not in self._generator.paths or stage is None:
            return
        index = self._generator.paths.index(path)
        route = Route.of(index, self._conversion.alpha, self._conversion.beta, self._spacing)
        plausibility.check_gain(stage.curves(route)[0])
        if not path.calibrated and (gain := self._known_gain()) is not None:  # a calibration knows better
            probe = _probe().to(self._spacing)
            change = apply_response(probe, self._spread(gain, probe.shape[-2:]))
            plausibility.check(
                plausibility.strays(probe, change, stage(probe, route) - probe - change) / CURVE_LEEWAY
            )

    def _safe_half(self) -> torch.dtype | None:
        """The device's half precision, if this conversion keeps its accuracy in it on a fixed probe."""
        half = half_precision(self._spacing.device)
        if half is None:
            return None
        probe = _probe().to(self._spacing)
        tuning = tune(self._generator, self._conversion, self._spacing, probe.shape[-2:])
        error = self._generator(probe, tuning, half) - self._generator(probe, tuning)
        return half if error.square().mean().sqrt() <= HALF_LIMIT_HU else None


def _probe() -> Tensor:
    """Air, lung, soft tissue and bone in small blurred tiles, with noise: (1, 1, 128, 128) HU."""
    random = torch.Generator().manual_seed(0)
    tissues = torch.tensor([-1000.0, -850.0, -100.0, 40.0, 40.0, 700.0])
    tiles = tissues[torch.randint(len(tissues), (1, 1, 8, 8), generator=random)]
    image = functional.interpolate(tiles, size=(130, 130))
    image += 60 * torch.randn(image.shape, generator=random)
    return functional.avg_pool2d(image, 3, stride=1).clamp(min=FLOOR_HU)
