"""What the node and the checker say to each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from engine.kernels.conversion import Conversion

T = TypeVar("T")
Place = tuple[list[Path], list[Path]]  # the files of the first and of the second kernel at one place


@dataclass(frozen=True)
class Direction:
    source: int  # 0 to convert the first kernel to the second, 1 for the reverse
    model: Path
    conversion: Conversion


@dataclass(frozen=True)
class Task:
    """Compare the pixels at a few places. Then, if asked, convert some of them, and keep the files."""

    places: list[Place]
    samples: int  # how many frames to take from a multi-frame file
    directions: tuple[Direction, ...] = ()
    slices: int = 0  # how many to convert
    keep_in: Path | None = None


@dataclass(frozen=True)
class Error:
    """In HU, pooled over the slices."""

    rmse: float
    unconverted_rmse: float


@dataclass(frozen=True)
class Findings:
    matches: int = 0  # slices that have a partner from the same acquisition
    covered: tuple[bool, bool] = (False, False)  # of each kernel: whether all its slices here have one
    errors: tuple[Error | str, ...] = ()  # for each direction; or why its result is unusable
    trouble: str | None = None


def spread(items: Sequence[T], count: int) -> list[T]:
    """The middle of each of ``count`` equal parts, which keeps clear of a series' ends."""
    count = min(count, len(items))
    return [items[(2 * part + 1) * len(items) // (2 * count)] for part in range(count)]
