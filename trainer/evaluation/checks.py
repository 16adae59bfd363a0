"""The measures that a conversion must keep within limits, whatever its RMSE."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial

from engine.errors import ImplausibleResult
from trainer.data.store import evenly
from trainer.evaluation import probes
from trainer.evaluation.anatomy import SOFT_TISSUE
from trainer.evaluation.cases import CONVERTED, TRUE, Case
from trainer.evaluation.readings import Readings, difference

REFUSED = math.inf  # the engine's check of its output refused the object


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
        Check("noise when softening", excess, 15, "%"),
        Check("LAA-950", difference(own.laa_950, real.laa_950), 1.5, "points"),
        Check("rim inside skull", probes.rim_hu(case), 5, "HU"),
    ]


def on_known_objects(case: Case) -> list[Check]:
    """These need no true image, so they can be made for any conversion."""
    (item,) = evenly(case.pairs, 1)
    water = cache(partial(probes.water, case, item.spacing_mm))

    def worst_lesion() -> float | None:
        found = probes.lesions(case) if case.has_filter else []
        return max((100 * lesion.error for lesion in found), key=abs, default=None)

    return [
        _probe("lesion contrast", worst_lesion, 10, "%"),
        _probe("60 mm away", lambda: probes.reach_hu(case, item), 1, "HU"),
        _probe("water", lambda: water()[0], 1, "HU"),
        _probe("added noise", lambda: water()[1], 1, "HU"),
        _probe("to itself", lambda: probes.identity_hu(case, item), 0, "HU"),
        _probe("0.4 against 0.9 mm", lambda: 100 * probes.pixel_size_mismatch(case, item), 10, "%"),
    ]


def _probe(name: str, measure: Callable[[], float | None], limit: float, unit: str) -> Check:
    try:
        return Check(name, measure(), limit, unit)
    except ImplausibleResult:
        return Check(name, REFUSED, limit, unit)
