"""Decoded slices in a scratch file, so that a data set may be larger than memory."""

import hashlib
import mmap
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from engine.padding import PaddingFiller

SOFT_PLANE, SHARP_PLANE = 0, 1  # of a pair
T = TypeVar("T")


@dataclass(frozen=True)
class Item:
    """One slice, or the two reconstructions of one slice."""

    store: "SliceStore" = field(repr=False)
    offset: int
    shape: tuple[int, int, int]  # the images and then their padding mask, H, W
    spacing_mm: tuple[float, float]
    patient: str
    lowest_hu: float

    @property
    def planes(self) -> NDArray[np.int16]:
        """A view of the file: only the parts that are used are read."""
        return np.ndarray(self.shape, np.int16, self.store.mapping(), self.offset)

    def load(self) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """The images in HU with their padding filled, (images, H, W), and the padding, (H, W)."""
        return self.planes[:-1].astype(np.float32), self.planes[-1].astype(bool)


class SliceStore:
    """The file has no name, so no patient's pixels stay behind, even after a kill."""

    def __init__(self, folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - closed by __exit__
        self._mapping: mmap.mmap | None = None
        self._filler = PaddingFiller()
        self._digest = hashlib.sha256()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @property
    def digest(self) -> str:
        """A fingerprint of all the pixels."""
        return self._digest.hexdigest()

    def add(
        self,
        images: Sequence[NDArray[np.float32]],
        padding: NDArray[np.bool_],
        spacing_mm: tuple[float, float],
        patient: str,
    ) -> Item:
        filled = [self._filler.fill(image, padding).round().clip(-32768, 32767) for image in images]
        planes = np.stack([*filled, padding]).astype(np.int16)
        shape = (len(planes), padding.shape[0], padding.shape[1])
        item = Item(self, self._file.tell(), shape, spacing_mm, patient, float(planes[:-1].min()))
        self._file.write(planes.data)
        self._digest.update(planes.data)
        self._mapping = None
        return item

    def mapping(self) -> mmap.mmap:
        if self._mapping is None:
            self._file.flush()
            self._mapping = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return self._mapping


def evenly(items: Sequence[T], most: int) -> list[T]:
    """At most ``most`` items, spread over all of them."""
    count = min(most, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


def spacing_range(items: Sequence[Item]) -> tuple[float, float]:
    return min(min(item.spacing_mm) for item in items), max(max(item.spacing_mm) for item in items)
