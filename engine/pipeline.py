"""Source images in, derived images out: the one path that the command, the node and the API share.

The caller's thread reads and decodes, so a damaged source is always the one taken last. Other threads
meanwhile run the engine and encode.
"""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby, islice
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from engine.errors import DicomnodeError
from engine.reading import Slice, convertible_frames, iter_slices, series_key
from engine.writing.image import DerivedImage, Template
from engine.writing.plan import Plan, plan_series

if TYPE_CHECKING:
    from engine.inference import Engine

__all__ = ["DerivedImage", "Plan", "convert_images", "convert_slices", "plan_series", "planned_frames"]

MOST_THREADS = 8  # more would only wait for Python's lock; further cores need further processes
_USUAL_PIXELS = 512 * 512  # the slice that an engine's batch size is meant for
_GPU_THREADS = 2  # one batch is on the GPU while the other is encoded
_INT16_LIMIT_HU = 8191  # leaves room for any overshoot in a result that comes back in 16 bits

Item = TypeVar("Item")
Result = TypeVar("Result")


def convert_images(engine: "Engine", sources: Iterable[Dataset], plan: Plan) -> Iterator[DerivedImage]:
    """Yield one derived image for each convertible frame, in order, holding a few slices at a time.

    Raises ``UnreadableImage`` for a damaged source and ``NotConvertible`` for one that should have been
    skipped. Either is about the source taken from ``sources`` last.
    """
    slices = (one for dataset in sources for one in iter_slices(dataset, planned_frames(dataset, [plan])))
    threads = min(os.cpu_count() or 1, MOST_THREADS)
    return (image for (image,) in convert_slices(engine, slices, [plan], threads))


def planned_frames(dataset: Dataset, plans: Sequence[Plan]) -> dict[int, Dataset]:
    """The ``convertible_frames`` of a source, once it is certain that the plans were made for its series."""
    frames, key = convertible_frames(dataset), series_key(dataset)
    if any(plan.source_key != key for plan in plans):
        raise DicomnodeError("the image is of another patient, study or series than the one planned")
    return frames


def convert_slices(
    engine: "Engine", slices: Iterable[Slice], plans: Sequence[Plan], cores: int
) -> Iterator[tuple[DerivedImage, ...]]:
    """Yield, for each slice in order, its derived image under each of the plans."""
    for plan in plans:
        if engine.model.hash != plan.model_hash:
            raise DicomnodeError(
                f"the series was planned with the model {plan.model_hash[:12]}, "
                f"and {engine.model.file} is {engine.model.hash[:12]}; the model file was replaced meanwhile"
            )
    templates = [Template(plan) for plan in plans]

    def convert(batch: list[Slice]) -> list[tuple[DerivedImage, ...]]:
        hu, padding = _stacked_hu(batch), np.stack([source.padding for source in batch])  # (N, H, W)
        series = []
        for template in templates:
            converted = engine.convert(hu, padding, batch[0].spacing, template.plan.conversion)
            series.append([template.derive(*pair) for pair in zip(batch, converted, strict=True)])
        return list(zip(*series, strict=True))

    size, threads = (1, cores) if engine.device == "cpu" else (engine.batch_size, _GPU_THREADS)
    for images in _overlapped(convert, _batches(slices, size), threads):
        yield from images


def _batches(slices: Iterable[Slice], usual_size: int) -> Iterator[list[Slice]]:
    """Runs of slices with one matrix, pixel size and number type, so that none depends on its neighbours."""
    for (shape, *_), run in groupby(slices, lambda one: (one.hu.shape, one.spacing, _fits_int16(one))):
        size = max(usual_size * _USUAL_PIXELS // max(math.prod(shape), _USUAL_PIXELS), 1)
        while batch := list(islice(run, size)):
            yield batch


def _fits_int16(source: Slice) -> bool:
    """Whether it is in whole HU, so that its result will be rounded to whole HU too."""
    slope, intercept = source.rescale
    lowest, highest = source.hu_range
    return slope == 1 and intercept.is_integer() and max(-lowest, highest) <= _INT16_LIMIT_HU


def _stacked_hu(batch: list[Slice]) -> NDArray[np.int16] | NDArray[np.float32]:
    if _fits_int16(batch[0]):
        return np.stack([source.hu for source in batch], dtype=np.int16, casting="unsafe")
    return np.stack([source.hu for source in batch])


def _overlapped(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """``map`` on other threads, while this one makes the next items and uses the results."""
    if threads == 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix="pipeline")
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > threads + threads // 2:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
