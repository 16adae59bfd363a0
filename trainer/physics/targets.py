"""Finding a phantom's wires and round edges. The tests are strict, so that no vessel or airway passes."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, optimize

from trainer.physics.grid import Curve, Plane, Point, around, disc, distances
from trainer.physics.mtf import BACKGROUND_MM, EDGE_MM, WIRE_MM, Target, edge_profile

LEAST_CONTRAST_HU = 300
LEVELS_HU = (-500, 400)  # between air and plastic, and between plastic and bone
SATURATED_HU = 3071
WIDEST_WIRE_MM = 2.2  # at half its height, in a soft kernel
SMALLEST_RADIUS_MM = 5.0
UNEVEN_SHARE = 0.025  # of the contrast: noise and all else that is not the target
MOST_PEAKS, MOST_FITTED_PIXELS = 48, 1500


def find_targets(hu: Plane, padding: NDArray[np.bool_], spacing_mm: Point) -> list[Target]:
    smooth = ndimage.gaussian_filter(hu, [min(0.4 / mm, 2) for mm in spacing_mm])
    found = [
        *(_wire(hu, spacing_mm, centre) for centre in _peaks(smooth, spacing_mm)),
        *(_edge(hu, spacing_mm, *circle) for circle in _circles(smooth, spacing_mm)),
    ]
    return [target for target in found if target and _in_view(target, padding, spacing_mm)]


def best(targets: Sequence[Target]) -> Target | None:
    """A wire before an edge. An edge to air comes last, since scanners clip its undershoot."""
    return max(targets, key=lambda t: (t.kind == "wire", not t.to_air, t.contrast_hu), default=None)


def alike(one: Target, other: Target) -> bool:
    """Whether these are one object, in different slices."""
    sizes = [one.radius_mm, one.contrast_hu], [other.radius_mm, other.contrast_hu]
    return one.kind == other.kind and bool(np.allclose(*sizes, rtol=0.15))


def _in_view(target: Target, padding: NDArray[np.bool_], spacing_mm: Point) -> bool:
    extent = np.multiply(np.subtract(padding.shape, 1), spacing_mm)
    if min(*target.centre_mm, *(extent - target.centre_mm)) < target.reach_mm:
        return False
    return not padding[distances(padding.shape, spacing_mm, target.centre_mm) <= target.reach_mm].any()


def _peaks(smooth: Plane, spacing_mm: Point) -> Iterator[Point]:
    size = [2 * round(WIRE_MM / mm) + 1 for mm in spacing_mm]
    height = smooth - ndimage.uniform_filter(smooth, size)
    peaks = np.argwhere((smooth == ndimage.maximum_filter(smooth, size)) & (height > LEAST_CONTRAST_HU / 2))
    for row, column in peaks[np.argsort(-height[tuple(peaks.T)])][:MOST_PEAKS]:
        yield row * spacing_mm[0], column * spacing_mm[1]


def _wire(hu: Plane, spacing_mm: Point, peak_mm: Point) -> Target | None:
    box, within = around(spacing_mm, peak_mm, BACKGROUND_MM)
    distance = distances(hu[box].shape, spacing_mm, within)
    ring = hu[box][(distance >= WIRE_MM * 0.7) & (distance <= BACKGROUND_MM)]
    if len(ring) < 20:
        return None
    spread = (hu[box] - ring.mean()) * (distance < WIRE_MM)
    height = float(spread.max())
    # In air or lung the undershoot is clipped; at the top of the scale, the peak.
    clipped = ring.mean() < -500 or (hu[box] == SATURATED_HU).sum() > (hu[box] > SATURATED_HU).sum()
    if height < LEAST_CONTRAST_HU or ring.std() > UNEVEN_SHARE * height or clipped:
        return None
    if distance[spread > height / 2].max() > WIDEST_WIRE_MM / 2:
        return None
    middle = np.array(ndimage.center_of_mass((spread - height / 5).clip(0))) * spacing_mm
    row, column = middle + peak_mm - within
    return Target("wire", (float(row), float(column)), 0, height)


def _circles(smooth: Plane, spacing_mm: Point) -> Iterator[tuple[Point, float]]:
    """The bright and the dark areas whose outlines are about round."""
    for mask in (side for level in LEVELS_HU for side in (smooth > level, smooth <= level)):
        labels, _ = ndimage.label(mask)
        for label, box in enumerate(ndimage.find_objects(labels), 1):
            sides = [(axis.stop - axis.start) * mm for axis, mm in zip(box, spacing_mm, strict=True)]
            radius = sum(sides) / 4
            if radius < SMALLEST_RADIUS_MM or abs(sides[0] - sides[1]) > 2 * max(spacing_mm) + radius / 50:
                continue
            area = ndimage.binary_fill_holes(labels[box] == label).sum() * np.prod(spacing_mm)
            if abs(area / (np.pi * radius**2) - 1) < 0.15:
                row, column = np.array([axis.start + axis.stop - 1 for axis in box]) * spacing_mm / 2
                yield (row, column), radius


def _edge(hu: Plane, spacing_mm: Point, centre_mm: Point, radius_mm: float) -> Target | None:
    band = np.abs(distances(hu.shape, spacing_mm, centre_mm) - radius_mm) <= EDGE_MM
    every = max(int(band.sum()) // MOST_FITTED_PIXELS, 1)
    places, values = np.argwhere(band)[::every] * spacing_mm, hu[band][::every].astype(np.float64)

    def misfit(guess: Curve) -> Curve:
        row, column, radius, blur, outside, step = guess
        distance = np.hypot(*(places - [row, column]).T)
        result: Curve = outside + step * disc(distance, radius, abs(blur) + 1e-3) - values
        return result

    inner = np.hypot(*(places - centre_mm).T) < radius_mm
    outside = np.median(values[~inner])
    start = [*centre_mm, radius_mm, 0.5, outside, np.median(values[inner]) - outside]
    row, column, radius, _, outside, step = optimize.least_squares(
        misfit, start, x_scale="jac", max_nfev=20
    ).x
    beyond = np.hypot(*(places - [row, column]).T) - radius
    uneven = values - np.interp(beyond, *edge_profile(values, beyond, min(spacing_mm) / 2))
    if abs(step) < LEAST_CONTRAST_HU or uneven.std() > UNEVEN_SHARE * abs(step):
        return None
    to_air = bool(min(outside, outside + step) < -900)
    return Target("edge", (float(row), float(column)), float(radius), float(abs(step)), to_air)
