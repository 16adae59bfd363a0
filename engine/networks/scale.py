"""The U-Net works in pixels, and a kernel in millimetres: what it does at pixel sizes that it never saw."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

# How many times finer or coarser than in training a pixel may be, and still go to the U-Net as it is.
NATIVE_FINER, NATIVE_COARSER = 1.12, 1.15
WORKING_FACTOR = 1.07  # the pixels that others are resampled to, relative to the coarsest learned
# The U-Net counts in full up to the first factor beyond the pixel sizes it learned, and not past the second.
FADE, FADE_WHEN_RESAMPLING = (1.25, 1.75), (2.1, 2.6)


def trust(spacing_mm: Tensor, learned_mm: Tensor, *, resamples: bool) -> Tensor:
    """From 1 down to 0, the spectral stage alone, for spacings (N, 2) and learned ranges (N, 2)."""
    finest, coarsest = learned_mm.unbind(1)
    factor = torch.maximum(finest / spacing_mm.amin(1), spacing_mm.amax(1) / coarsest)
    full, none = FADE_WHEN_RESAMPLING if resamples else FADE
    return ((none - factor) / (none - full)).clamp(0, 1)


def working_shape(
    shape: Sequence[int], spacing_mm: Sequence[float], learned_mm: Sequence[float]
) -> tuple[int, ...]:
    """The grid on which the U-Net sees an image: its own, or else one of pixels like those it learned."""
    finest, coarsest = learned_mm
    if all(finest / NATIVE_FINER <= mm <= coarsest * NATIVE_COARSER for mm in spacing_mm):
        return tuple(shape)
    factors = (min(mm / (coarsest * WORKING_FACTOR), FADE_WHEN_RESAMPLING[1]) for mm in spacing_mm)
    return tuple(max(round(side * factor), 1) for side, factor in zip(shape, factors, strict=True))


def resampled(images: Tensor, shape: Sequence[int], *, smooth: bool = True) -> Tensor:
    """Images (N, C, H, W) on another grid over the same field of view."""
    if tuple(images.shape[-2:]) == tuple(shape):
        return images
    return functional.interpolate(
        images, tuple(shape), mode="bicubic" if smooth else "nearest-exact", antialias=smooth
    )
