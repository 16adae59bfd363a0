"""Supervised training, on slices that were reconstructed with both kernels."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from engine.models.info import SHARP, SOFT
from engine.networks.route import Route
from engine.networks.spectral import SHARPEN, SOFTEN, SpectralStage
from trainer.data import patches
from trainer.data.splits import Split
from trainer.data.store import SHARP_PLANE, SOFT_PLANE, Item, evenly
from trainer.evaluation.scores import Converter, rmse
from trainer.linear import GainFit
from trainer.training.method import Example, Method, Network, convert_slice
from trainer.training.recipe import Recipe

MARGIN = 8
FIT_SLICES, VALIDATION_SLICES = 100, 6  # of each path, at most
DIRECTIONS = {SOFTEN: (SHARP_PLANE, SOFT_PLANE, SHARP, SOFT), SHARPEN: (SOFT_PLANE, SHARP_PLANE, SOFT, SHARP)}


def fit_spectral_stage(stage: SpectralStage, pairs: Mapping[float, Sequence[Item]]) -> None:
    """Set each path's curves to the least-squares filter, which the U-Net then only has to correct."""
    for path, items in pairs.items():
        fits = {direction: GainFit() for direction in DIRECTIONS}
        for item in evenly(items, FIT_SLICES):
            images, padding = item.load()
            for direction, (source, target, _, _) in DIRECTIONS.items():
                fits[direction].add(images[source], images[target], padding, item.spacing_mm)
        for direction, fit in fits.items():
            stage.log_gain.data[int(path), 0, direction] = fit.log_gain()


class Paired(Method):
    """Minimises squared error, each conversion's relative to where it started, so that all count alike."""

    score_name = "RMSE (HU)"
    start_error: Tensor

    def __init__(self, network: Network, data: Split, recipe: Recipe, device: torch.device) -> None:
        super().__init__(network, recipe, device)
        self.pairs = {int(path): items for path, items in data.train.items()}
        self.validation = {
            path: evenly(data.held_out[path] or items, VALIDATION_SLICES)
            for path, items in self.pairs.items()
        }
        for items in self.pairs.values():
            patches.check_size(items, recipe.patch, MARGIN)
        # A path with few slices is drawn less often, or the network would learn them by heart.
        counts = np.array([min(len(items), FIT_SLICES) for items in self.pairs.values()])
        shares = counts**0.7 * np.minimum(counts / 6, 1)
        self.shares = shares / shares.sum()
        start_error = torch.ones(max(self.pairs) + 1, 2)
        start_error[list(self.pairs)] = torch.tensor(self._errors()).float().clamp(min=1) ** 2
        self.register_buffer("start_error", start_error.to(device))
        self.optimizers = self._optimizers()

    def _optimizers(self) -> list[torch.optim.Optimizer]:
        return [self.adam([{"params": self.network.parameters(), "lr": self.peak_rate(2e-3)}], (0.9, 0.99))]

    def step(self, random: np.random.Generator) -> dict[str, Tensor]:
        losses = self._losses(random)
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        torch.autograd.backward(list(losses.values()))
        groups = (group for optimizer in self.optimizers for group in optimizer.param_groups)
        torch.nn.utils.clip_grad_norm_([weight for group in groups for weight in group["params"]], 0.5)
        for optimizer in self.optimizers:
            optimizer.step()
        return {name: loss.detach() for name, loss in losses.items()}

    def _losses(self, random: np.random.Generator) -> dict[str, Tensor]:
        count = self.recipe.batch or (64 if self.device.type == "cuda" else 6)
        paths = random.choice(list(self.pairs), count, p=self.shares)
        items = [self.pairs[path][random.integers(len(self.pairs[path]))] for path in paths]
        batch = patches.sample(items, self.recipe.patch, MARGIN, random, self.device, anywhere=0.7)
        path = torch.from_numpy(paths).to(self.device)
        sharpen = torch.from_numpy(random.random(count) < 0.5).to(self.device)
        route = Route(path, sharpen.float(), 1 - sharpen.float(), batch.spacing_mm)
        source, target = torch.where(sharpen.view(-1, 1, 1, 1), batch.hu, batch.hu.flip(1)).chunk(2, dim=1)
        error = self.network.convert(source, route) - target
        mean_square = (error.square() * batch.valid).sum((1, 2, 3)) / batch.valid.sum() * count
        return {"relative squared error": (mean_square / self.start_error[path, sharpen.long()]).mean()}

    def _converter(self, path: int, direction: int) -> Converter:
        _, _, alpha, beta = DIRECTIONS[direction]
        return partial(convert_slice, self.averaged, path=path, alpha=alpha, beta=beta)

    def _errors(self) -> list[list[float]]:
        """RMSE by path and direction."""
        return [
            [rmse(self._converter(path, way), items, to_soft=way == SOFTEN) for way in DIRECTIONS]
            for path, items in self.validation.items()
        ]

    def score(self) -> float:
        return float(np.exp(np.log(np.maximum(self._errors(), 1e-3)).mean()))

    def examples(self) -> list[Example]:
        path, items = next(iter(self.validation.items()))
        (item,) = evenly(items, 1)
        images, _ = item.load()
        return [
            Example(
                f"to beta {beta:g}",
                images[source],
                self._converter(path, way)(images[source], item),
                images[target],
            )
            for way, (source, target, _, beta) in DIRECTIONS.items()
        ]
