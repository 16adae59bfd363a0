"""Whether generated digits can be read, by a classifier that has seen only real ones."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from engine.mdgan.model import Model
from trainer.mdgan.digits import CLASSES, Digits, ask_for
from trainer.mdgan.measures import mean_difference
from trainer.training import loop
from trainer.training.trainable import Trainable

STEPS, BATCH = 800, 64
GENERATED = 500  # of each digit


@dataclass(frozen=True)
class Legibility:
    real: float | None  # the share of held-out real digits that the classifier reads rightly
    generated: float  # the share of generated digits that it reads as their label
    count: int
    real_diversity: float  # the mean absolute difference of two of the same digit, as a share of the range
    generated_diversity: float


class Reader(Trainable):
    score_name = "error, %"

    def __init__(self, digits: Digits, device: torch.device) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            network = nn.Sequential(
                *(nn.Conv2d(1, 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 5, 2, 2), nn.ReLU()),
                *(nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, CLASSES)),
            )
        super().__init__(network, device)
        self.digits = digits
        self.optimizers = [self.adam([{"params": network.parameters(), "lr": 3e-3}], (0.9, 0.99))]

    def step(self, random: np.random.Generator) -> dict[str, Tensor]:
        chosen = torch.from_numpy(random.integers(len(self.digits.classes), size=BATCH))
        shifted = self.digits.images[chosen].roll(random.integers(-1, 2, 2).tolist(), (2, 3))
        logits = self.network(shifted.to(self.device))
        loss = functional.cross_entropy(logits, self.digits.classes[chosen].to(self.device))
        self.optimizers[0].zero_grad()
        torch.autograd.backward(loss)
        self.optimizers[0].step()
        return {"cross-entropy": loss.detach()}

    def score(self) -> float:
        return 100 - 100 * self.accuracy(Digits(self.digits.images[:1000], self.digits.classes[:1000]))

    def accuracy(self, digits: Digits) -> float:
        read = torch.cat(
            [self.averaged(some.to(self.device)).argmax(1).cpu() for some in torch.split(digits.images, 500)]
        )
        return float((read == digits.classes).float().mean())


def generate_digits(model: Model, each: int) -> Digits:
    """0 to 9 in turn, each with a style and noise of its own."""
    classes, network, images = torch.arange(CLASSES).repeat(each), model.network, []
    random, draws = np.random.default_rng(0), torch.Generator().manual_seed(0)
    for some in torch.split(classes, 50):
        sources, clusters = ask_for(some, network.architecture, random)
        images.append(network(sources, network.styles(clusters, draws), draws).clamp(-1, 1).cpu())
    return Digits(torch.cat(images), classes)


def measure_legibility(model: Model, known: Digits, held_out: Digits) -> Legibility:
    reader, generated = Reader(known, model.network.device), generate_digits(model, GENERATED)
    loop.run(reader, loop.Budget(None, STEPS), 0, loop.Observer())
    real = reader.accuracy(held_out) if len(held_out.classes) else None
    return Legibility(
        real, reader.accuracy(generated), len(generated.classes), _diversity(known), _diversity(generated)
    )


def _diversity(digits: Digits) -> float:
    return (
        float(
            np.mean([mean_difference(digits.images[digits.classes == one][:100]) for one in range(CLASSES)])
        )
        / 2
    )
