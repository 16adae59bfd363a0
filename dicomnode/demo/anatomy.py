"""A made-up chest in HU, before any scanner blurs it. Lengths are in mm, with y toward the back."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Image = NDArray[np.float32]
Points = NDArray[np.float64]

SIZE = 1024
FIELD_OF_VIEW = 360.0
PIXEL = FIELD_OF_VIEW / SIZE
AIR, LUNG, FAT, MUSCLE, BLOOD, MARROW, CORTEX = -1000, -860, -100, 50, 45, 220, 900

_AXIS = ((np.arange(SIZE) - (SIZE - 1) / 2) * PIXEL).astype(np.float32)
_GENERATIONS = 12  # of vessels, from the hilum outward
_HALF_HEIGHT = 36.0  # of the part of the lungs that holds vessels


def chest_slices(positions: Sequence[float], thickness: float, rng: np.random.Generator) -> Iterator[Image]:
    """One (SIZE, SIZE) image for each position along the patient."""
    body, lungs = _body(rng)
    trees = [
        list(_vessel_tree(lungs & (side * _AXIS > 0), hilum, rng))
        for side, hilum in ((-1, (-36, -6, 3)), (-1, (-30, 4, -6)), (1, (40, 2, -3)), (1, (38, 6, 8)))
    ]
    bend = _bend()
    for z in positions:
        blood = np.zeros((SIZE, SIZE), np.float32)  # the part of each voxel that a vessel fills
        for tree in trees:
            for centres, radius in tree:
                _stamp(blood, centres, radius, z, thickness)
        _stamp(blood, np.array([[-92.0, 44.0, 0.0]]), 4.5, z, thickness)  # a nodule
        yield np.where(lungs, body + blood * (BLOOD - body), body).take(bend)


def _bend() -> NDArray[np.intp]:
    """Where each pixel is taken from, so that the body is neither symmetric nor made of plain ovals."""
    x, y = np.meshgrid(_AXIS, _AXIS)
    inside = np.clip((118 - y) / 40, 0, 1)  # the table keeps its shape
    across = x + inside * (2.5 * np.sin(y / 31 + 1) - x * y / 2600 + 0.9 * np.sin(y / 9 + x / 14))
    down = 0.92 * y + inside * (2.5 * np.cos(x / 24 + 0.3) * -y / 90 + 0.9 * np.sin(x / 10 - y / 15))
    rows, columns = (np.rint(place / PIXEL + SIZE / 2).astype(int) for place in (down, across))
    return np.asarray(np.ravel_multi_index((rows, columns), (SIZE, SIZE), mode="clip"))


def _oval(x: float, y: float, half_width: float, half_depth: float, power: float = 2) -> NDArray[np.bool_]:
    across, down = np.abs((_AXIS - x) / half_width) ** power, np.abs((_AXIS - y) / half_depth) ** power
    return np.asarray(across[None, :] < 1 - down[:, None])


def _smooth(mask: NDArray[np.bool_], millimetres: float) -> NDArray[np.bool_]:
    """Round off the corners of a shape."""
    width = round(2 * millimetres / PIXEL) | 1
    return np.asarray(
        ndimage.uniform_filter(ndimage.uniform_filter(mask.astype(np.float32), width), width) > 0.5
    )


def _texture(rng: np.random.Generator, millimetres: float) -> Image:
    """Random structure of about this size, with a standard deviation of 1."""
    coarse = ndimage.gaussian_filter(rng.standard_normal((SIZE // 2,) * 2), millimetres / PIXEL / 2)
    return np.asarray((coarse / coarse.std()).repeat(2, 0).repeat(2, 1), np.float32)


def _body(rng: np.random.Generator) -> tuple[Image, NDArray[np.bool_]]:
    """Everything but the lungs' vessels, at the level of the main bronchi; and where the lungs are."""
    hu = np.full((SIZE, SIZE), AIR, np.float32)
    hu[_oval(0, -290, 420, 420) & ~_oval(0, -290, 418, 418) & _oval(0, 110, 150, 60, 8)] = 250  # the table
    hu[_oval(0, 4, 166, 114, 2.5)] = MUSCLE  # skin
    hu[_oval(0, 4, 164.5, 112.5, 2.5)] = FAT
    hu[_oval(0, 6, 154, 104, 2.5)] = MUSCLE
    hu[_oval(0, 5, 145, 97, 2.4) & ~_oval(0, 5, 142, 95, 2.4)] = FAT
    cavity = _oval(0, 4, 128, 84, 2.3)
    hu[cavity] = FAT

    vessels = _oval(-6, -36, 18, 18) | _oval(24, -28, 16, 19) | _oval(-30, -22, 9, 11) | _oval(27, 38, 13, 13)
    vessels |= _smooth(_oval(-8, -6, 36, 9) | _oval(34, -2, 16, 15) | _oval(22, -18, 13, 14), 4)
    middle = _oval(4, -30, 45, 38) | _oval(6, 10, 38, 26) | _oval(27, 38, 15, 15) | _oval(0, 62, 22, 36)
    lungs = _smooth(cavity & ~middle & ~_oval(2, -70, 5, 30) & ~_oval(0, 88, 34, 16), 6)
    hu[vessels | _oval(2, 31, 7, 5)] = BLOOD
    hu[lungs] = (LUNG + 0.35 * _AXIS[:, None] + 22 * _texture(rng, 0.6))[lungs]  # denser toward the back

    airways = [
        (-20, 15, 9, 6.5),
        (15, 15, 10, 6),
        (-52, -8, 2.4, 2.4),
        (-60, 26, 2.6, 2.2),
        (-78, -22, 1.5, 1.5),
    ]
    for x, y, width, depth in [*airways, (62, -6, 2.2, 2.6), (66, 36, 2, 2), (88, 8, 1.4, 1.4)]:
        wall = _oval(x, y, width + 1, depth + 1)
        hu[wall], lungs[wall] = BLOOD, False
        hu[_oval(x, y, width, depth)] = AIR

    bone = _smooth(_bones(), 1.5) & ~_oval(0, 77, 8, 7.5)
    marrow = ndimage.minimum_filter(bone, 7)
    hu[bone] = CORTEX
    hu[marrow] = (MARROW + 110 * _texture(rng, 0.45))[marrow]
    hu[_oval(0, 77, 8, 7.5)] = 20  # the spinal canal
    return hu, lungs


def _bones() -> NDArray[np.bool_]:
    spine = _oval(0, 55, 16, 15) | _oval(0, 77, 13, 12) | _oval(0, 88, 28, 4.5) | _oval(0, 97, 3.5, 11)
    cage = _oval(0, 4, 137, 92.5, 2.3) & ~_oval(0, 4, 129.5, 85.5, 2.3)
    ribs = np.zeros_like(cage)
    for x, y, length in ((50, 85, 17), (104, 61, 13), (133, 12, 11), (118, -39, 10), (72, -74, 10)):
        ribs |= _oval(x, y, length, length)
    return np.asarray(spine | cage & (ribs | ribs[:, ::-1]) | _oval(0, -88, 15, 6, 3))


def _vessel_tree(
    lung: NDArray[np.bool_], hilum: tuple[float, float, float], rng: np.random.Generator
) -> Iterator[tuple[Points, float]]:
    """Grow vessels by halving the volume that each one feeds. Yields a generation's points and radius."""
    rows, columns = np.nonzero(lung)
    chosen = rng.integers(len(rows), size=2**_GENERATIONS)
    heights = rng.uniform(-_HALF_HEIGHT, _HALF_HEIGHT, len(chosen))
    fed = np.stack([_AXIS[columns[chosen]], _AXIS[rows[chosen]], heights], -1)[None]  # (vessels, points, 3)
    starts = np.array([hilum], np.float64)
    for generation in range(_GENERATIONS):
        direction = np.ptp(fed, axis=1) ** 3 * rng.uniform(-1, 1, (len(fed), 3))
        order = np.argsort(np.einsum("vpc,vc->vp", fed, direction), axis=1)
        fed = np.take_along_axis(fed, order[..., None], axis=1).reshape(2 * len(fed), -1, 3)
        starts = starts.repeat(2, axis=0)
        steps = 0.42 * (fed.mean(axis=1) - starts)
        radius = 3.4 * 0.82**generation
        count = round(np.linalg.norm(steps, axis=1).max() / max(radius / 3, PIXEL)) + 2
        yield (starts + np.linspace(0, 1, count)[:, None, None] * steps).reshape(-1, 3), radius
        starts = starts + steps


def _stamp(blood: Image, centres: Points, radius: float, z: float, thickness: float) -> None:
    """Add balls to a slice, each pixel by the share of the slice's thickness that they fill."""
    centres = centres[np.abs(centres[:, 2] - z) < thickness / 2 + radius]
    reach = np.arange(-int(radius / PIXEL) - 1, int(radius / PIXEL) + 2)
    x, y, height = (centres[:, axis, None, None] for axis in range(3))  # each (balls, 1, 1)
    columns = np.rint(x / PIXEL + SIZE / 2).astype(int) + reach[None, None, :]
    rows = np.rint(y / PIXEL + SIZE / 2).astype(int) + reach[None, :, None]
    half = np.sqrt(np.maximum(radius**2 - (_AXIS[columns] - x) ** 2 - (_AXIS[rows] - y) ** 2, 0))
    inside = np.minimum(height + half, z + thickness / 2) - np.maximum(height - half, z - thickness / 2)
    np.maximum.at(blood, (rows, columns), (inside / thickness).astype(np.float32))
