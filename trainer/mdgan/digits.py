"""Handwritten digits, for the two experiments of the paper's supplement."""

import gzip
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from engine.mdgan.header import Architecture, Domain, Header
from engine.mdgan.networks import SEED_SHAPE
from trainer.errors import DataError
from trainer.mdgan.batches import Batch

CLASSES, SIDE = 10, 28


@dataclass(frozen=True)
class Digits:
    images: Tensor  # (count, 1, 28, 28), from -1 to 1
    classes: Tensor

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Every pair of MNIST's IDX files in a folder, or in its sub-folder ``mnist``."""
        folder = folder / "mnist" if (folder / "mnist").is_dir() else folder
        images, classes = (_read_idx(folder, kind, start) for kind, start in (("images", 16), ("labels", 8)))
        if len(images) != len(classes) * SIDE**2 or set(classes) != set(range(CLASSES)):
            raise DataError(
                f"{folder} holds {len(images)} pixels, {len(classes)} labels, {len(set(classes))} kinds; "
                f"expected {SIDE}x{SIDE} pixels for each label, and the digits 0 to 9"
            )
        return cls(
            torch.from_numpy(images).view(-1, 1, SIDE, SIDE) / 127.5 - 1, torch.from_numpy(classes).long()
        )

    def split(self, held_out: float, seed: int) -> tuple["Digits", "Digits"]:
        """Those to train on, and those held out."""
        order = torch.from_numpy(np.random.default_rng(seed).permutation(len(self.classes)))
        held, kept = order.tensor_split([round(held_out * len(order))])
        return Digits(self.images[kept], self.classes[kept]), Digits(self.images[held], self.classes[held])


def _read_idx(folder: Path, kind: str, start: int) -> NDArray[np.uint8]:
    files = sorted(folder.glob(f"*-{kind}-idx?-ubyte.gz"))
    if not files:
        raise DataError(
            f"found no *-{kind}-idx?-ubyte.gz in {folder}; expected MNIST's files as they are published"
        )
    try:
        return np.concatenate(
            [np.frombuffer(gzip.decompress(f.read_bytes())[start:], np.uint8) for f in files]
        )
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"cannot unpack the {kind} in {folder} ({error}); download them again") from error


def digit_header(architecture: Architecture) -> Header:
    """Section VI-A has one manifold cluster, and VI-B one for each digit."""
    names = {digit: str(digit) for digit in range(CLASSES)}
    clusters = ["digits"] if architecture.source == "vector" else names.values()
    domains = tuple(Domain(name=name, values=(0, 255), units=(-1, 1)) for name in clusters)
    return Header(architecture=architecture, domains=domains, labels=names)


def ask_for(
    classes: Tensor, architecture: Architecture, random: np.random.Generator
) -> tuple[Tensor, list[int]]:
    """The encoder's input, and the manifold clusters, that ask for these digits."""
    if architecture.source == "vector":
        return functional.one_hot(classes, CLASSES).float(), [0] * len(classes)
    return torch.from_numpy(random.standard_normal((len(classes), *SEED_SHAPE), np.float32)), classes.tolist()


@dataclass
class DigitBatches:
    digits: Digits
    architecture: Architecture
    critics: int = 1

    def batch(self, critic: int, size: int, random: np.random.Generator) -> Batch:
        chosen = torch.from_numpy(random.integers(len(self.digits.classes), size=size))
        real, classes = self.digits.images[chosen], self.digits.classes[chosen]
        sources, domains = ask_for(classes, self.architecture, random)
        regions = torch.cat(
            [torch.zeros_like(real), torch.ones_like(real)], 1
        )  # no pixel is fixed as background
        return Batch(
            sources,
            real,
            regions,
            domains,
            critic,
            functional.one_hot(classes, CLASSES).float()[..., None, None],
        )
