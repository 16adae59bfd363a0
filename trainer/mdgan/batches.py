"""Batches to learn from."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from engine.mdgan.grid import Grid
from engine.mdgan.header import Header
from trainer.mdgan.subjects import Subject

JITTER = 0.3  # of the window, each way from the middle of the body


class Batch(NamedTuple):
    sources: Tensor  # what the encoder is given
    real: Tensor  # (batch, 1, rows, columns), from -1 to 1
    regions: Tensor  # one-hot (batch, labels, rows, columns); all zero outside the field of view
    domains: list[int]  # the manifold network of each image
    critic: int  # the discriminator of the batch
    targets: Tensor  # what it should say of the real images: (batch, outputs, 1, 1)


class Source(Protocol):
    critics: int

    def batch(self, critic: int, size: int, random: np.random.Generator) -> Batch: ...


class _Stack:
    """One subject's slices at the working pixel size."""

    def __init__(self, subject: Subject, header: Header, domain: int) -> None:
        image, labels = subject.read()
        grid = Grid(labels, header.plane, header.spacing_mm)
        self.maps = grid.maps(labels.voxels, list(header.labels))
        self.images = grid.image(subject.to_units(image, header.domains[domain])).half()
        # A slice is drawn as often as it has labels, so the few that show small organs are not swamped.
        present = (self.maps[:, 1:].amax((2, 3)) > 0).sum(1).numpy() + 1e-9
        self.chances = present / present.sum()

    def window(self, shape: tuple[int, int], random: np.random.Generator) -> Tensor:
        """An image and its maps, (1 + labels, rows, columns), with zeros beyond the field of view."""
        index = random.choice(len(self.chances), p=self.chances)
        both = torch.cat([self.images[index].float(), self.maps[index] / 255])
        body = 1.001 - both[1]
        margins = []
        for profile, side in ((body.sum(0), shape[1]), (body.sum(1), shape[0])):
            middle = float(profile @ torch.arange(len(profile), dtype=profile.dtype) / profile.sum())
            start = round(middle + side * (random.uniform(-JITTER, JITTER) - 0.5))
            start = min(max(start, min(len(profile) - side, 0)), max(len(profile) - side, 0))
            margins += [-start, start + side - len(profile)]
        return functional.pad(both, margins)


class Slices:
    """Windows on the training subjects of each domain. Every subject is drawn equally often."""

    def __init__(
        self, subjects: Sequence[Sequence[Subject]], header: Header, window: tuple[int, int]
    ) -> None:
        self.stacks = [[_Stack(one, header, domain) for one in own] for domain, own in enumerate(subjects)]
        self.window, self.critics = window, len(subjects)

    def batch(self, critic: int, size: int, random: np.random.Generator) -> Batch:
        stacks = self.stacks[critic]
        both = torch.stack(
            [stacks[one].window(self.window, random) for one in random.integers(len(stacks), size=size)]
        )
        maps = both[:, 1:].contiguous(memory_format=torch.channels_last)
        return Batch(maps, both[:, :1], maps, [critic] * size, critic, torch.ones(size, 1, 1, 1))
