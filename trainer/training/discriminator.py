"""The PatchGAN discriminator of the paper's fig. 5, and the pool of past fakes that it also learns from."""

import numpy as np
import torch
from torch import Tensor, nn

POOL_SIZE = 50


def patch_discriminator(width: int = 64) -> nn.Sequential:
    """(N, 1, 128, 128) to (N, 1, 24, 24) verdicts."""
    layers: list[nn.Module] = [nn.Conv2d(1, width, 5, stride=2), nn.LeakyReLU(0.2)]
    for stride in (2, 1, 1):
        layers += [
            nn.Conv2d(width, 2 * width, 5, stride, padding=1, bias=False),
            nn.GroupNorm(2 * width, 2 * width, affine=False),  # instance norm, without leaving channels-last
            nn.LeakyReLU(0.2),
        ]
        width *= 2
    return nn.Sequential(*layers, nn.Conv2d(width, 1, 5, padding=1))


class FakePool(nn.Module):
    """Once full, it swaps about half of each batch of fakes for older ones, which damps oscillation."""

    images: Tensor

    def __init__(self, side: int) -> None:
        super().__init__()
        self.register_buffer("images", torch.zeros(POOL_SIZE, 1, side, side))
        self.count = 0

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.count)

    def set_extra_state(self, state: Tensor) -> None:
        self.count = int(state)

    def exchange(self, fakes: Tensor, random: np.random.Generator) -> Tensor:
        mixed = fakes.detach().clone()
        if self.count < POOL_SIZE:
            kept = mixed[: POOL_SIZE - self.count]
            self.images[self.count : self.count + len(kept)] = kept
            self.count += len(kept)
            return mixed
        swaps = min(int(random.binomial(len(mixed), 0.5)), POOL_SIZE)
        choices = np.stack([random.choice(size, swaps, replace=False) for size in (len(mixed), POOL_SIZE)])
        new, old = torch.from_numpy(choices).to(mixed.device)
        mixed[new], self.images[old] = self.images[old], mixed[new]
        return mixed
