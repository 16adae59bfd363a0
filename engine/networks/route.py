"""Conversions as tensors, so that each image of a training batch can have its own."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Route(NamedTuple):
    """N conversions; one conversion (N = 1) serves a batch of any size."""

    path: Tensor  # (N,) index into the model's kernel paths
    alpha: Tensor  # (N,) source position, 0 sharp to 1 soft
    beta: Tensor  # (N,) target position
    spacing_mm: Tensor  # (N, 2) between rows, between columns

    @classmethod
    def of(cls, path: int, alpha: float, beta: float, spacing_mm: Tensor | Sequence[float]) -> "Route":
        """One conversion for images of the given spacing, (2,) or (N, 2), on that tensor's device."""
        spacing = torch.as_tensor(spacing_mm, dtype=torch.float32).reshape(-1, 2)
        ones = torch.ones_like(spacing[:, 0])
        return cls((ones * path).long(), ones * alpha, ones * beta, spacing)
