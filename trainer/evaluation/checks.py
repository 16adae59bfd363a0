"""The measures that a conversion must keep within limits, whatever its RMSE."""

from collections.abc import Mapping
from dataclasses import dataclass

from trainer.data.store import evenly
from trainer.evaluation import probes
from trainer.evaluation.anatomy import SOFT_TISSUE
from trainer.evaluation.cases import CONVERTED, TRUE, Case
from trainer.evaluation.readings import Readings, difference


@dataclass(frozen=True)
class Check:
    name: str
    value: float | None  # None where the images lack what it is measured on
    limit: float  # either side of zero
    unit: str

    @property
    def met(self) -> bool:
        return self.value is None or abs(self.value) <= self.limit


def against_truth(case: Case, readings: Mapping[str, Readings]) -> list[Check]:
    own, real = readings[CONVERTED], readings[TRUE]
    noise, real_noise = own.noise.deviation, real.noise.deviation
    excess = 100 * (noise / real_noise - 1) if noise is not None and real_noise and case.to_soft else None
    return [
        Check("soft-tissue mean", difference(own.mean_hu(SOFT_TISSUE), real.mean_hu(SOFT_TISSUE)), 3, "HU"),
        Check("noise, softening", excess, 15, "%"),
        Check("LAA-950", difference(own.laa_950, real.laa_950), 1.5, "points"),
        Check("rim inside skull", probes.rim_hu(case), 5, "HU"),
    ]


def on_known_objects(case: Case) -> list[Check]:
    """These need no true image, so they can be made for any conversion."""
    (item,) = evenly(case.pairs, 1)
    errors = [100 * lesion.error for lesion in probes.lesions(case)] if case.has_filter else []
    water_mean, water_noise = probes.water(case, item.spacing_mm)
    return [
        Check("lesion contrast", max(errors, key=abs, default=None), 10, "%"),
        Check("60 mm away", probes.reach_hu(case, item), 1, "HU"),
        Check("water", water_mean, 1, "HU"),
        Check("added noise", water_noise, 1, "HU"),
        Check("to itself", probes.identity_hu(case, item), 0, "HU"),
        Check("0.4 against 0.9 mm", 100 * probes.pixel_size_mismatch(case, item), 10, "%"),
    ]
