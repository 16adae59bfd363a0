"""The paper's four-fold FID, beside its gold standard of real against real (its section IV-B)."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from engine.mdgan.model import Model
from engine.mdgan.synthesis import draw, working_maps
from trainer.mdgan.subjects import Subject


@dataclass(frozen=True)
class Fold:
    """X1 is a third of a domain's subjects, X2 the rest, and X1' is generated from X1's label maps."""

    domain: str
    fold: int
    slices: tuple[int, int]  # in X1 and X2
    gold_standard: float  # X1 against X2
    generated: float  # X1' against X2, as in the paper's figure 5
    replica: float  # X1' against X1, as in its text


@dataclass(frozen=True)
class Baseline:
    domains: tuple[str, str]
    fid: float  # between their real images


def frechet_distance(first: Tensor, second: Tensor) -> float:
    """Between Gaussians fitted to two sets of features (count, width).

    With covariances A'A and B'B, the trace of the root of their product is the sum of the singular values of
    AB', which stays exact where there are fewer images than features.
    """
    first, second = first.double(), second.double()
    a, b = (torch.linalg.qr((x - x.mean(0)) / math.sqrt(len(x) - 1), "r").R for x in (first, second))
    spread = a.square().sum() + b.square().sum() - 2 * torch.linalg.svdvals(a @ b.T).sum()
    return float((first.mean(0) - second.mean(0)).square().sum() + spread)


def thirds(count: int) -> list[list[int]]:
    """The subjects of X1 in four folds, or in as many as can differ."""
    size, order = max(round(count / 3), 1), np.random.default_rng(0).permutation(count).tolist()
    starts = (0, size, 2 * size, 3 * size + (count == 3 * size))  # the last must not come round to the first
    chosen = [sorted(order[(start + i) % count] for i in range(size)) for start in starts]
    return [one for number, one in enumerate(chosen) if one not in chosen[:number] and count > 1]


def measure_fid(
    model: Model, domains: Mapping[str, Sequence[Subject]], network: Callable[[Tensor], Tensor], slices: int
) -> tuple[list[Fold], list[Baseline]]:
    """On up to ``slices`` evenly spread slices of each subject, at the model's pixel size."""
    folds, everything, random = [], {}, torch.Generator().manual_seed(0)
    for name, subjects in domains.items():
        pairs = [_real_and_fake(model, name, subject, slices, random) for subject in subjects]
        real, fake = ([network(pair[side]) for pair in pairs] for side in (0, 1))
        everything[name] = torch.cat(real)
        for number, third in enumerate(thirds(len(subjects)), 1):
            x1, replica = (torch.cat([features[index] for index in third]) for features in (real, fake))
            x2 = torch.cat([features for index, features in enumerate(real) if index not in third])
            if min(len(x1), len(x2)) > 1:
                distances = (frechet_distance(*pair) for pair in ((x1, x2), (replica, x2), (replica, x1)))
                folds.append(Fold(name, number, (len(x1), len(x2)), *distances))
    pairings = combinations([name for name, features in everything.items() if len(features) > 1], 2)
    return folds, [Baseline((a, b), frechet_distance(everything[a], everything[b])) for a, b in pairings]


def _real_and_fake(
    model: Model, name: str, subject: Subject, slices: int, random: torch.Generator
) -> tuple[Tensor, Tensor]:
    number, (image, labels) = model.domain_number(name), subject.read()
    grid, maps = working_maps(labels, model)
    filled = maps[:, 1:].amax((1, 2, 3)).nonzero()[:, 0]
    chosen = filled[torch.linspace(0, len(filled) - 1, min(slices, len(filled))).round().long()]
    styles = model.network.styles([number] * len(chosen), random)
    fake = [
        next(draw(model, one[None], style[None], random))
        for one, style in zip(maps[chosen], styles, strict=True)
    ]
    return grid.image(subject.to_units(image, model.header.domains[number]))[chosen], torch.cat(fake)
