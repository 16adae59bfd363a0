"""Muon for convolutions: on pairs, the small U-Net learns more from a step of it than from one of Adam."""

from collections.abc import Sequence

import torch
from torch import Tensor


class ConvolutionMuon:
    """Torch's Muon takes matrices alone, so it is given each weight as a view of (outputs, the rest)."""

    def __init__(self, weights: Sequence[Tensor], rate: float) -> None:
        self._views = [(weight, weight.data.view(len(weight), -1)) for weight in weights]
        self.optimizer = torch.optim.Muon([view for _, view in self._views], lr=rate, weight_decay=0.01)
        self.optimizer.param_groups[0]["peak"] = rate

    def step(self) -> None:
        for weight, view in self._views:
            view.grad = None if weight.grad is None else weight.grad.reshape(view.shape)
        self.optimizer.step()  # type: ignore[no-untyped-call]
