"""Shape agreement, organ values and diversity, on the label maps of held-out subjects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from engine.mdgan.grid import Grid, Volume
from engine.mdgan.header import Floats
from engine.mdgan.model import Model
from engine.mdgan.synthesis import draw, synthesize_volume, working_maps
from trainer.mdgan.shapes import deform, dice, outline, skin_threshold
from trainer.mdgan.subjects import Subject

DIVERSE_SLICES = 4

Span = tuple[float, float]


@dataclass(frozen=True)
class Shape:
    """The Dice of the body's outline for each seed."""

    domain: str
    subject: str
    real: float | None  # of the subject's own image, where that is of this domain
    generated: list[float]
    deformed: list[float]


@dataclass(frozen=True)
class Organ:
    """The lowest and highest mean value inside a label: in HU, or on the domain's scale."""

    domain: str
    label: str
    real: Span | None  # over the reference subjects
    generated: Span  # over subjects and seeds
    deformed: Span | None
    volumes: dict[str, list[float | None]]  # each mean behind those spans, in the same order for every label


@dataclass(frozen=True)
class Diversity:
    """The mean absolute difference between two images of one label map, inside the body."""

    domain: str
    seeds: float  # in HU, or on the domain's scale
    styles: float  # with the noise maps kept, so that only the style code differs


def measure_shapes(
    model: Model,
    name: str,
    reference: Sequence[Subject],
    own: Sequence[Subject],
    tested: Sequence[Subject],
    seeds: int,
) -> tuple[list[Shape], list[Organ]]:
    """``reference`` are real images of the domain to compare with, and ``own`` all of its subjects."""
    domain = model.header.domains[model.domain_number(name)]
    threshold = skin_threshold(
        domain, ((image, labels > 0) for image, labels in _real(model, name, reference))
    )
    means: dict[str, list[dict[int, float]]] = {"generated": [], "deformed": []}
    means["real"] = [_means(*pair) for pair in _real(model, name, reference)]
    shapes = []
    for subject in tested:
        labels, scores = subject.read()[1], dict[str, list[float]](generated=[], deformed=[])
        grid = _grid(model, labels)
        for seed in range(seeds):
            for kind, volume in (("generated", labels), ("deformed", deform(labels, seed))):
                image = grid.upright(synthesize_volume(volume, model, name, seed))
                upright = grid.upright(volume.voxels)
                scores[kind].append(dice(outline(image, threshold), upright > 0))
                means[kind].append(_means(image, upright))
        real = (dice(outline(image, threshold), own > 0) for image, own in _real(model, name, [subject]))
        shapes.append(Shape(name, subject.patient, next(real) if subject in own else None, **scores))
    organs = [
        Organ(
            name,
            label,
            _span(means["real"], value),
            generated,
            _span(means["deformed"], value),
            {kind: [one.get(value) for one in own] for kind, own in means.items()},
        )
        for value, label in model.header.labels.items()
        if (generated := _span(means["generated"], value))
    ]
    return shapes, organs


def measure_diversity(model: Model, name: str, tested: Sequence[Subject], seeds: int) -> Diversity:
    number = model.domain_number(name)
    styles = model.network.styles([number] * seeds, torch.Generator().manual_seed(0))
    differences: dict[bool, list[float]] = {False: [], True: []}
    for subject in tested:
        maps = telling_slices(working_maps(subject.read()[1], model)[1], DIVERSE_SLICES)
        for shared, found in differences.items():
            images = [
                in_style(model, maps, style, 0 if shared else seed) for seed, style in enumerate(styles)
            ]
            values = model.header.domains[number].to_values(torch.stack(images)[:, maps[:, :1] < 128].numpy())
            found.append(mean_difference(torch.from_numpy(values)))
    return Diversity(name, float(np.mean(differences[False])), float(np.mean(differences[True])))


def mean_difference(images: Tensor) -> float:
    """Absolute, over every pair along the first axis."""
    return float(torch.pdist(images.flatten(1), 1).mean()) / images[0].numel()


def in_style(model: Model, maps: Tensor, style: Tensor, noise_seed: int = 0) -> Tensor:
    return torch.cat(list(draw(model, maps, style[None], torch.Generator().manual_seed(noise_seed))))


def telling_slices(maps: Tensor, count: int) -> Tensor:
    """Up to ``count`` slices, spread over those that show the most labels, or one fewer."""
    shown = (maps[:, 1:].amax((2, 3)) > 127).sum(1)
    rich = (shown >= max(int(shown.max()) - 1, min(int(shown.max()), 1))).nonzero()[:, 0]
    count = min(count, len(rich))
    return maps[rich[(2 * torch.arange(count) + 1) * len(rich) // (2 * count)]]


def _grid(model: Model, labels: Volume) -> Grid:
    return Grid(labels, model.header.plane, model.header.spacing_mm)


def _real(
    model: Model, name: str, subjects: Sequence[Subject]
) -> Iterator[tuple[Floats, NDArray[np.uint16]]]:
    """Upright images and labels, in the range of values that the model has for the domain."""
    domain = model.header.domains[model.domain_number(name)]
    for subject in subjects:
        image, labels = subject.read()
        grid = _grid(model, labels)
        yield grid.upright(domain.to_values(subject.to_units(image, domain))), grid.upright(labels.voxels)


def _means(image: Floats, labels: NDArray[np.uint16]) -> dict[int, float]:
    counts, sums = np.bincount(labels.ravel()), np.bincount(labels.ravel(), image.ravel())
    return {int(value): float(sums[value] / counts[value]) for value in np.flatnonzero(counts)}


def _span(means: Sequence[dict[int, float]], value: int) -> Span | None:
    found = [one[value] for one in means if value in one]
    return (min(found), max(found)) if found else None
