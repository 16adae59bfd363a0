"""Positions on a grid of pixels, in millimetres from the middle of the first pixel."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

Plane = NDArray[np.floating]
Curve = NDArray[np.float64]
Point = tuple[float, float]  # down, across; a pixel spacing has the same form


def distances(shape: tuple[int, ...], spacing_mm: Point, centre_mm: Point) -> Curve:
    down, across = (np.arange(n) * mm - at for n, mm, at in zip(shape, spacing_mm, centre_mm, strict=True))
    result: Curve = np.hypot(down[:, None], across)
    return result


def around(spacing_mm: Point, centre_mm: Point, reach_mm: float) -> tuple[tuple[slice, ...], Point]:
    """The box of pixels within reach of a point, and where the point lies in that box."""
    box = tuple(
        slice(max(int((at - reach_mm) / mm), 0), int((at + reach_mm) / mm) + 2)
        for at, mm in zip(centre_mm, spacing_mm, strict=True)
    )
    return box, (centre_mm[0] - box[0].start * spacing_mm[0], centre_mm[1] - box[1].start * spacing_mm[1])


def disc(distance_mm: Plane, radius_mm: float, blur_mm: float) -> Curve:
    """1 inside and 0 outside, with the edge of a Gaussian blur."""
    result: Curve = special.ndtr((radius_mm - distance_mm.astype(np.float64)) / blur_mm)
    return result


def nyquist_lp_cm(spacing_mm: Point) -> float:
    return 5 / max(spacing_mm)
