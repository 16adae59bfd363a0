"""Where the tissues of a slice are. All is read from the real soft-kernel image, and serves every version."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from trainer.evaluation.metrics import Image, Mask, soft_tissue
from trainer.physics.grid import Point
from trainer.physics.noise import Corners, flat_regions, region_shape

SOFT_TISSUE = "soft tissue"
AERATED_HU, GAS_HU, FAT_HU, BONE_HU = -400, -975, -30, 200
LEAST_LUNG_MM2 = 1000
REGION_MM, PHANTOM_REGION_MM = 12.0, 32.0
UNIFORM_HU = 4.0  # of smoothed pixels over a large region; no organ is so even


@dataclass(frozen=True)
class Anatomy:
    masks: dict[str, Mask]  # eroded, so that they hold no edge
    corners: Corners  # of the regions in which noise is measured
    region: tuple[int, int]

    @classmethod
    def of(cls, soft_hu: Image, padding: Mask, spacing_mm: Point) -> "Anatomy":
        smooth = ndimage.gaussian_filter(soft_hu, 1.5)
        tissue = soft_tissue(soft_hu, padding)
        masks = {
            "lung": _eroded(_lungs(smooth, padding, spacing_mm), 3),
            SOFT_TISSUE: tissue,
            "fat": tissue & _eroded(smooth < FAT_HU, 2),
            "muscle and organs": tissue & _eroded(smooth >= FAT_HU, 2),
            "bone": _eroded((soft_hu > BONE_HU) & ~padding, 2),
        }
        region = region_shape(PHANTOM_REGION_MM, spacing_mm)
        corners = flat_regions(smooth, tissue, region)
        spreads = (smooth[r : r + region[0], c : c + region[1]].std() for r, c in zip(*corners, strict=True))
        if sum(spread < UNIFORM_HU for spread in spreads) < 8:
            region = region_shape(REGION_MM, spacing_mm)
            corners = flat_regions(smooth, tissue, region)
        return cls(masks, corners, region)


def enclosed(wall: Mask, padding: Mask) -> Mask:
    """What a wall shuts off from the border of the field of view."""
    labels, _ = ndimage.label(np.pad(~wall | padding, 1, constant_values=True))
    inside: Mask = ((labels != labels[0, 0]) & (labels > 0))[1:-1, 1:-1]
    return inside


def _lungs(smooth: Image, padding: Mask, spacing_mm: Point) -> Mask:
    """Large aerated areas inside the body. Thin walls, as of the couch, do not count, nor does plain gas."""
    body = ndimage.maximum_filter(_eroded(smooth > AERATED_HU, 3), 7).astype(bool)
    labels, count = ndimage.label(enclosed(body, padding) & (smooth <= AERATED_HU))
    pixels = np.bincount(labels.ravel(), minlength=count + 1)
    gas = np.bincount(labels[smooth < GAS_HU], minlength=count + 1)
    lung = (pixels * np.prod(spacing_mm) >= LEAST_LUNG_MM2) & (gas < 0.6 * pixels)
    lung[0] = False
    found: Mask = lung[labels]
    return found


def _eroded(mask: Mask, pixels: int) -> Mask:
    return ndimage.minimum_filter(mask, 2 * pixels + 1).astype(bool)
