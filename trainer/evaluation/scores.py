"""Scoring any way of converting against paired slices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from trainer.data.store import SHARP_PLANE, SOFT_PLANE, Item
from trainer.evaluation import metrics
from trainer.evaluation.metrics import Image

Converter = Callable[[Image, Item], Image]  # one slice with its padding filled, and the item that it is from


@dataclass(frozen=True)
class Scores:
    """One value for each slice, so that methods can be compared slice by slice."""

    squared_error: list[float]
    pixels: list[float]
    psnr: list[float]
    ssim: list[float]
    tissue_error: list[float]  # summed over soft tissue
    tissue_pixels: list[float]

    @property
    def rmse(self) -> float:
        return float(np.sqrt(sum(self.squared_error) / sum(self.pixels)))

    @property
    def slice_rmse(self) -> list[float]:
        return [
            float(np.sqrt(error / pixels))
            for error, pixels in zip(self.squared_error, self.pixels, strict=True)
        ]

    @property
    def tissue_bias(self) -> float:
        """How much higher soft tissue reads than in the real target, in HU."""
        return sum(self.tissue_error) / max(sum(self.tissue_pixels), 1)


def planes(to_soft: bool) -> tuple[int, int]:
    """The source and the target plane of a pair."""
    return (SHARP_PLANE, SOFT_PLANE) if to_soft else (SOFT_PLANE, SHARP_PLANE)


def score(convert: Converter, pairs: Sequence[Item], *, to_soft: bool) -> Scores:
    source, target = planes(to_soft)
    window = metrics.SOFT_WINDOW if to_soft else metrics.SHARP_WINDOW
    rows = []
    for item in pairs:
        images, padding = item.load()
        converted, truth = convert(images[source], item).round(), images[target]
        tissue = metrics.soft_tissue(images[SOFT_PLANE], padding)
        rows.append(
            (
                *metrics.squared_error(converted, truth, padding),
                metrics.psnr(converted, truth, padding, window),
                metrics.ssim(converted, truth, padding, window),
                float((converted - truth)[tissue].sum()),
                int(tissue.sum()),
            )
        )
    return Scores(*map(list, zip(*rows, strict=True)))


def rmse(convert: Converter, pairs: Sequence[Item], *, to_soft: bool) -> float:
    """The RMSE alone, which is far quicker than all scores."""
    source, target = planes(to_soft)
    loaded = ((item, *item.load()) for item in pairs)
    return metrics.pooled_rmse(
        (convert(images[source], item).round(), images[target], padding) for item, images, padding in loaded
    )
