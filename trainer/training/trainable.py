"""What the training loop needs from anything that it trains."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn


class Trainable(nn.Module, ABC):
    """Holds every tensor that a resumed run needs, so its state dict is the checkpoint."""

    score_name: str
    optimizers: list[torch.optim.Optimizer]  # each group has its highest learning rate under "peak"
    starts_useful = False  # whether the weights before the first step may be the ones that are kept
    keeps_last = False  # for training whose score cannot tell the best weights

    def __init__(self, network: nn.Module, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.network = network.to(device)
        self.average = copy.deepcopy(self.network).requires_grad_(False)

    @property
    def averaged(self) -> nn.Module:
        """The running average of the weights: steadier than the last step, and the one that is kept."""
        return self.average

    @torch.no_grad()
    def update_average(self, step: int) -> None:
        """Average over about the last twentieth of the steps so far, and at most 500 of them."""
        torch._foreach_lerp_(*self._weights, max(20 / (20 + step), 0.002))

    @cached_property
    def _weights(self) -> tuple[list[Tensor], list[Tensor]]:
        return list(self.average.parameters()), list(self.network.parameters())

    @abstractmethod
    def step(self, random: np.random.Generator) -> dict[str, Tensor]:
        """Learn from one batch, and return its losses."""

    @abstractmethod
    def score(self) -> float:
        """How bad the averaged network is on the validation images; positive."""

    def adam(self, groups: Sequence[dict[str, object]], betas: tuple[float, float]) -> torch.optim.Adam:
        return torch.optim.Adam([{**group, "peak": group["lr"]} for group in groups], betas=betas, fused=True)
