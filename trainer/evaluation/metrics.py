"""RMSE, and the paper's windowed PSNR and SSIM (eqs. 22-24)."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from engine.networks.generator import FLOOR_HU

Image = NDArray[np.float32]
Mask = NDArray[np.bool_]
TISSUE_HU = (-100, 200)


class Window(NamedTuple):
    low: float
    high: float  # also the peak of PSNR and the dynamic range of SSIM


SHARP_WINDOW, SOFT_WINDOW = Window(-350, 1150), Window(-10, 110)


def squared_error(image: Image, truth: Image, padding: Mask) -> tuple[float, int]:
    """The sum over the pixels outside padding, both images floored at -1024 HU, and their number."""
    difference = (np.maximum(image, FLOOR_HU) - np.maximum(truth, FLOOR_HU))[~padding]
    return float(np.square(difference, dtype=np.float64).sum()), difference.size


def pooled_rmse(slices: Iterable[tuple[Image, Image, Mask]]) -> float:
    total, pixels = np.sum([squared_error(*parts) for parts in slices], axis=0)
    return float(np.sqrt(total / pixels))


def psnr(image: Image, truth: Image, padding: Mask, window: Window) -> float:
    mean_square = np.square(image.clip(*window) - truth.clip(*window))[~padding].mean()
    return float(10 * np.log10(window.high**2 / max(mean_square, 1e-6)))


def ssim(image: Image, truth: Image, padding: Mask, window: Window) -> float:
    """With the usual Gaussian window, of deviation 1.5 pixels."""
    x, y = (part.clip(*window).astype(np.float64) for part in (image, truth))
    mx, my, xx, yy, xy = ndimage.gaussian_filter(
        np.stack([x, y, x * x, y * y, x * y]), 1.5, truncate=3.5, axes=(1, 2)
    )
    c1, c2 = (0.01 * window.high) ** 2, (0.03 * window.high) ** 2
    similarity = (
        (2 * mx * my + c1)
        * (2 * (xy - mx * my) + c2)
        / ((mx**2 + my**2 + c1) * (xx - mx**2 + yy - my**2 + c2))
    )
    return float(similarity[~padding].mean())


def soft_tissue(soft_hu: Image, padding: Mask) -> Mask:
    """Fat, muscle and organs in a soft-kernel image, three pixels away from lung, air and bone."""
    inside = (soft_hu > TISSUE_HU[0]) & (soft_hu < TISSUE_HU[1]) & ~padding
    return ndimage.minimum_filter(inside, 7).astype(bool)
