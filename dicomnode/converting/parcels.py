"""The unit of work of the command, the node and a cluster. This module imports no torch."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from engine.pipeline import DerivedImage, Plan

OnFile = Callable[[int], None]  # is told the index of each file before it is read
OnImages = Callable[[int, tuple[DerivedImage, ...]], None]  # a file's index, and a slice under each plan


@dataclass(frozen=True)
class Parcel:
    """A few files of one series, and what to make of them."""

    model: Path
    plans: tuple[Plan, ...]
    files: tuple[Path, ...]
    done: frozenset[tuple[int, int]] = frozenset()  # frames to leave out, as (index of the file, frame)
    cores: int = 1  # to use, where that is more than its worker's share


@dataclass(frozen=True)
class Receipt:
    digests: list[str]  # the ``pixel_digest`` of each file; none if frames were left out
    device: str


@dataclass(frozen=True)
class Capacity:
    device: str
    batch_size: int
    workers: int = 1  # processes to run on this machine
    slots: int = 1  # parcels that one process converts at a time


class Converter(Protocol):
    def convert(self, parcel: Parcel, on_file: OnFile, on_images: OnImages) -> Receipt:
        """``UnreadableImage`` and ``NotConvertible`` are about the file that ``on_file`` was told last."""


def discreet(error: BaseException) -> str:
    """An unexpected error by its kind and place alone: a library's message may quote a patient's name."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"the conversion raised {type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
