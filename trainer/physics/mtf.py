"""The modulation transfer function, from a thin wire or from the edge of a round insert."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from trainer.physics.grid import Curve, Plane, Point, around, distances, nyquist_lp_cm

STEP_LP_CM, HIGHEST_LP_CM = 0.1, 25.0
WIRE_MM, BACKGROUND_MM = 5.0, 8.0  # the radius of a wire's spread, and of the ring around that
EDGE_MM = 4.0  # either side of an edge
BINS_PER_PIXEL = 5


@dataclass(frozen=True)
class Target:
    kind: Literal["wire", "edge"]
    centre_mm: Point
    radius_mm: float  # 0 for a wire
    contrast_hu: float
    to_air: bool = False

    @property
    def reach_mm(self) -> float:
        return BACKGROUND_MM if self.kind == "wire" else self.radius_mm + EDGE_MM


@dataclass(frozen=True)
class Mtf:
    """From zero frequency, where it is 1, to the pixels' Nyquist limit."""

    values: Curve

    @classmethod
    def mean(cls, curves: list["Mtf"]) -> "Mtf":
        reach = min(len(curve.values) for curve in curves)
        return cls(np.mean([curve.values[:reach] for curve in curves], axis=0))

    @property
    def lp_cm(self) -> Curve:
        return np.arange(len(self.values), dtype=np.float64) * STEP_LP_CM

    def at(self, level: float) -> float | None:
        """Where it first falls to ``level``; None if that lies beyond the Nyquist limit."""
        (below,) = np.nonzero(self.values <= level)
        if not len(below):
            return None
        pair = [below[0], below[0] - 1]
        return float(np.interp(level, self.values[pair], self.lp_cm[pair]))


def measure(hu: Plane, spacing_mm: Point, target: Target) -> Mtf:
    box, centre = around(spacing_mm, target.centre_mm, target.reach_mm)
    values, distance = hu[box].astype(np.float64), distances(hu[box].shape, spacing_mm, centre)
    per_mm = np.arange(0, min(nyquist_lp_cm(spacing_mm), HIGHEST_LP_CM), STEP_LP_CM) / 10
    if target.kind == "wire":
        transform = _of_wire(values, distance, per_mm)
    else:
        transform = _of_edge(values, distance - target.radius_mm, min(spacing_mm) / BINS_PER_PIXEL, per_mm)
    return Mtf(np.abs(transform / transform[0]))


def _of_wire(values: Curve, distance: Curve, per_mm: Curve) -> Curve:
    """The Hankel transform of the point spread, which is its Fourier transform averaged over all angles."""
    near = distance < WIRE_MM
    background = values[~near & (distance <= BACKGROUND_MM)].mean()
    spread = (values[near] - background) * _taper(distance[near] / WIRE_MM)
    transform: Curve = special.j0(2 * np.pi * np.outer(per_mm, distance[near])) @ spread
    return transform


def _of_edge(values: Curve, beyond_mm: Curve, bin_mm: float, per_mm: Curve) -> Curve:
    """A round edge meets the pixels at every phase, so its profile is sampled more finely than they are."""
    near = np.abs(beyond_mm) <= EDGE_MM
    position, profile = edge_profile(values[near], beyond_mm[near], bin_mm)
    middle = (position[1:] + position[:-1]) / 2
    line = np.diff(profile) * _taper(np.abs(middle) / EDGE_MM)
    blur_of_bins = np.sinc(per_mm * bin_mm) ** 2  # once for the mean, and once for the difference
    transform: Curve = np.abs(np.exp(-2j * np.pi * np.outer(per_mm, middle)) @ line) / blur_of_bins
    return transform


def edge_profile(values: Curve, beyond_mm: Curve, bin_mm: float) -> tuple[Curve, Curve]:
    """The mean position and the mean value of the pixels in each bin that has any."""
    _, bins, counts = np.unique(np.floor(beyond_mm / bin_mm), return_inverse=True, return_counts=True)
    return np.bincount(bins, beyond_mm) / counts, np.bincount(bins, values) / counts


def _taper(share: Curve) -> Curve:
    """1 up to 0.6, then half a cosine to 0 at 1. It keeps distant noise out."""
    weight: Curve = (1 + np.cos(np.pi * ((share - 0.6) / 0.4).clip(0, 1))) / 2
    return weight
