"""What each version of a series reads, beside the real target: errors, CT numbers, noise and emphysema."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from statistics import mean

import numpy as np

from trainer.data.store import SOFT_PLANE
from trainer.evaluation import metrics
from trainer.evaluation.anatomy import Anatomy
from trainer.evaluation.cases import TRUE, Case
from trainer.evaluation.metrics import Image, Mask
from trainer.physics.grid import Point
from trainer.physics.noise import NoisePower, regions

LEAST_PIXELS = 200  # of a tissue, for its mean to be given
EMPHYSEMA_HU, PERCENTILE = -950, 15
LOWEST_HU, LEVELS = -1024, 2048


class Readings:
    """Gathers the slices of one version. A measure is None where the slices lack its tissue."""

    def __init__(self) -> None:
        self.noise = NoisePower()
        self.pixels: Counter[str] = Counter()
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._lung = np.zeros(LEVELS, np.int64)
        self._errors: list[tuple[float, int]] = []
        self._similarity: list[tuple[float, float]] = []

    def add(self, image: Image, anatomy: Anatomy, spacing_mm: Point, *, spectrum: bool) -> None:
        for name, mask in anatomy.masks.items():
            values = np.maximum(image[mask], LOWEST_HU)
            self.pixels[name] += values.size
            self._sums[name] += float(values.sum(dtype=np.float64))
            if name == "lung":
                levels = np.minimum(values - LOWEST_HU, LEVELS - 1).astype(int)
                self._lung += np.bincount(levels, minlength=LEVELS)
        if len(anatomy.corners[0]):
            self.noise.add(regions(image, anatomy.corners, anatomy.region), spacing_mm, spectrum=spectrum)

    def compare(self, image: Image, truth: Image, padding: Mask, window: metrics.Window | None) -> None:
        """PSNR and SSIM are taken only with a ``window``."""
        self._errors.append(metrics.squared_error(image, truth, padding))
        if window is not None:
            arguments = image, truth, padding, window
            self._similarity.append((metrics.psnr(*arguments), metrics.ssim(*arguments)))

    @property
    def rmse(self) -> float:
        total, pixels = np.sum(self._errors, axis=0)
        return float(np.sqrt(total / pixels))

    @property
    def psnr(self) -> float:
        return mean(psnr for psnr, _ in self._similarity)

    @property
    def ssim(self) -> float:
        return mean(ssim for _, ssim in self._similarity)

    def mean_hu(self, tissue: str) -> float | None:
        return self._sums[tissue] / self.pixels[tissue] if self.pixels[tissue] >= LEAST_PIXELS else None

    @property
    def laa_950(self) -> float | None:
        """The percentage of the lung below -950 HU."""
        if self.pixels["lung"] < LEAST_PIXELS:
            return None
        return float(100 * self._lung[: EMPHYSEMA_HU - LOWEST_HU].sum() / self._lung.sum())

    @property
    def perc15(self) -> float | None:
        """The CT number that 15 % of the lung lies below."""
        if self.pixels["lung"] < LEAST_PIXELS:
            return None
        return float(LOWEST_HU + np.searchsorted(self._lung.cumsum(), self._lung.sum() * PERCENTILE / 100))


def read(
    cases: Sequence[Case], *, similarity: Collection[str] = (), spectrum: bool = False
) -> list[dict[str, Readings]]:
    """The readings of each version, for cases that share their pairs. One slice is in memory at a time.

    ``similarity`` names the versions whose PSNR and SSIM are wanted, which take longer than all the rest.
    """
    found = [defaultdict[str, Readings](Readings) for _ in cases]
    for item in cases[0].pairs:
        images, padding = item.load()
        anatomy = Anatomy.of(images[SOFT_PLANE], padding, item.spacing_mm)
        for case, readings in zip(cases, found, strict=True):
            versions = case.versions(item)
            window = metrics.SOFT_WINDOW if case.to_soft else metrics.SHARP_WINDOW
            for name, image in versions.items():
                readings[name].add(image, anatomy, item.spacing_mm, spectrum=spectrum)
                if name != TRUE:
                    readings[name].compare(
                        image, versions[TRUE], padding, window if name in similarity else None
                    )
    return [dict(readings) for readings in found]


def difference(value: float | None, reference: float | None) -> float | None:
    return None if value is None or reference is None else value - reference


def missing_noise(readings: Readings, truth: Readings) -> float | None:
    """The independent noise, in HU, that a version lacks beside the real target."""
    own, real = readings.noise.deviation, truth.noise.deviation
    return None if own is None or real is None else float(np.sqrt(max(real**2 - own**2, 0)))
