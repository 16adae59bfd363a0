"""Known objects put through a conversion, to show that it invents nothing and erases nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, product

import numpy as np
from scipy import fft, ndimage

from engine.networks.generator import FLOOR_HU
from trainer.data.store import SOFT_PLANE, Item, evenly
from trainer.evaluation.anatomy import SOFT_TISSUE, Anatomy, enclosed
from trainer.evaluation.cases import CONVERTED, TRUE, Case
from trainer.evaluation.metrics import Image, Mask
from trainer.physics.grid import Point, around, disc, distances

# Diameter in mm and contrast in HU. The hardest come first, since a slice may have room for only a few.
LESIONS = tuple((mm, hu) for hu, mm in product((10, 100, -10, 30, -100), (3, 10, 6)))
LESIONS_APART_MM, ENOUGH_LESIONS = 24.0, 100
BLUR_MM = 0.5  # of an added object's edge: about that of a standard body kernel
CHANGE_MM, CHANGE_HU, FAR_MM = 10.0, 1000.0, 60.0
WATER_MM, CENTRE_MM, AIR_HU = 200.0, 10.0, -1000.0
FIELD_MM, PIXELS_MM, SHARED_LP_CM = 115.2, (0.4, 0.9), 5.0
SKULL_HU, LEAST_CAVITY_MM2, RIM_MM = 150, 5000, (1.5, 6.0)


@dataclass(frozen=True)
class Lesion:
    tissue: str
    diameter_mm: float
    contrast_hu: float
    predicted_hu: float  # the mean over the lesion, through the filter of the kernels' curves
    found_hu: float

    @property
    def error(self) -> float:
        return self.found_hu / self.predicted_hu - 1


def lesions(case: Case, *, lift_clipped: bool = False) -> list[Lesion]:
    """Add round lesions all over the soft tissue and lung of real slices, and see what comes through.

    A pixel that the scanner clipped at -1024 HU hides an unknown undershoot, so it stays clipped. With
    ``lift_clipped`` it gets the lesion's contrast like any other.
    """
    found: list[Lesion] = []
    for item in dict.fromkeys([*evenly(case.pairs, 2), *evenly(case.pairs, 8)]):
        if len(found) < ENOUGH_LESIONS:
            found += _lesions_in(case, item, lift_clipped)
    return found


def _lesions_in(case: Case, item: Item, lift_clipped: bool) -> list[Lesion]:
    source, _, padding = case.load(item)
    masks = Anatomy.of(item.load()[0][SOFT_PLANE], padding, item.spacing_mm).masks
    added, placed = source.copy(), []
    kinds = {tissue: cycle(LESIONS) for tissue in (SOFT_TISSUE, "lung")}
    for tissue, centre in _sites({tissue: masks[tissue] for tissue in kinds}, item.spacing_mm):
        diameter, contrast = next(kinds[tissue])
        contrast = abs(contrast) if tissue == "lung" else contrast  # nothing is darker than air
        box, within = around(item.spacing_mm, centre, diameter)
        distance = distances(added[box].shape, item.spacing_mm, within)
        added[box] += contrast * disc(distance, diameter / 2, BLUR_MM)
        placed.append((tissue, diameter, contrast, box, distance <= diameter / 2))
    if not placed:
        return []
    if not lift_clipped:
        added[source == FLOOR_HU] = FLOOR_HU
    predicted, found = (
        run(added, padding, item.spacing_mm) - run(source, padding, item.spacing_mm)
        for run in (case.filter, case.convert)
    )
    return [
        Lesion(tissue, mm, hu, float(predicted[box][inside].mean()), float(found[box][inside].mean()))
        for tissue, mm, hu, box, inside in placed
    ]


def _sites(masks: dict[str, Mask], spacing_mm: Point) -> Iterator[tuple[str, Point]]:
    free = {tissue: np.argwhere(mask[::4, ::4]) * 4 * np.array(spacing_mm) for tissue, mask in masks.items()}
    for tissue in masks:
        while len(free[tissue]):
            site = free[tissue][len(free[tissue]) // 2]
            yield tissue, (site[0], site[1])
            free = {name: at[np.hypot(*(at - site).T) >= LESIONS_APART_MM] for name, at in free.items()}


def reach_hu(case: Case, item: Item) -> float:
    """The most that a pixel moves 60 mm or more from a sharp-edged 10 mm change of 1000 HU, up or down."""
    source, _, padding = case.load(item)
    dense = np.argwhere(source >= min(-200, source.max()))
    row, column = dense[np.square(dense - dense.mean(0)).sum(1).argmin()]
    mm = item.spacing_mm
    distance = distances(source.shape, mm, (row * mm[0], column * mm[1]))
    change = np.float32(CHANGE_HU) * (distance <= CHANGE_MM / 2)
    before = case.convert(source, padding, mm)
    moved = (case.convert(source + sign * change, padding, mm) - before for sign in (1, -1))
    return max(float(np.abs(image[distance >= FAR_MM]).max(initial=0)) for image in moved)


def water(case: Case, spacing_mm: Point) -> tuple[float, float]:
    """The mean and the deviation in HU at the centre of a noiseless 200 mm disc of water."""
    shape = tuple(round(1.15 * WATER_MM / mm) for mm in spacing_mm)
    distance = distances(shape, spacing_mm, (0.575 * WATER_MM, 0.575 * WATER_MM))
    phantom = AIR_HU * (1 - disc(distance, WATER_MM / 2, BLUR_MM))
    centre = case.convert(phantom.astype(np.float32), None, spacing_mm)[distance <= CENTRE_MM / 2]
    return float(centre.mean()), float(centre.std())


def identity_hu(case: Case, item: Item) -> float:
    """The most that a pixel moves on converting the source kernel to itself."""
    source, _, padding = case.load(item)
    to_itself = replace(case, conversion=replace(case.conversion, beta=case.conversion.alpha))
    return float(np.abs(to_itself.convert(source, padding, item.spacing_mm) - source).max())


def pixel_size_mismatch(case: Case, item: Item) -> float:
    """How far the change to one object differs between 0.4 and 0.9 mm pixels, as a share of the change.

    The object is the middle of a real slice with nothing above 5 lp/cm, so both grids hold all of it.
    Its CT numbers are halved: clipping at -1024 HU aliases on the coarser grid, even after an exact filter.
    """
    source = case.load(item)[0]
    sides = [min(round(FIELD_MM / mm), n) for mm, n in zip(item.spacing_mm, source.shape, strict=True)]
    middle = source[
        tuple(slice((n - s) // 2, (n + s) // 2) for n, s in zip(source.shape, sides, strict=True))
    ]
    count = round(FIELD_MM / max(PIXELS_MM))
    lp_cm = distances((count, count), (5 / FIELD_MM, 5 / FIELD_MM), (0, 0))
    held = fft.dctn(middle.astype(np.float64) / 2, norm="forward")[:count, :count]
    held = held * ((SHARED_LP_CM - lp_cm) * 2).clip(0, 1)[: held.shape[0], : held.shape[1]]
    changes = []
    for mm in PIXELS_MM:
        image = fft.idctn(held, s=[round(FIELD_MM / mm)] * 2, norm="forward").astype(np.float32)
        change = fft.dctn(case.convert(image, None, (mm, mm)) - image, norm="forward")
        changes.append(change[:count, :count][lp_cm < SHARED_LP_CM])
    fine, coarse = changes
    return float(np.linalg.norm(fine - coarse) / max(np.linalg.norm(fine + coarse) / 2, 1e-6))


def rim_hu(case: Case) -> float | None:
    """The most that a shell 1.5 to 6 mm inside a skull differs from the true image, in its mean.

    None if no slice holds a closed skull.
    """
    edges = np.arange(RIM_MM[0], RIM_MM[1] + 0.1, 0.5)
    sums, counts = np.zeros((2, len(edges) - 1))
    for item in case.pairs:
        images, padding = item.load()
        if (depth := _depth_in_skull(images[SOFT_PLANE], padding, item.spacing_mm)) is not None:
            versions = case.versions(item)
            sums += np.histogram(depth, edges, weights=versions[CONVERTED] - versions[TRUE])[0]
            counts += np.histogram(depth, edges)[0]
    means = sums[counts > 0] / counts[counts > 0]
    return float(means[np.abs(means).argmax()]) if len(means) else None


def _depth_in_skull(soft_hu: Image, padding: Mask, spacing_mm: Point) -> Image | None:
    inside = enclosed(soft_hu > SKULL_HU, padding)
    if inside.sum() * np.prod(spacing_mm) < LEAST_CAVITY_MM2:
        return None
    return np.asarray(ndimage.distance_transform_edt(inside, spacing_mm), np.float32)
