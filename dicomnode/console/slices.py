"""The viewer's pixels: a source slice, the image that was made from it, or a conversion made on the spot."""

import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from engine.kernels.conversion import Conversion
from engine.models.info import ModelInfo
from engine.reading import Slice, convertible_frames, iter_slices, read_dataset
from engine.reading.attributes import integer, numbers

if TYPE_CHECKING:
    from engine.inference import Engine

_SIDES = ("RL", "AP", "FH")  # the patient's axes, each from its negative to its positive end


@dataclass(frozen=True)
class Geometry:
    rows: int
    columns: int
    spacing_mm: tuple[float, float]  # between rows, between columns
    instance_number: int
    location_mm: float | None
    sides: str  # of the patient, at the left, right, top and bottom of the image; empty if unknown


@dataclass(frozen=True)
class Frame:
    """A third of the size of a ``Slice``, since all the frames of a multi-frame object are kept at once."""

    geometry: Geometry
    stored: NDArray[np.generic]
    rescale: tuple[float, float]
    packed_padding: NDArray[np.uint8]

    @property
    def hu(self) -> NDArray[np.float32]:
        return self.stored.astype(np.float32) * np.float32(self.rescale[0]) + np.float32(self.rescale[1])

    @property
    def padding(self) -> NDArray[np.bool_]:
        return np.unpackbits(self.packed_padding, axis=1, count=self.geometry.columns).view(np.bool_)


class Renderer:
    def __init__(self) -> None:
        self._decoding, self._loading = threading.Lock(), threading.Lock()
        self._frames = lru_cache(maxsize=2)(_source_frames)  # a file in images/ never changes
        self._engines: dict[str, Engine] = {}

    def source(self, file: Path) -> dict[int, Frame]:
        """By the number of the frame."""
        with self._decoding:
            return self._frames(file)

    def convert(self, frame: Frame, model: ModelInfo, conversion: Conversion) -> NDArray[np.float32]:
        spacing = frame.geometry.spacing_mm
        images = self._engine(model).convert(frame.hu[None], frame.padding[None], spacing, conversion)
        return np.asarray(images[0])

    def _engine(self, model: ModelInfo) -> "Engine":
        with self._loading:
            from engine.inference import Engine  # torch: only a console whose viewer is used pays for it

            if model.hash not in self._engines:
                self._engines[model.hash] = Engine(model, "cpu")  # the GPU and its memory are the worker's
            return self._engines[model.hash]


def derived_hu(file: Path) -> NDArray[np.float32]:
    return next(iter_slices(read_dataset(file))).hu


def encode(hu: NDArray[np.float32]) -> bytes:
    return np.rint(hu).clip(-32768, 32767).astype("<i2").tobytes()


def _source_frames(file: Path) -> dict[int, Frame]:
    dataset = read_dataset(file)
    return {
        one.frame: Frame(_geometry(one), one.stored, one.rescale, np.packbits(one.padding, axis=1))
        for one in iter_slices(dataset, convertible_frames(dataset))
    }


def _geometry(source: Slice) -> Geometry:
    cosines, sides = numbers(source.header, "ImageOrientationPatient"), ""
    if len(cosines) == 6:
        for direction in (cosines[:3], cosines[3:]):
            axis = int(np.abs(direction).argmax())
            sides += _SIDES[axis] if direction[axis] > 0 else _SIDES[axis][::-1]
    rows, columns = source.hu.shape
    location = source.position[2] if len(source.position) == 3 else None
    number = integer(source.header, "InstanceNumber", 0)
    return Geometry(rows, columns, source.spacing, number, location, sides)
