"""Random patches, with flips."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainer.data.store import Item
from trainer.errors import DataError

TRIES = 6
BODY_HU = -500


class Patches(NamedTuple):
    hu: Tensor  # (N, images, side, side)
    inside: Tensor  # (N, 1, side, side): 1 for a real pixel, 0 for padding
    valid: Tensor  # (N, 1, side, side): 1 for a real pixel whose surroundings the patch holds
    spacing_mm: Tensor  # (N, 2)
    offset_mm: Tensor  # (N, 2) from the centre of the image, flipped like the patch, to that of the patch


def check_size(items: Sequence[Item], patch: int, margin: int) -> None:
    smallest = min(min(item.shape[1:]) for item in items)
    if smallest < patch + 2 * margin:
        raise DataError(
            f"found an image side of {smallest} pixels; patches of {patch} need {patch + 2 * margin}. "
            "Set a smaller --patch"
        )


def sample(
    items: Sequence[Item],
    patch: int,
    margin: int,
    random: np.random.Generator,
    device: torch.device,
    *,
    anywhere: float,
) -> Patches:
    """Cut one patch from each item, with ``margin`` more pixels on every side.

    The share ``anywhere`` is cut blindly; the rest seek out the body, away from padding.
    """
    side = patch + 2 * margin
    batch = np.empty((len(items), items[0].shape[0] + 1, side, side), np.int16)
    geometry = np.empty((2, len(items), 2), np.float32)
    batch[:, -1] = 0
    for index, item in enumerate(items):
        planes = item.planes
        top, left = _corner(planes, side, random, 1 if random.random() < anywhere else TRIES)
        flip_rows, flip_columns = random.random(2) < 0.5
        into = batch[index, :, :: -1 if flip_rows else 1, :: -1 if flip_columns else 1]
        into[:-1] = planes[:, top : top + side, left : left + side]
        rows, columns = (
            slice(margin if start else 0, side - margin if start + side < whole else side)
            for start, whole in zip((top, left), item.shape[1:], strict=True)
        )
        into[-1, rows, columns] = 1
        offset = np.array([top, left]) + (side - np.array(item.shape[1:])) / 2
        geometry[:, index] = (
            item.spacing_mm,
            np.where([flip_rows, flip_columns], -offset, offset) * item.spacing_mm,
        )
    planes_on_device = torch.from_numpy(batch).to(device).float()
    hu, padding, framed = torch.split(planes_on_device, [batch.shape[1] - 2, 1, 1], dim=1)
    return Patches(hu, 1 - padding, framed * (1 - padding), *torch.from_numpy(geometry).to(device))


def _corner(planes: NDArray[np.int16], side: int, random: np.random.Generator, tries: int) -> tuple[int, int]:
    reach = side // 4  # drawing beyond the image and moving back in gives its edges a fair share
    for _ in range(tries):
        top, left = (
            min(max(int(random.integers(-reach, whole - side + reach + 1)), 0), whole - side)
            for whole in planes.shape[1:]
        )
        coarse = planes[:, top : top + side : 16, left : left + side : 16]
        if (coarse[0] > BODY_HU).mean() > 0.25 and not coarse[-1].any():
            break
    return top, left
