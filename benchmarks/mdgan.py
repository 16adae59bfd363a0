"""The speed of MDGAN's presets, on made-up labels: python -m benchmarks.mdgan"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

from engine.devices import choose_device, describe_device
from engine.mdgan.grid import Volume
from engine.mdgan.header import Domain, Header
from engine.mdgan.model import Model, new_network
from engine.mdgan.synthesis import synthesize_volume
from trainer.mdgan.batches import Batch
from trainer.mdgan.method import Adversarial
from trainer.mdgan.recipe import Recipe
from trainer.mdgan.subjects import CT_UNITS, CT_VALUES, USUAL_LABELS
from trainer.tables import Table

LABELS = {0: "background"} | USUAL_LABELS
SLICES = 16


class Noise:
    critics = 1

    def __init__(self, window: tuple[int, int]) -> None:
        self.window = window

    def batch(self, critic: int, size: int, random: np.random.Generator) -> Batch:
        maps = torch.rand(size, len(LABELS), *self.window).softmax(1)
        return Batch(maps, torch.rand(size, 1, *self.window), maps, [0] * size, 0, torch.ones(size, 1, 1, 1))


def measure(recipe: Recipe, steps: int, device: torch.device) -> list[str]:
    ct = Domain(name="ct", modality="CT", values=CT_VALUES, units=CT_UNITS)
    header = Header(architecture=recipe.network, domains=(ct,), labels=LABELS, spacing_mm=recipe.spacing_mm)
    network, random = new_network(header), np.random.default_rng(0)
    method = Adversarial(network, len(LABELS), Noise(recipe.window), recipe, device)
    float(method.step(random)["adversarial"])
    start = time.perf_counter()
    for _ in range(steps):
        float(method.step(random)["adversarial"])  # waits for the device
    trained = time.perf_counter()
    labels = Volume(random.integers(len(LABELS), size=(512, 512, SLICES)), np.diag([0.75, 0.75, 3, 1]))
    synthesize_volume(labels, Model(Path(), "", header, network.requires_grad_(False)), "ct")
    speed, weights = (
        SLICES / (time.perf_counter() - trained),
        sum(one.numel() for one in network.parameters()),
    )
    return [recipe.preset, f"{weights / 1e6:.1f} M", f"{(trained - start) / steps:.3f}", f"{speed:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    device = choose_device(parser.parse_args().device)
    rows = [
        measure(Recipe(preset=name).complete(), steps, device)
        for name, steps in (("narrow", 64), ("paper", 1))
    ]
    header = ["preset", "weights, one domain", "seconds a training step", "512x512 slices drawn a second"]
    print(Table(header, rows, f"{describe_device(device)}, {torch.get_num_threads()} threads").markdown())


if __name__ == "__main__":
    main()
