"""Noise and its power spectrum, from uniform square regions (ICRU report 87, AAPM report 233)."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

from trainer.physics.grid import Curve, Plane, Point, nyquist_lp_cm

RING_LP_CM = 0.25
RINGS = 100
FLAT_SHARE, MOST_REGIONS = 0.25, 48
Corners = tuple[NDArray[np.intp], NDArray[np.intp]]


def region_shape(side_mm: float, spacing_mm: Point) -> tuple[int, int]:
    return max(round(side_mm / spacing_mm[0]), 4), max(round(side_mm / spacing_mm[1]), 4)


def regions(image: Plane, corners: Corners, shape: tuple[int, int]) -> Plane:
    found: Plane = sliding_window_view(image, shape)[corners]
    return found


def flat_regions(smooth: Plane, allowed: NDArray[np.bool_], shape: tuple[int, int]) -> Corners:
    """The flattest of the half-overlapping regions that lie wholly within ``allowed``."""
    if shape[0] > allowed.shape[0] or shape[1] > allowed.shape[1]:
        return np.empty(0, np.intp), np.empty(0, np.intp)
    down, across = shape[0] // 2, shape[1] // 2
    rows, columns = np.nonzero(sliding_window_view(allowed, shape)[::down, ::across].all((2, 3)))
    rows, columns = rows * down, columns * across
    order = np.argsort(regions(smooth, (rows, columns), shape).var((1, 2)), kind="stable")
    kept = order[: min(int(np.ceil(len(order) * FLAT_SHARE)), MOST_REGIONS)]
    return rows[kept], columns[kept]


class NoisePower:
    """Gathers regions, of any pixel size. Each loses its second-order trend first."""

    def __init__(self) -> None:
        self.regions = 0
        self._variance = 0.0
        self._power, self._cells = np.zeros((2, RINGS))

    def add(self, found: Plane, spacing_mm: Point, *, spectrum: bool = True) -> None:
        count, height, width = found.shape
        if not count:
            return
        trend = _trend_basis(height, width)
        flat = found.reshape(count, -1).astype(np.float64)
        noise = (flat - flat @ trend @ trend.T).reshape(found.shape)
        self.regions += count
        self._variance += float(np.square(noise).sum()) / (height * width - trend.shape[1])
        if not spectrum:
            return
        # Zeros around the region sample the spectrum finely enough for every ring to have a value.
        size = [
            max(n, round(10 / RING_LP_CM / mm)) for n, mm in zip((height, width), spacing_mm, strict=True)
        ]
        power = np.square(np.abs(fft.fft2(noise, size))).sum(0) * np.prod(spacing_mm) / (height * width)
        down, across = (fft.fftfreq(n, mm / 10) for n, mm in zip(size, spacing_mm, strict=True))
        ring = np.rint(np.hypot(down[:, None], across) / RING_LP_CM).astype(int)
        seen = ring <= min(nyquist_lp_cm(spacing_mm) / RING_LP_CM, RINGS - 1)
        self._power += np.bincount(ring[seen], power[seen], RINGS)
        self._cells += np.bincount(ring[seen], minlength=RINGS) * count

    @property
    def deviation(self) -> float | None:
        """The noise in HU; None without a region."""
        return float(np.sqrt(self._variance / self.regions)) if self.regions else None

    def spectrum(self) -> tuple[Curve, Curve]:
        """Frequencies in lp/cm, up to the Nyquist limit, and the mean power at each in HU^2 mm^2."""
        (rings,) = np.nonzero(self._cells)
        return rings.astype(np.float64) * RING_LP_CM, self._power[rings] / self._cells[rings]

    @property
    def mean_lp_cm(self) -> float | None:
        """The usual single figure for the noise's texture."""
        frequency, power = self.spectrum()
        return float(frequency @ power / power.sum()) if power.sum() > 0 else None


@cache
def _trend_basis(height: int, width: int) -> Curve:
    y, x = (axis.ravel() for axis in np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j])
    basis: Curve = np.linalg.qr(np.stack([x**0, x, y, x * x, x * y, y * y], axis=1))[0]
    return basis
