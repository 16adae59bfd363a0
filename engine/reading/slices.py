"""Slices in Hounsfield units, with their padding and geometry."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from engine.errors import NotConvertible, UnreadableImage
from engine.reading.attributes import numbers, short
from engine.reading.decoding import Stored, stored_frames
from engine.reading.frames import frame_count, frame_headers
from engine.reading.identity import fingerprint

PADDING_BELOW_HU = -1500.0  # no matter is this much less dense than air, so it is padding, declared or not
_DENSEST_HU = 3071.0  # the top of the usual range

FrameDigest = tuple[object, ...]


@dataclass(frozen=True, eq=False)
class Slice:
    hu: NDArray[np.float32]  # (rows, columns)
    padding: NDArray[np.bool_]  # (rows, columns); True outside the field of view
    spacing: tuple[float, float]  # mm between rows, mm between columns
    position: tuple[float, ...]  # ImagePositionPatient in mm; empty if the header has none
    header: Dataset  # the image's own header, or the frame's flat one
    frame: int  # from 1
    stored: Stored
    rescale: tuple[float, float]  # slope, intercept
    declared_padding: tuple[float, float] | None  # lowest and highest, in HU
    hu_range: tuple[float, float]  # lowest and highest, padding included
    stored_digest: FrameDigest

    @property
    def digest(self) -> str:
        """The ``pixel_digest`` of an image with this frame alone."""
        return fingerprint([self.stored_digest], [([self.rescale[0]], [self.rescale[1]])])


def read_slices(dataset: Dataset) -> list[Slice]:
    """Decode every frame. Raises ``UnreadableImage`` if the pixels are damaged or over the size limit."""
    return list(iter_slices(dataset))


def iter_slices(dataset: Dataset, frames: Mapping[int, Dataset] | None = None) -> Iterator[Slice]:
    """Decode one frame at a time: all of them, or those that ``convertible_frames`` chose."""
    headers = dict(enumerate(frame_headers(dataset), 1)) if frames is None else frames
    count = frame_count(dataset)
    if max(headers, default=0) != count and (described := len(frame_headers(dataset))) != count:
        raise UnreadableImage(
            f"it has {count} frames and describes {described}; its functional groups are damaged or missing"
        )
    for number, stored in stored_frames(dataset, headers.__contains__):
        yield _slice(headers[number], number, stored)


def pixel_digest(dataset: Dataset, known: Mapping[int, FrameDigest] | None = None) -> str:
    """A digest of the pixel values and their rescaling, equal for every lossless encoding of an image.

    The frames whose ``stored_digest`` is ``known``, by number, are not decoded again.
    """
    digests = dict(known or {})
    if len(digests) < frame_count(dataset):
        rest = stored_frames(dataset, lambda number: number not in digests)
        digests |= {number: _digest(stored) for number, stored in rest}
    rescales = [_rescale(header) for header in frame_headers(dataset)]
    return fingerprint([digests[number] for number in sorted(digests)], rescales)


def _digest(stored: Stored) -> FrameDigest:
    return stored.shape, stored.dtype.str, hashlib.sha256(stored.data).hexdigest()


def _rescale(header: Dataset) -> tuple[list[float], list[float]]:
    return numbers(header, "RescaleSlope")[:1], numbers(header, "RescaleIntercept")[:1]


def _slice(header: Dataset, number: int, stored: Stored) -> Slice:
    slopes, intercepts = _rescale(header)
    if not (slopes and intercepts and 1e-6 <= slopes[0] <= 1e3 and abs(intercepts[0]) <= 1e6):
        raise UnreadableImage(
            f"RescaleSlope is {slopes or 'absent'} and RescaleIntercept is {intercepts or 'absent'}, "
            "expected a positive slope and an intercept that give Hounsfield units; export the image again"
        )
    slope, intercept = slopes[0], intercepts[0]
    spacing = numbers(header, "PixelSpacing")
    if len(spacing) != 2:
        raise NotConvertible("no usable pixel spacing (PixelSpacing)")
    hu = stored.astype(np.float32)
    if slope != 1:
        hu *= slope
    hu += intercept
    hu_range = float(stored.min()) * slope + intercept, float(stored.max()) * slope + intercept

    padding = hu < PADDING_BELOW_HU
    signed = stored.dtype.kind == "i"
    declared = None
    if (value := short(header, "PixelPaddingValue", signed=signed)) is not None:
        limit = short(header, "PixelPaddingRangeLimit", signed=signed)
        low, high = sorted((value, value if limit is None else limit))
        declared = (low * slope + intercept, high * slope + intercept)
        if declared[1] > PADDING_BELOW_HU - 1:
            marked = (stored >= low) & (stored <= high)
            padding |= _reaching_the_edge(marked) if declared[0] <= _DENSEST_HU else marked
    position = tuple(numbers(header, "ImagePositionPatient"))
    return Slice(
        hu=hu,
        padding=padding,
        spacing=(spacing[0], spacing[1]),
        position=position,
        header=header,
        frame=number,
        stored=stored,
        rescale=(slope, intercept),
        declared_padding=declared,
        hu_range=hu_range,
        stored_digest=_digest(stored),
    )


def _reaching_the_edge(marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A padding value that real pixels have too, such as -1024 HU, is padding only around the image.

    Noise in the lung is clipped to that value, and would stay behind as black specks in a softened image.
    """
    from scipy.ndimage import label  # slow to import, and few scanners declare such a value

    regions, _ = label(np.pad(marked, 1, constant_values=True))
    outside: NDArray[np.bool_] = regions[1:-1, 1:-1] == regions[0, 0]
    return outside
