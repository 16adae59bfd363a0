"""What the ways of training a kernel converter share."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from engine.networks.architecture import Architecture
from engine.networks.generator import FLOOR_HU, Generator, training_precision
from engine.networks.route import Route
from trainer.data.store import Item
from trainer.training.recipe import Recipe
from trainer.training.trainable import Trainable

PAPER_RATE = 1e-3  # at width 16; wider networks get less


class TwoGenerators(nn.Module):
    """A generator for each direction, as in the vanilla CycleGAN and the paper's supervised baseline."""

    def __init__(self, to_sharp: Generator, to_soft: Generator) -> None:
        super().__init__()
        self.to_sharp, self.to_soft = to_sharp, to_soft
        self.architecture: Architecture = to_sharp.architecture

    def convert(self, hu: Tensor, route: Route) -> Tensor:
        output = torch.empty_like(hu)
        for generator, chosen in ((self.to_sharp, route.beta == 0), (self.to_soft, route.beta == 1)):
            if len(index := chosen.nonzero()[:, 0]):
                plain = Route.of(0, 0, 0, route.spacing_mm[index])  # F(0) is plain instance normalisation
                output[index] = generator.convert(hu[index], plain)
        return output


Network = Generator | TwoGenerators


class Example(NamedTuple):
    title: str
    source: NDArray[np.float32]
    converted: NDArray[np.float32]
    real: NDArray[np.float32]  # of the target kernel
    paired: bool = True  # whether that is the same slice


class Method(Trainable):
    """A way of training a kernel converter."""

    network: Network

    def __init__(self, network: Network, recipe: Recipe, device: torch.device) -> None:
        super().__init__(network, device)
        self.recipe = recipe
        self.starts_useful = network.architecture.spectral or recipe.init is not None

    @property
    def averaged(self) -> Network:
        assert isinstance(self.average, Network)
        return self.average

    @abstractmethod
    def examples(self) -> list[Example]: ...

    def peak_rate(self, spectral_rate: float) -> float:
        """The recipe's learning rate, or one that suits the network; fine-tuning goes more gently."""
        architecture = self.network.architecture
        rate = spectral_rate if architecture.spectral else PAPER_RATE
        rate *= min(16 / architecture.encoder[0][0], 1)
        return self.recipe.learning_rate or rate * (0.25 if self.recipe.init else 1)


@torch.no_grad()
def convert_slice(
    network: Network, hu: NDArray[np.float32], item: Item, path: int, alpha: float, beta: float
) -> NDArray[np.float32]:
    """Convert a whole slice at the item's pixel size, with its padding filled."""
    device = next(network.parameters()).device
    image = torch.from_numpy(hu).to(device)[None, None]
    route = Route.of(path, alpha, beta, torch.tensor(item.spacing_mm, device=device))
    if isinstance(network, Generator):
        inside = torch.from_numpy(item.planes[-1] == 0).to(image)
        converted = network.forward(image, network.tune(route, hu.shape), training_precision(device), inside)
    else:
        converted = network.convert(image, route)
    return converted[0, 0].clamp(min=FLOOR_HU).cpu().numpy()
