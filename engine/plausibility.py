"""The check of every result: it must be finite, and near what the filter of the kernels' curves gives."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from engine.errors import ImplausibleResult
from engine.kernels.curves import FREQUENCIES, Curve

BLOCK = 16  # pixels
TISSUE_HU = 200.0  # either side of water
# Stands for the size of a change between kernels whose curves nobody knows: a strong sharpening.
ANY_GAIN: Curve = np.minimum(1 + (FREQUENCIES / 2) ** 2, 8)
# No two kernels differ by more than this logarithm of a gain, which is small where anatomy lies.
WIDEST_LOG_GAIN: Curve = np.minimum(0.3 + 2 * FREQUENCIES**1.5, 12)


class Limit(NamedTuple):
    """A difference from the filter of ``hu``, plus ``share`` times the filter's own RMS change there."""

    what: str
    hu: float
    share: float


LIMITS = (
    Limit("over a whole slice", 15.0, 1.5),
    Limit(f"in a block of {BLOCK}x{BLOCK} pixels", 60.0, 3.0),
    Limit(f"in the mean of a block of {BLOCK}x{BLOCK} pixels", 30.0, 1.5),
    Limit("in the mean of soft tissue", 12.0, 0.1),
)


def strays(source: Tensor, change: Tensor, deviation: Tensor) -> Tensor:
    """How much of each limit the images (N, 1, H, W) use up, (N, limits); more than 1 is too far.

    The filter made ``change`` to the ``source``, and the result differs from the filter's by ``deviation``.
    """
    level, change_power, mean, power = map(_blocks, (source, change.square(), deviation, deviation.square()))
    nearby = functional.max_pool2d(change_power, 3, stride=1, padding=1).sqrt()
    overall = change_power.mean((2, 3), keepdim=True).sqrt()
    tissue = ((level.abs() < TISSUE_HU) & (change_power <= overall.square())).float()  # and no edge
    # A few blocks are no evidence of a shift, so they count as part of a larger area that has none.
    shift = (mean * tissue).sum((2, 3), keepdim=True) / tissue.sum((2, 3), keepdim=True).clamp(min=16)
    found = (power.mean((2, 3), keepdim=True).sqrt(), power.sqrt(), mean.abs(), shift.abs())
    used = (
        (amount / (limit.hu + limit.share * size)).amax((1, 2, 3))
        for limit, amount, size in zip(LIMITS, found, (overall, nearby, nearby, overall), strict=True)
    )
    return torch.stack(list(used), dim=1)


def _blocks(images: Tensor) -> Tensor:
    """Block means. Summing rows first is several times as fast on a CPU as average pooling."""
    count, _, height, width = images.shape
    if height % BLOCK or width % BLOCK:
        return functional.avg_pool2d(images, BLOCK, ceil_mode=True)
    rows = images.reshape(count, 1, -1, BLOCK, width).sum(3)
    return rows.view(count, 1, height // BLOCK, -1, BLOCK).sum(4) / BLOCK**2


def check(used: Tensor) -> None:
    """Raise ``ImplausibleResult`` unless all that ``strays`` found is within the limits."""
    if not used.isfinite().all():
        raise ImplausibleResult(
            "the conversion gave values that are not finite; check the input and the model"
        )
    worst, limit = used.amax(0).max(0)
    if worst > 1:
        raise ImplausibleResult(
            f"the result strays from the filter that the kernels' curves give, {LIMITS[int(limit)].what}, "
            f"{float(worst):.1f} times as far as is plausible; the model may be damaged or undertrained, "
            "or not suit these images. Check it with `dicomnode evaluate`"
        )


def check_gain(gain: Tensor) -> None:
    """Refuse a model's own filter, given at the knots, if no two kernels could be so far apart."""
    if not (gain.log().abs().cpu().numpy() <= WIDEST_LOG_GAIN).all():
        raise ImplausibleResult(
            "the model's own curve for this conversion is not plausible for any two kernels; "
            "the model may be damaged. Train or calibrate it again"
        )
