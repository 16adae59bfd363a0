"""Hounsfield units back to stored values: rounded, never wrapped, and with the source's padding."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from engine.errors import DicomnodeError
from engine.reading.decoding import Stored
from engine.reading.slices import PADDING_BELOW_HU, Slice

_SIGNED, _UNSIGNED = np.iinfo(np.int16), np.iinfo(np.uint16)


@dataclass(frozen=True, eq=False)
class StoredPixels:
    values: Stored  # (rows, columns), 16 bits
    slope: float
    intercept: float
    declared_padding: tuple[int, int] | None  # lowest and highest stored value


def store(hu: NDArray[np.float32], source: Slice) -> StoredPixels:
    """Store converted pixels so that a reader finds padding exactly where the source has it."""
    values = np.maximum(hu, PADDING_BELOW_HU)
    np.copyto(values, source.hu, where=source.padding)
    lowest, highest = float(values.min()), float(values.max())
    if not abs(lowest) + abs(highest) < 1e12:
        raise DicomnodeError("the model gave values that are not finite numbers; the model file is unsound")
    slope, intercept, limits = next(
        (slope, intercept, limits)
        for slope, intercept, limits in _encodings(*source.rescale)
        if limits.min <= round((lowest - intercept) / slope)
        and (highest - intercept) / slope < limits.max - 1
    )
    values -= intercept
    if slope != 1:
        values /= slope
    stored = np.rint(values, out=values).astype(limits.dtype)

    floor = (PADDING_BELOW_HU - intercept) / slope
    if floor != round(floor):  # rounding may have carried pixels across the threshold, either way
        stored[(stored < floor) & ~source.padding] += 1
        stored[(stored >= floor) & (source.hu < PADDING_BELOW_HU)] -= 1
    if source.declared_padding is None:
        return StoredPixels(stored, slope, intercept, None)

    low, high = (
        min(max(round((value - intercept) / slope), limits.min), limits.max)
        for value in source.declared_padding
    )
    if high >= floor:  # a converted pixel can land on the padding value
        landed = (stored >= low) & (stored <= high) & ~source.padding
        room_below, room_above = low - 1 >= max(floor, limits.min), high < limits.max
        nearer_below = stored[landed] < (low + high) / 2
        stored[landed] = np.where(room_below & (nearer_below | (not room_above)), low - 1, high + 1)
    return StoredPixels(stored, slope, intercept, (low, high))


def _encodings(slope: float, intercept: float) -> Iterator[tuple[float, float, "np.iinfo[np.integer]"]]:
    """The source's own rescaling in all 16 bits, no coarser than 1 HU; then ever wider ranges."""
    slope, intercept = float(decimal(min(slope, 1))), float(decimal(intercept))
    yield slope, intercept, _SIGNED
    yield slope, intercept, _UNSIGNED
    for doublings in count():
        yield 2.0**doublings, 0.0, _SIGNED


def decimal(value: float) -> str:
    """A decimal string of at most 16 characters."""
    return f"{value:.9g}"
