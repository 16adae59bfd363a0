"""The least-squares radial gain between the two kernels of paired slices."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft, linalg, ndimage

from engine.networks.spectral import KNOTS, knot_weights, radial_frequency

FADE_PIXELS = 16
AIR_HU = -1000
LOWEST_GAIN, HIGHEST_GAIN = 0.005, 20.0
Spectrum = NDArray[np.float64]


def faded(hu: NDArray[np.float32], padding: NDArray[np.bool_]) -> Spectrum:
    """Attenuation (..., H, W) that falls to zero at the edge of the field of view, which is no anatomy."""
    fade = np.minimum(ndimage.distance_transform_edt(~padding) / FADE_PIXELS, 1) if padding.any() else 1
    result: Spectrum = (hu.astype(np.float64) - AIR_HU) * fade
    return result


def dct_frequency(shape: tuple[int, ...], spacing_mm: tuple[float, float]) -> torch.Tensor:
    """The radial frequency, in lp/cm, of each coefficient of a DCT-II."""
    rows, columns = (torch.arange(side) / (2 * side) for side in shape)
    return radial_frequency(rows, columns, torch.tensor([spacing_mm]))[0]


class GainFit:
    """Gathers the normal equations of a piecewise-linear gain from a source kernel to a target kernel."""

    def __init__(self) -> None:
        self._diagonal, self._beside, self._right = np.zeros((3, KNOTS))

    def add(
        self,
        source: NDArray[np.float32],
        target: NDArray[np.float32],
        padding: NDArray[np.bool_],
        spacing_mm: tuple[float, float],
    ) -> None:
        x, y = fft.dctn(faded(np.stack([source, target]), padding), axes=(1, 2), norm="ortho").reshape(2, -1)
        below, share = (
            part.numpy().ravel() for part in knot_weights(dct_frequency(source.shape, spacing_mm))
        )
        for knot, weight in ((below, 1 - share), (below + 1, share)):
            self._diagonal += np.bincount(knot, (weight * x) ** 2, KNOTS)
            self._right += np.bincount(knot, weight * x * y, KNOTS)
        self._beside += np.bincount(below, share * (1 - share) * x * x, KNOTS)

    def log_gain(self) -> torch.Tensor:
        """The curve at the knots after zero, where the gain is 1: (KNOTS - 1,)."""
        right = self._right[1:].copy()
        right[0] -= self._beside[0]
        gain = linalg.solveh_banded([self._diagonal[1:] + 1e-3, self._beside[1:]], right, lower=True)
        # The far corner of the Fourier plane has too few coefficients to fit; its knots are left out.
        gain = gain[: int(np.count_nonzero(self._diagonal[1:]) * 0.9)].clip(LOWEST_GAIN, HIGHEST_GAIN)
        return torch.from_numpy(np.log(extend_curve(gain))).float()


def extend_curve(gain: Spectrum) -> Spectrum:
    """Continue measured knots to all of them. What was never measured is not amplified, bar a short ramp."""
    beyond = np.interp(np.arange(1, KNOTS - len(gain)), [0, 10], [gain[-1], min(gain[-1], 1.0)])
    return np.concatenate([gain, beyond])
