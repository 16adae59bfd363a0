"""Whether an image has the shape of its label map, and elastic deformation to put that to the test."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from engine.mdgan.grid import Volume
from engine.mdgan.header import Domain, Floats

Mask = NDArray[np.bool_]

SKIN_HU = -500.0
THRESHOLDS = np.arange(0.02, 0.21, 0.02)  # of a domain's brightness, where it has no units
SHIFT_MM, SMOOTH_MM = 12.0, 80.0  # the deviation of the displacements, and the distance between them
_IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


def outline(slices: Floats, threshold: float) -> Mask:
    """The largest connected thing above the threshold, with the holes of each slice filled."""
    parts = ndimage.label(slices > threshold)[0]
    sizes = np.bincount(parts.ravel(), minlength=2)
    outside = ndimage.label(
        np.pad(parts != sizes[1:].argmax() + 1, ((0,), (1,), (1,)), constant_values=True), _IN_PLANE
    )[0]
    filled: Mask = (outside != outside[:, :1, :1])[:, 1:-1, 1:-1]
    return filled


def dice(first: Mask, second: Mask) -> float:
    return 2 * int(np.count_nonzero(first & second)) / int(np.count_nonzero(first) + np.count_nonzero(second))


def skin_threshold(domain: Domain, real: Iterable[tuple[Floats, Mask]]) -> float:
    """Halfway from air to water in CT. Elsewhere, whichever finds the labelled body best in real images."""
    if domain.modality == "CT":
        return SKIN_HU
    candidates = THRESHOLDS * domain.values[-1]
    scores = [[dice(outline(image, one), body) for one in candidates] for image, body in real]
    return float(candidates[np.mean(scores, 0).argmax()])


def deform(labels: Volume, seed: int) -> Volume:
    """Bend a label map by a smooth random field."""
    shape, spacing = np.array(labels.voxels.shape), np.linalg.norm(labels.affine[:3, :3], axis=0)
    knots = np.ceil(shape * spacing / SMOOTH_MM).astype(int) + 1
    field = np.random.default_rng(seed).normal(0, SHIFT_MM, (3, *knots)).astype(np.float32)
    for axis, (side, count) in enumerate(zip(shape, knots, strict=True), 1):
        spline = ndimage.zoom(np.eye(count, dtype=np.float32), (side / count, 1), mode="nearest")
        field = np.moveaxis(np.tensordot(spline, field, (1, axis)), 0, axis)
    places = (
        np.indices(labels.voxels.shape, np.float32) + field / spacing.astype(np.float32)[:, None, None, None]
    )
    return Volume(ndimage.map_coordinates(labels.voxels, places, order=0, mode="nearest"), labels.affine)
