"""How sharpness and noise change along the path from sharp to soft."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from trainer.evaluation.metrics import Image, Mask, soft_tissue

BETAS = tuple(step / 10 for step in range(11))
EDGE_SHARE, FLAT_SHARE = 0.02, 0.5


@dataclass(frozen=True)
class Sweep:
    """One value for each of BETAS."""

    sharpness: list[float]  # RMS gradient on the strongest edges, HU a pixel
    noise: list[float]  # RMS of the fine detail in flat soft tissue, HU


def sweep(slices: Sequence[tuple[Image, Mask]], convert: Callable[[int, float], Image]) -> Sweep:
    """``convert`` gives a slice, by its index, at a beta. Edges and flat areas are those of the source."""
    squares = []
    for index, (hu, padding) in enumerate(slices):
        smooth = ndimage.gaussian_filter(hu, 1.5)
        slope = _gradient(smooth) * ~ndimage.maximum_filter(padding, 9)
        edges, tissue = slope >= np.quantile(slope, 1 - EDGE_SHARE), soft_tissue(smooth, padding)
        if not tissue.any():
            continue
        nearby = ndimage.maximum_filter(slope, 7)
        flat = tissue & (nearby <= np.quantile(nearby[tissue], FLAT_SHARE))
        images = (convert(index, beta) for beta in BETAS)
        squares.append(
            [
                (
                    np.mean(_gradient(image)[edges] ** 2),
                    np.mean((image - ndimage.gaussian_filter(image, 3))[flat] ** 2),
                )
                for image in images
            ]
        )
    return Sweep(*np.sqrt(np.mean(squares, axis=0)).T.tolist()) if squares else Sweep([], [])


def evenness(values: Sequence[float]) -> tuple[bool, float]:
    """Whether the values fall at every step, and the largest step's share of all change, on a log scale."""
    steps = -np.diff(np.log(values))
    return bool((steps > 0).all()), float(np.abs(steps).max() / max(abs(steps.sum()), 1e-9))


def _gradient(hu: Image) -> Image:
    magnitude: Image = np.hypot(*np.gradient(hu))
    return magnitude
