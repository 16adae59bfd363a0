"""Trying a model on slices that calibration left out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.errors import ImplausibleResult
from engine.inference import Engine
from engine.kernels.conversion import Conversion
from engine.kernels.repertoire import Repertoire
from engine.models.info import KernelPath
from trainer.data.pairs import KernelPair
from trainer.data.splits import hold_out
from trainer.data.store import Item, SliceStore, evenly
from trainer.evaluation.cases import both_ways
from trainer.evaluation.probes import lesions
from trainer.evaluation.scores import rmse

LEFT_OUT_SHARE = 0.25
LESION_TOLERANCE = 0.1
BETTER_OVERALL, NO_WORSE = 0.99, 1.02  # of the error, for fine-tuning to be kept


@dataclass(frozen=True)
class Errors:
    """RMSE in HU; infinite if the check of the output refused a result."""

    to_soft: float
    to_sharp: float

    @property
    def overall(self) -> float:
        return math.sqrt(self.to_soft * self.to_sharp)

    def beats(self, other: "Errors") -> bool:
        each = self.to_soft <= NO_WORSE * other.to_soft and self.to_sharp <= NO_WORSE * other.to_sharp
        return each and self.overall < BETTER_OVERALL * other.overall


@dataclass(frozen=True)
class Sample:
    """One kernel pair's slices, in the part that is learned from and the part that is checked on."""

    train: list[Item]
    left_out: list[Item]
    how: str

    @classmethod
    def of(cls, items: list[Item], store: SliceStore, most_train: int, most_left_out: int) -> "Sample":
        if len(items) == 1:
            left, right = _halves(items[0], store)
            return cls([left], [right], "the other half of the only slice")
        split = hold_out({0.0: items}, LEFT_OUT_SHARE, seed=0)
        train, left_out = evenly(split.train[0.0], most_train), evenly(split.held_out[0.0], most_left_out)
        return cls(
            train, left_out, "other patients" if split.by_patient else "other slices of the same exams"
        )


def _halves(item: Item, store: SliceStore) -> list[Item]:
    """Cut through the middle of the object, so that both parts hold some of it."""
    images, padding = item.load()
    mass = np.cumsum((images[0] + 1000).clip(0).sum(0))
    cut = int(np.clip(np.searchsorted(mass, mass[-1] / 2), len(mass) // 3, 2 * len(mass) // 3))
    return [
        store.add(list(images[..., side]), padding[:, side], item.spacing_mm, item.patient)
        for side in (slice(cut), slice(cut, None))
    ]


def unconverted(items: Sequence[Item]) -> Errors:
    error = rmse(lambda hu, _: hu, items, to_soft=True)
    return Errors(error, error)


def errors(engine: Engine, to_soft: Conversion, to_sharp: Conversion, items: Sequence[Item]) -> Errors:
    def error(conversion: Conversion) -> float:
        try:
            return rmse(
                lambda hu, item: engine.convert(hu[None], item.load()[1][None], item.spacing_mm, conversion)[
                    0
                ],
                items,
                to_soft=conversion is to_soft,
            )
        except ImplausibleResult:
            return math.inf

    return Errors(error(to_soft), error(to_sharp))


def keeps_lesions(engine: Engine, path: KernelPath, items: Sequence[Item]) -> bool:
    """Whether faint lesions, added to the slices, come through both ways as the kernels' curves say."""
    cases = both_ways(engine, Repertoire(engine.model), KernelPair(path.soft, path.sharp), items)
    try:
        found = [lesion for case in cases for lesion in lesions(case)]
    except ImplausibleResult:
        return False
    return bool(found) and all(abs(lesion.error) <= LESION_TOLERANCE for lesion in found)
