"""AdaIN code generators (the paper's eq. 7)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

SEED_SIZE, HIDDEN_SIZE, LAYERS = 128, 64, 4


class Code(NamedTuple):
    """The deviation and mean that one AdaIN site gives its features, each (N, C)."""

    scale: Tensor
    shift: Tensor


class CodeGenerator(nn.Module):
    """F(beta): the straight line between a path's sharp code and its soft code.

    Each end is made from a constant vector. When ``anchored``, as in the paper, the sharp end is instead
    (1, 0), which is plain instance normalisation.
    """

    seeds: Tensor

    def __init__(self, sites: Sequence[int], paths: int, *, anchored: bool) -> None:
        super().__init__()
        self.sites = list(sites)
        self.anchored = anchored
        self.register_buffer("seeds", torch.randn(paths, 2, SEED_SIZE))  # (path, sharp or soft, vector)
        sizes = [SEED_SIZE] + [HIDDEN_SIZE] * (LAYERS - 1)
        self.trunk = nn.Sequential(*(nn.Linear(size, HIDDEN_SIZE) for size in sizes))
        self.scale = nn.Linear(HIDDEN_SIZE, sum(sites))
        self.shift = nn.Linear(HIDDEN_SIZE, sum(sites))
        nn.init.ones_(self.scale.bias)
        nn.init.zeros_(self.shift.bias)
        if anchored:  # with the ends alike, neither direction could move without spoiling the cycle
            nn.init.uniform_(self.scale.bias, 0.2, 1.5)
            nn.init.normal_(self.shift.bias, std=0.7)

    def forward(self, path: Tensor, position: Tensor) -> list[Code]:
        hidden = self.trunk(self.seeds[path])  # (N, 2, hidden)
        scale, shift = self.scale(hidden).relu(), self.shift(hidden)
        sharp_scale, sharp_shift = (1.0, 0.0) if self.anchored else (scale[:, 0], shift[:, 0])
        beta = position[:, None]
        scales = ((1 - beta) * sharp_scale + beta * scale[:, 1]).split(self.sites, dim=1)
        shifts = ((1 - beta) * sharp_shift + beta * shift[:, 1]).split(self.sites, dim=1)
        return [Code(*pair) for pair in zip(scales, shifts, strict=True)]
