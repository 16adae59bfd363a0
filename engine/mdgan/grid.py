# mypy: allow-untyped-calls
"""Between a volume as it is stored and the upright slices of one pixel size that the networks work on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from nibabel import orientations
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from engine.mdgan.header import Floats, Plane

# Where slices, rows and columns run to, as radiologists view them.
_DIRECTIONS = {"axial": "SPL", "coronal": "PIL", "sagittal": "LIP"}


@dataclass(frozen=True, eq=False)
class Volume:
    voxels: NDArray[Any]  # three axes, in any order
    affine: NDArray[np.float64]  # from voxel indices to RAS millimetres, as in NIfTI


class Grid:
    """An oblique volume is sliced along whichever of its own axes is nearest to the plane's normal."""

    def __init__(self, volume: Volume, plane: Plane, spacing_mm: float) -> None:
        stored, upright = (
            orientations.io_orientation(volume.affine),
            orientations.axcodes2ornt(_DIRECTIONS[plane]),
        )
        self._there = orientations.ornt_transform(stored, upright)
        self._back = orientations.ornt_transform(upright, stored)
        order = np.argsort(self._there[:, 0])
        shape, spacing = (
            np.array(volume.voxels.shape)[order],
            np.linalg.norm(volume.affine[:3, :3], axis=0)[order],
        )
        self.native = [int(side) for side in shape[1:]]
        self.working = [max(round(float(side)), 1) for side in (shape * spacing / spacing_mm)[1:]]

    def upright(self, voxels: NDArray[Any]) -> NDArray[Any]:
        """(slices, rows, columns), at the volume's own pixel size."""
        return np.ascontiguousarray(orientations.apply_orientation(voxels, self._there))

    def stored(self, slices: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(orientations.apply_orientation(slices, self._back))

    def image(self, voxels: Floats) -> Tensor:
        """(slices, 1, rows, columns), at the working pixel size."""
        return _resize(torch.from_numpy(self.upright(voxels).copy())[:, None], self.working)

    def maps(self, labels: NDArray[Any], values: Sequence[int]) -> Tensor:
        """One-hot maps (slices, labels, rows, columns): each label's share of a working pixel, in 255ths."""
        wanted = np.array(values)[:, None, None]
        one_hot = (torch.from_numpy(one == wanted)[None].float() for one in self.upright(labels))
        return torch.cat([(_resize(one, self.working) * 255).round().byte() for one in one_hot])

    def enlarged(self, images: Tensor) -> Floats:
        """Working images back at the volume's own pixel size: (slices, rows, columns)."""
        return _resize(images, self.native, "bicubic")[:, 0].cpu().numpy()


def _resize(images: Tensor, size: list[int], mode: str = "bilinear") -> Tensor:
    resized: Tensor = functional.interpolate(images, size, mode=mode, antialias=True)
    return resized
