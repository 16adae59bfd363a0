"""Power spectra of unpaired slices, and the kernel gain that their ratio implies."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft, signal

from engine.networks.spectral import KNOT_LP_CM, KNOTS, radial_frequency
from trainer.errors import DataError
from trainer.linear import HIGHEST_GAIN, LOWEST_GAIN, extend_curve

TILE = 64
EDGE_SHARE = 0.4
EDGE_BAND_LP_CM = (0.25, 1.0)  # anatomy decides the power here, and the kernel hardly does
TEXTURE_LP_CM = 1.5  # above this, the kernel does
STIFFNESS, STIFF_LP_CM = 1e4, 2.5  # smoothing is strongest below this, where wiggles belong to the patients
RISE_POWER, RISE_LP_CM = 1.5, 4.0  # measured log gains start as about this power of the frequency
Curve = NDArray[np.float64]
KNOT_FREQUENCIES: Curve = np.arange(KNOTS, dtype=np.float64) * KNOT_LP_CM
Slice = tuple[NDArray[np.float32], NDArray[np.bool_], tuple[float, float]]  # HU, padding, spacing in mm


@dataclass(frozen=True)
class PowerSpectrum:
    """The geometric mean of the power of the tiles with the strongest edges, in HU^2 cm^2.

    The contrast of tissue against air or bone is the same in everyone, whereas the power of whole slices
    follows the patient's size and that of flat tiles follows the dose.
    """

    log_power: Curve  # at each knot, as far as the pixels reach

    @classmethod
    def of(cls, slices: Iterable[Slice]) -> "PowerSpectrum":
        tiles = [_tile_spectra(*parts) for parts in slices]
        reach = int(np.median([part.shape[1] for part in tiles]))
        power = np.concatenate([part[:, :reach] for part in tiles if part.shape[1] >= reach])
        if not len(power):
            raise DataError(f"found no {TILE}x{TILE} area free of padding, so no spectrum can be measured")
        frequency = KNOT_FREQUENCIES[:reach]
        strength = power[:, (frequency >= EDGE_BAND_LP_CM[0]) & (frequency <= EDGE_BAND_LP_CM[1])].mean(1)
        return cls(power[strength >= np.quantile(strength, 1 - EDGE_SHARE)].mean(0))

    def sharpness_over(self, other: "PowerSpectrum") -> float:
        """The mean log amplitude ratio in the band of texture: positive if this is the sharper."""
        own, theirs, frequency = self._beside(other)
        band = (frequency >= min(TEXTURE_LP_CM, frequency[-1] / 3)) & (frequency <= frequency[-1] * 0.6)
        return float((own - theirs)[band].mean() / 2)

    def distance_hu(self, other: "PowerSpectrum") -> float:
        """The Wasserstein-2 distance between Gaussian textures with these spectra (the paper's eq. 4)."""
        own, theirs, frequency = self._beside(other)
        area = 2 * np.pi * frequency * KNOT_LP_CM * (frequency >= TEXTURE_LP_CM)
        return float(np.sqrt(((np.exp(own / 2) - np.exp(theirs / 2)) ** 2 * area).sum()))

    def log_gain_to(self, target: "PowerSpectrum") -> torch.Tensor:
        """The square root of the power ratio at the knots after zero, smoothed, and 1 at zero.

        A spectrum's lowest power is rounding and aliasing, which the kernels do not share. Leaving it out,
        as a Wiener filter would, keeps sharpening from amplifying it.
        """
        own, theirs, _ = self._beside(target)
        shared = [np.log1p(-0.9 * np.exp(power.min() - power)) for power in (own, theirs)]
        log_gain = _smooth((theirs - own)[1:] / 2) + (shared[0] + shared[1])[1:] / 2
        return torch.from_numpy(
            np.log(extend_curve(np.exp(log_gain).clip(LOWEST_GAIN, HIGHEST_GAIN)))
        ).float()

    def _beside(self, other: "PowerSpectrum") -> tuple[Curve, Curve, Curve]:
        reach = min(len(self.log_power), len(other.log_power))
        return self.log_power[:reach], other.log_power[:reach], KNOT_FREQUENCIES[:reach]


def _tile_spectra(
    hu: NDArray[np.float32], padding: NDArray[np.bool_], spacing_mm: tuple[float, float]
) -> Curve:
    """The radial log power of each half-overlapping tile, (tiles, knots)."""
    if min(hu.shape) < TILE:
        return np.empty((0, KNOTS))
    every = np.s_[:: TILE // 2, :: TILE // 2]
    clear = ~sliding_window_view(padding, (TILE, TILE))[every].any((2, 3))
    tiles = sliding_window_view(hu, (TILE, TILE))[every][clear]
    window = np.outer(*[signal.windows.hann(TILE + 2)[1:-1]] * 2).astype(np.float32)
    tiles = (tiles - (tiles * window).sum((1, 2), keepdims=True) / window.sum()) * window
    power = np.abs(fft.rfft2(tiles)) ** 2 * (spacing_mm[0] * spacing_mm[1] / 100 / (window**2).sum())
    rows, columns = torch.fft.fftfreq(TILE), torch.fft.rfftfreq(TILE)
    lp_cm = radial_frequency(rows, columns, torch.tensor([spacing_mm])).numpy().ravel()
    _, ring = np.unique(np.rint(lp_cm * TILE * min(spacing_mm) / 10), return_inverse=True)
    means = np.eye(ring.max() + 1, dtype=np.float32)[ring][:, 1:]  # the first ring is the mean, now zero
    means /= means.sum(0)
    frequency = lp_cm @ means
    knots = KNOT_FREQUENCIES[0.9 * frequency[-1] >= KNOT_FREQUENCIES]
    to_knots = np.array([np.interp(knots, frequency, one) for one in np.eye(len(frequency))])
    result: Curve = np.log(power.reshape(len(tiles), len(lp_cm)) @ means + 1e-6) @ to_knots
    return result


def _smooth(log_gain: Curve) -> Curve:
    """Smooth the knots from 1 up, as a slowly bending multiple of the way that real curves rise from zero."""
    frequency = KNOT_FREQUENCIES[1 : len(log_gain) + 1]
    rise = 1 / (1 + (RISE_LP_CM / frequency) ** RISE_POWER)
    bends = np.diff(np.eye(len(rise)), 2, axis=0)
    stiffness = STIFFNESS / (1 + (frequency[1:-1, None] / STIFF_LP_CM) ** 6)
    result: Curve = rise * np.linalg.solve(np.diag(rise**2) + bends.T @ (stiffness * bends), rise * log_gain)
    return result
