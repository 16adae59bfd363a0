"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradients.

On pairs, the small U-Net learns more from a step of it than from one of Adam. PyTorch does not have it.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM, MEMORY = 0.9, 0.98
DECAY = 0.02
STEPS_PER_BASIS = 25


class Soap(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], rate: float) -> None:
        super().__init__(weights, {"lr": rate, "peak": rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    update = _direction(weight.grad.reshape(len(weight), -1), self.state[weight])
                    weight.mul_(1 - group["lr"] * DECAY).sub_(update.view(weight.shape), alpha=group["lr"])


def _direction(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    """Take in a gradient (outputs, inputs), and give the direction to step against."""
    if "step" not in state:
        if gradient.any():  # behind a head that is still zero there is none, and so no basis to find
            state.update(
                step=torch.zeros(()), mean=torch.zeros_like(gradient), power=torch.zeros_like(gradient)
            )
            for side, matrix in (("left", gradient), ("right", gradient.T)):
                state[side] = matrix @ matrix.T
                state[f"{side} basis"] = torch.linalg.svd(matrix).U
        return torch.zeros_like(gradient)
    step = int(state["step"].add_(1))
    left, right = state["left basis"], state["right basis"]
    mean = state["mean"].lerp_(gradient, 1 - MOMENTUM)
    power = state["power"].lerp_((left.T @ gradient @ right).square_(), 1 - MEMORY)
    direction = left @ (left.T @ mean @ right).div_(power.sqrt().add_(1e-9)) @ right.T
    for axis, (side, matrix) in enumerate((("left", gradient), ("right", gradient.T))):
        state[side].addmm_(matrix, matrix.T, beta=MEMORY)
        if step < 10 or step % STEPS_PER_BASIS == 0:  # one round of power iteration, largest directions first
            moved = state[side] @ state[f"{side} basis"]
            order = (state[f"{side} basis"] * moved).sum(0).argsort(descending=True)
            state["power"] = state["power"].index_select(axis, order)
            state[f"{side} basis"] = torch.linalg.qr(moved[:, order]).Q.contiguous()
    return direction.mul_(math.sqrt(1 - MEMORY**step) / (1 - MOMENTUM**step))
