"""Source images in, derived images out: the one path that the command, the node and the API share."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import TYPE_CHECKING

import numpy as np
from pydicom.dataset import Dataset

from engine.errors import DicomnodeError
from engine.reading import Slice, convertible_frames, iter_slices, pixel_digest, series_key
from engine.reading.frames import frame_count
from engine.writing.image import DerivedImage, derive_image
from engine.writing.plan import Plan, plan_series

if TYPE_CHECKING:
    from engine.inference import Engine

__all__ = ["DerivedImage", "Plan", "convert_images", "plan_series"]

_USUAL_PIXELS = 512 * 512  # the slice that an engine's batch size is meant for
_Digested = tuple[Slice, str]  # with the pixel digest of the object that it came from


def convert_images(engine: "Engine", sources: Iterable[Dataset], plan: Plan) -> Iterator[DerivedImage]:
    """Yield one derived image for each convertible frame, in order, holding one batch at a time.

    Raises ``UnreadableImage`` for a damaged source and ``NotConvertible`` for one that should have been
    skipped. Either is about the source taken from ``sources`` last.
    """
    if engine.model.hash != plan.model_hash:
        raise DicomnodeError(
            f"the series was planned with the model {plan.model_hash[:12]}, "
            f"and {engine.model.file} is {engine.model.hash[:12]}; the model file was replaced meanwhile"
        )
    for batch in _batches(_slices(sources, plan), engine.batch_size * _USUAL_PIXELS):
        hu = np.stack([source.hu for source, _ in batch])  # (N, H, W)
        padding = np.stack([source.padding for source, _ in batch])
        converted = engine.convert(hu, padding, batch[0][0].spacing, plan.conversion)
        for (source, digest), pixels in zip(batch, converted, strict=True):
            yield derive_image(source, pixels, plan, digest)


def _slices(sources: Iterable[Dataset], plan: Plan) -> Iterator[_Digested]:
    for dataset in sources:
        frames = convertible_frames(dataset)
        if series_key(dataset) != plan.source_key:
            raise DicomnodeError("the image is of another patient, study or series than the one planned")
        whole = pixel_digest(dataset) if frame_count(dataset) > 1 else None
        for source in iter_slices(dataset, frames):
            yield source, whole or source.digest


def _batches(slices: Iterable[_Digested], max_pixels: int) -> Iterator[list[_Digested]]:
    """Runs of slices with one matrix and pixel size."""
    for (shape, _), run in groupby(slices, lambda item: (item[0].hu.shape, item[0].spacing)):
        size = max(max_pixels // max(math.prod(shape), _USUAL_PIXELS), 1)
        while batch := list(islice(run, size)):
            yield batch
