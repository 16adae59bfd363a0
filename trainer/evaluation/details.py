"""What a report shows beyond the figures of every evaluation. It keeps all that it needs of the pixels."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from engine.models.info import SHARP, SOFT
from trainer.data.store import SOFT_PLANE, Item, evenly
from trainer.evaluation.anatomy import Anatomy
from trainer.evaluation.cases import Case
from trainer.evaluation.checks import Check, against_truth, on_known_objects
from trainer.evaluation.interpolation import BETAS, Sweep, sweep
from trainer.evaluation.metrics import Image, Mask
from trainer.evaluation.readings import Readings
from trainer.physics import mtf, targets
from trainer.physics.grid import Point, around
from trainer.physics.mtf import Mtf, Target

MOST_SEARCHED, MOST_MEASURED = 200, 8  # slices, for a wire or an edge
SHOWN_BETAS = (SHARP, 0.2, 0.4, 0.6, 0.8, SOFT)
Sightings = list[tuple[Item, Target]]


@dataclass(frozen=True)
class Resolution:
    target: Target
    slices: int
    curves: dict[str, Mtf]  # of each version
    pictures: dict[str, Image]


@dataclass(frozen=True)
class Details:
    slice: dict[str, Image]  # one slice in each version
    padding: Mask
    anatomy: Anatomy
    spacing_mm: Point
    betas: dict[float, Image]  # that slice at SHOWN_BETAS
    sweep: Sweep
    resolution: Resolution | None
    checks: list[Check]


def find_test_object(pairs: Sequence[Item]) -> Sightings:
    """The best wire or edge in the real soft images, in each slice that shows it."""
    seen: Sightings = []
    for item in evenly(pairs, MOST_SEARCHED):
        images, padding = item.load()
        seen += [
            (item, found) for found in targets.find_targets(images[SOFT_PLANE], padding, item.spacing_mm)
        ]
    chosen = targets.best([target for _, target in seen])
    alike = [(item, target) for item, target in seen if chosen and targets.alike(target, chosen)]
    return alike[:MOST_MEASURED]


def details(case: Case, readings: Mapping[str, Readings], sightings: Sightings) -> Details:
    (item,) = evenly(case.pairs, 1)
    source, _, padding = case.load(item)
    path = {
        beta: replace(case, conversion=replace(case.conversion, beta=beta)).convert(
            source, padding, item.spacing_mm
        )
        for beta in BETAS
    }
    soft = item.load()[0][SOFT_PLANE]
    return Details(
        case.versions(item),
        padding,
        Anatomy.of(soft, padding, item.spacing_mm),
        item.spacing_mm,
        {beta: path[beta] for beta in SHOWN_BETAS},
        sweep([(soft, padding)], lambda _, beta: path[beta]),
        _resolution(case, sightings) if sightings else None,
        against_truth(case, readings) + on_known_objects(case),
    )


def _resolution(case: Case, sightings: Sightings) -> Resolution:
    curves, pictures = defaultdict[str, list[Mtf]](list), dict[str, Image]()
    for item, target in sightings:
        box, _ = around(item.spacing_mm, target.centre_mm, target.reach_mm)
        for name, image in case.versions(item).items():
            curves[name].append(mtf.measure(image, item.spacing_mm, target))
            pictures.setdefault(name, np.array(image[box]))
    means = {name: Mtf.mean(found) for name, found in curves.items()}
    return Resolution(sightings[0][1], len(sightings), means, pictures)
