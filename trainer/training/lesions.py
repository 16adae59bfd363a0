"""Small lesions added to a training patch, whose contrast the U-Net must leave as the filter gives it."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from engine.networks.generator import FLOOR_HU

DIAMETER_MM, CONTRAST_HU = (2.8, 11.0), (8.0, 110.0)
APART_MM = 17.0
AIR_HU = -950.0
TOLERANCE, STEEPEST = 0.03, 0.06  # shares of a lesion's contrast: the cost starts, then stops steepening


class Lesions(NamedTuple):
    image: Tensor  # (H, W) with the lesions in it
    regions: Tensor  # (regions, H * W): each whole lesion, and then the core of each

    @classmethod
    def draw(
        cls, image: Tensor, valid: Tensor, spacing_mm: tuple[float, float], random: np.random.Generator
    ) -> Self:
        """Discs of one contrast on a loose grid in the body, with edges of varied sharpness."""
        step = max(APART_MM / min(spacing_mm), len(image) / 6)
        lines = (
            np.arange(random.uniform(0, min(step, len(image) - 1)), len(image) - 1, step) for _ in range(2)
        )
        places = torch.tensor(np.stack(np.meshgrid(*lines)).reshape(2, -1)).to(image)
        rows, columns = places.round().long()
        y, x = places[:, (image[rows, columns] > AIR_HU) & (valid[rows, columns] > 0), None, None]
        shapes = [_log_uniform(DIAMETER_MM, len(y), random) / 2, _log_uniform((0.2, 2), len(y), random)]
        radius, edge = torch.tensor(np.array(shapes)).to(image)[..., None, None]
        pixels = torch.arange(len(image), device=image.device)
        mm = (
            ((pixels[:, None] - y) * spacing_mm[0])
            .square()
            .add(((pixels - x) * spacing_mm[1]).square())
            .sqrt_()
        )
        discs = ((radius - mm) / edge + 0.5).clamp_(0, 1)
        # A dark lesion in lung would only be clipped.
        sign = -1 if random.random() < 0.3 and image.median() > AIR_HU / 2 else 1
        added = image + sign * float(_log_uniform(CONTRAST_HU, 1, random)[0]) * discs.sum(0)
        cores = mm <= (radius / 2).clamp(min=0.75 * max(spacing_mm))
        return cls(added.maximum(image.clamp(max=FLOOR_HU)), torch.cat([discs, cores]).flatten(1))

    def distortion(self, predicted: Tensor, added: Tensor) -> Tensor:
        """The mean cost of the share that the U-Net ``added`` to the ``predicted`` contrast."""
        expected = (
            (self.regions @ predicted.flatten()).abs().maximum(self.regions.sum(1) * CONTRAST_HU[0] / 3)
        )
        shares = (self.regions @ added.flatten()).abs() / expected.clamp(min=1)
        excess = (shares - TOLERANCE).relu()
        return functional.huber_loss(excess, torch.zeros_like(excess), "sum", STEEPEST) / max(len(shares), 8)


def _log_uniform(limits: tuple[float, float], count: int, random: np.random.Generator) -> np.ndarray:
    return np.exp(random.uniform(np.log(limits[0]), np.log(limits[1]), count))
