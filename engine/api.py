"""Kernel conversion from Python, over arrays and over pydicom datasets."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydicom.dataset import Dataset

from engine.errors import DicomnodeError, NotConvertible
from engine.inference import Engine
from engine.kernels.catalogue import site_catalogue
from engine.kernels.conversion import Conversion
from engine.kernels.curves import Grade
from engine.kernels.names import Kernel
from engine.models.info import ModelInfo, read_model_info
from engine.pipeline import Plan, convert_images
from engine.reading import check_convertible, series_key, skipped_frames
from engine.reading.slices import PADDING_BELOW_HU
from engine.request import Request

OnSkip = Callable[[Dataset, str], None]


def convert_array(
    hu: ArrayLike,
    spacing_mm: float | Sequence[float],
    *,
    source: str,
    to: str | None = None,
    beta: float | None = None,
    padding: ArrayLike | None = None,
    body_part: str | None = None,
    model: Path | str | None = None,
    kernels: Mapping[str, object] | None = None,
    device: str = "auto",
) -> NDArray[np.float32]:
    """Convert axial slices in Hounsfield units, (rows, columns) or (slices, rows, columns).

    ``spacing_mm`` is the pixel size: one number, or (between rows, between columns). ``source`` is the
    kernel that made the slices. Give either ``to`` (soft, sharp or a kernel) or ``beta`` (0 sharp, 1 soft).
    Pixels below -1500 HU, and those that the mask ``padding`` marks, come back unchanged.
    """
    values = np.asarray(hu)
    if values.ndim not in (2, 3) or not values.size or values.dtype.kind not in "iuf":
        raise DicomnodeError(
            f"found an array of {values.dtype} with shape {values.shape}; expected numbers, "
            "as (rows, columns) or (slices, rows, columns)"
        )
    spacing = np.ravel(spacing_mm).astype(float)
    if spacing.size not in (1, 2) or not (np.isfinite(spacing) & (spacing > 0)).all():
        raise DicomnodeError(f"spacing_mm is {spacing_mm!r}; expected one or two positive pixel sizes in mm")
    marked = np.asarray(False if padding is None else padding, bool)
    if marked.shape not in ((), values.shape, values.shape[-2:]):
        raise DicomnodeError(f"padding has shape {marked.shape}; expected that of the image, {values.shape}")

    request = Request.parse(read_model_info(model), to, beta, source, body_part, site_catalogue(kernels))
    conversion = _conversion(request, source)
    if conversion.grade == "estimated":  # an array has no header to say so
        warnings.warn(f"the conversion from {source} is estimated: {conversion.caution}", stacklevel=2)
    engine = _engine(request.model, device)
    slices = values.reshape(-1, *values.shape[-2:])  # (N, H, W)
    masks = np.broadcast_to(marked, slices.shape)
    result = np.empty(slices.shape, np.float32)
    for start in range(0, len(slices), step := engine.batch_size):
        part = slice(start, start + step)
        batch = slices[part].astype(np.float32)
        if not np.isfinite(batch).all():
            raise DicomnodeError("the array holds NaN or infinity; write padding as a value below -1500 HU")
        outside = masks[part] | (batch < PADDING_BELOW_HU)
        result[part] = engine.convert(batch, outside, (spacing[0], spacing[-1]), conversion)
    return result.reshape(values.shape)


def convert_datasets(
    datasets: Dataset | Iterable[Dataset],
    *,
    to: str | None = None,
    beta: float | None = None,
    source: str | None = None,
    body_part: str | None = None,
    model: Path | str | None = None,
    kernels: Mapping[str, object] | None = None,
    device: str = "auto",
    on_skip: OnSkip | None = None,
) -> Iterator[Dataset]:
    """Yield a derived CT image for each slice, in order, as ``dicomnode convert`` would write it.

    The datasets may be of several series, and are left as they are. One that cannot be converted raises
    ``NotConvertible``, unless ``on_skip`` takes it with the reason. Damaged pixels raise ``UnreadableImage``.
    """
    request = Request.parse(read_model_info(model), to, beta, source, body_part, site_catalogue(kernels))
    engine = _engine(request.model, device)
    planned = _planned([datasets] if isinstance(datasets, Dataset) else datasets, request, on_skip)
    return (
        image.dataset()
        for plan, run in groupby(planned, lambda pair: pair[0])
        for image in convert_images(engine, (dataset for _, dataset in run), plan)
    )


def conversion_grade(
    *,
    source: str,
    to: str | None = None,
    beta: float | None = None,
    body_part: str | None = None,
    model: Path | str | None = None,
    kernels: Mapping[str, object] | None = None,
) -> Grade:
    """How far to trust what ``convert_array`` makes of these arguments: measured, published or estimated."""
    request = Request.parse(read_model_info(model), to, beta, source, body_part, site_catalogue(kernels))
    return _conversion(request, source).grade


def _conversion(request: Request, source: str) -> Conversion:
    return request.repertoire.choose(request.repertoire.named(source), request.target, request.body_part)


def _planned(
    datasets: Iterable[Dataset], request: Request, on_skip: OnSkip | None
) -> Iterator[tuple[Plan, Dataset]]:
    plans: dict[tuple[str, Kernel], Plan] = {}
    for dataset in datasets:
        if not isinstance(dataset, Dataset):
            raise DicomnodeError(f"found a {type(dataset).__name__}; expected datasets from pydicom.dcmread")
        try:
            check_convertible(dataset)
            key = series_key(dataset), request.kernel(dataset)
            plans[key] = plans.get(key) or request.plan(dataset)
        except NotConvertible as reason:
            if on_skip is None:
                raise
            on_skip(dataset, str(reason))
            continue
        for number, why in skipped_frames(dataset).items():
            if on_skip is None:
                raise NotConvertible(f"frame {number}: {why}")
            on_skip(dataset, f"frame {number}: {why}")
        yield plans[key], dataset


@lru_cache(maxsize=2)
def _engine_for(file: Path, digest: str, device: str) -> Engine:
    """Kept between calls. The digest is part of the key, so a file that was trained again is loaded again."""
    return Engine(read_model_info(file), device)


def _engine(model: ModelInfo, device: str) -> Engine:
    return _engine_for(model.file, model.hash, device)
