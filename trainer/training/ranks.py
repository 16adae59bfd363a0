"""Training in several processes under ``torchrun``. Alone, a process is rank 0 and sends nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import distributed

from engine.devices import choose_device
from trainer.training.trainable import Trainable


@contextmanager
def joined(device: str) -> Iterator[torch.device]:
    """Join the other processes, if there are any, and give this one's device: a GPU each."""
    where = choose_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield where
        return
    if where.type == "cuda":
        where = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(where)
    distributed.init_process_group("cpu:gloo,cuda:nccl" if where.type == "cuda" else "gloo")
    try:
        yield where
    finally:
        distributed.destroy_process_group()


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if int(os.environ.get("WORLD_SIZE", 1)) > 1 else 0


def mean(value: float) -> float:
    """The mean over all processes: the same number in each, so that all of them decide alike."""
    if not distributed.is_initialized():
        return value
    total = torch.tensor(value, dtype=torch.float64)
    distributed.all_reduce(total)
    return float(total) / distributed.get_world_size()


def share_steps(method: Trainable) -> None:
    """Start every process from the first one's state, and have each optimiser step on the mean gradient.

    DistributedDataParallel expects one forward and one backward pass a step, which no method here keeps to.
    """
    if distributed.is_initialized():
        for tensor in method.state_dict().values():
            distributed.broadcast(tensor, 0)
        for optimizer in method.optimizers:
            optimizer.register_step_pre_hook(_average_gradients)


def _average_gradients(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """A weight that no process used keeps no gradient, and so takes no step."""
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    used = torch.tensor([weight.grad is not None for weight in weights]).to(weights[0])
    parts = [
        (torch.zeros_like(weight) if weight.grad is None else weight.grad).flatten() for weight in weights
    ]
    total = torch.cat([used, *parts])
    distributed.all_reduce(total)
    used, *parts = torch.split(total / distributed.get_world_size(), [len(used), *map(len, parts)])
    for weight, share, part in zip(weights, used.tolist(), parts, strict=True):
        weight.grad = torch.empty_like(weight).copy_(part.view(weight.shape)) if share else None
