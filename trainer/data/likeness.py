"""What the pixels of two reconstructions of one acquisition share: structure, noise and CT numbers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from engine.reading import Slice

FLOOR_HU = -1024  # where scanners clip, which no kernel explains
MATTER_HU = -400
SAME_STRUCTURE = 0.9  # the correlation of fine detail; two reconstructions reach 0.98
SAME_NOISE = 0.6  # the same where the object is flat; they reach 0.8, and a second scan about 0
SHIFT_HU, SHIFTED_CM2 = 20.0, 1.0  # makers' own offsets between kernels stay below this
EVEN_HU_PER_MM = 12.0  # beside a steeper edge, two reconstructions differ by their slice profiles
FEWEST_PIXELS = 200
OTHER_STRUCTURE = "their detail differs, as after a breath or a move"
ONLY_AIR = "they show too little besides air"
Image = NDArray[np.float32]


class Likeness(NamedTuple):
    structure: float
    noise: float | None  # None if the slices hold too little matter to tell
    shifted_cm2: float  # the area of even tissue whose CT number differs


def pixel_objection(one: Slice, other: Slice) -> str | None:
    found = likeness(one, other)
    if not found.structure >= SAME_STRUCTURE:
        return OTHER_STRUCTURE
    if found.noise is None:
        return ONLY_AIR
    if np.array_equal(one.hu, other.hu):
        return "their pixels are the same, so one is a copy under another kernel's name"
    if not found.noise >= SAME_NOISE:
        return "their noise differs, so the object was scanned twice"
    if found.shifted_cm2 > SHIFTED_CM2:
        return "their CT numbers differ in places, as in another contrast phase or energy"
    return None


def likeness(one: Slice, other: Slice) -> Likeness:
    padding, mm = one.padding | other.padding, min(one.spacing)
    inside = ~ndimage.maximum_filter(padding, 13)
    soft, sharp = (_floored(part, padding) for part in soft_first(one, other))
    images = soft, _matched(sharp, soft)
    a, b = (ndimage.gaussian_laplace(image, 1.5) for image in images)
    structure = _correlation(a[inside], b[inside])
    coarse = [ndimage.gaussian_filter(image, 1.5 / mm) for image in images]
    matter = inside & (ndimage.minimum_filter(coarse[0], 9) > MATTER_HU)
    if matter.sum() < FEWEST_PIXELS:
        return Likeness(structure, None, 0)
    slope = ndimage.maximum_filter(np.maximum(*(np.hypot(*np.gradient(image, mm)) for image in coarse)), 5)
    flat = matter & (slope <= np.quantile(slope[matter], 0.3))
    shifted = matter & (slope < EVEN_HU_PER_MM) & (np.abs(coarse[0] - coarse[1]) > SHIFT_HU)
    return Likeness(structure, _correlation(a[flat], b[flat]), float(shifted.sum() * mm * mm / 100))


def soft_first(one: Slice, other: Slice) -> tuple[Slice, Slice]:
    padding = one.padding | other.padding
    power, other_power = (np.square(np.diff(_floored(part, padding))).sum() for part in (one, other))
    return (one, other) if power <= other_power else (other, one)


def _floored(part: Slice, padding: NDArray[np.bool_]) -> Image:
    return np.where(padding, FLOOR_HU, np.maximum(part.hu, FLOOR_HU)).astype(np.float32)


def _matched(sharp: Image, soft: Image) -> Image:
    """The sharp slice through the radial gain that brings it closest to the soft one."""
    x, y = fft.dctn(np.stack([sharp, soft]), axes=(1, 2), norm="ortho")
    rows, columns = (np.arange(side) / side for side in x.shape)
    radius = np.hypot(rows[:, None], columns) * 32
    rings = np.rint(radius).astype(np.intp).ravel()
    gain = np.bincount(rings, (x * y).ravel()) / (np.bincount(rings, (x * x).ravel()) + 1e-9)
    gain[0] = 1  # no kernel changes the CT number of a large area
    result: Image = fft.idctn(x * np.interp(radius, np.arange(len(gain)), gain), norm="ortho").astype(
        np.float32
    )
    return result


def _correlation(a: Image, b: Image) -> float:
    """1 where both are blank, as in a simulation with no noise."""
    return (float(a @ b) + 1e-3) / (float(np.sqrt(float(a @ a) * float(b @ b))) + 1e-3)
