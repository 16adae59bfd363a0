"""Supervised training, on slices that were reconstructed with both kernels."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from engine.models.info import SHARP, SOFT
from engine.networks.generator import FLOOR_HU, Generator
from engine.networks.route import Route
from engine.networks.spectral import SHARPEN, SOFTEN, SpectralStage
from trainer.data import patches
from trainer.data.splits import Split
from trainer.data.store import SHARP_PLANE, SOFT_PLANE, Item, evenly
from trainer.evaluation.scores import Converter, rmse
from trainer.linear import GainFit
from trainer.training.method import Example, Method, Network, convert_slice
from trainer.training.muon import ConvolutionMuon
from trainer.training.recipe import Recipe

MARGIN = 8
MUON_RATE = 6.0  # relative to Adam's
FIT_SLICES, VALIDATION_SLICES = 100, 6  # of each path, at most
DIRECTIONS = {SOFTEN: (SHARP_PLANE, SOFT_PLANE, SHARP, SOFT), SHARPEN: (SOFT_PLANE, SHARP_PLANE, SOFT, SHARP)}
CONTRAST_RANGE = 0.15
NOISY_SHARE, NOISE_HU = 0.12, 80.0  # the most white noise added, before the kernels shape it
BETWEEN_SHARE = 0.12  # of the patches, whose target lies between the kernels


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
        self.spectral = network.architecture.spectral
        if isinstance(network, Generator) and network.spectral is not None:
            network.spectral.requires_grad_(False)  # it stays the best filter, for the U-Net to fall back on
        super().__init__(network, recipe, device)
        self.pairs = {int(path): items for path, items in data.train.items()}
        self.validation = {
            path: evenly(data.held_out[path] or items, VALIDATION_SLICES)
            for path, items in self.pairs.items()
        }
        for items in self.pairs.values():
            patches.check_size(items, recipe.patch, MARGIN)
        # A path with few slices is drawn less often, or the network would learn them by heart.
        shares = np.sqrt([len(items) for items in self.pairs.values()])
        self.shares = shares / shares.sum()
        self.register_buffer(
            "start_error", torch.tensor(self._errors(), device=device).float().clamp(min=1) ** 2
        )
        rate = self.peak_rate(2e-3)
        learning = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        kernels = [parameter for parameter in learning if self.spectral and parameter.ndim == 4]
        others = [parameter for parameter in learning if not (self.spectral and parameter.ndim == 4)]
        self.optimizers = [self.adam([{"params": others, "lr": rate}], (0.9, 0.99))]
        self.muon = ConvolutionMuon(kernels, MUON_RATE * rate) if kernels else None
        if self.muon:
            self.optimizers.append(self.muon.optimizer)

    def step(self, random: np.random.Generator) -> dict[str, Tensor]:
        count = self.recipe.batch or (64 if self.device.type == "cuda" else 6)
        paths = random.choice(list(self.pairs), count, p=self.shares)
        items = [self.pairs[path][random.integers(len(self.pairs[path]))] for path in paths]
        batch = patches.sample(items, self.recipe.patch, MARGIN, random, self.device, anywhere=0.7)
        path = torch.from_numpy(paths).to(self.device)
        draws = torch.from_numpy(random.random((6, count, 1, 1, 1), np.float32)).to(self.device)
        sharpen = draws[0] < 0.5
        alpha = sharpen.flatten().float()
        route = Route(path, alpha, 1 - alpha, batch.spacing_mm)
        pair = self._augment(batch.hu, route, draws[1:4], random) if self.spectral else batch.hu
        source, target = torch.where(sharpen, pair, pair.flip(1)).chunk(2, dim=1)
        clipped, distance = target <= FLOOR_HU, torch.ones_like(draws[0])
        if self.spectral:
            # Between the kernels no real image exists: take the filter's, with its share of the correction.
            distance = torch.where(draws[4] < BETWEEN_SHARE, 0.1 + 0.9 * draws[5], 1)
            whole, route = route, route._replace(beta=torch.lerp(alpha, route.beta, distance.flatten()))
            filtered = self._filter(source, whole)
            target = torch.where(clipped, filtered.clamp(max=FLOOR_HU), target)
            target = self._filter(source, route) + distance * (target - filtered)
        error = self.network.convert(source, route) - target
        if self.spectral:  # what lies below the floor is unknown, so any value there is right
            error = torch.where(clipped & (distance == 1), (error + target - FLOOR_HU).relu(), error)
        mean_square = ((error / distance).square() * batch.valid).sum((1, 2, 3)) / batch.valid.sum() * count
        loss = (mean_square / self.start_error[path, sharpen.flatten().long()]).mean()
        self.network.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        self.optimizers[0].step()
        if self.muon:
            self.muon.step()
        return {"relative squared error": loss.detach()}

    def _filter(self, images: Tensor, route: Route) -> Tensor:
        assert isinstance(self.network, Generator)
        assert self.network.spectral is not None
        return self.network.spectral.forward(images, route)

    def _augment(self, pair: Tensor, route: Route, draws: Tensor, random: np.random.Generator) -> Tensor:
        """Stand in for other patients and thinner slices: vary the contrast, and add noise to both images."""
        contrast, noisy, level = draws
        clipped = pair == FLOOR_HU
        pair = (pair - FLOOR_HU) * (1 + CONTRAST_RANGE * (2 * contrast - 1)) + FLOOR_HU
        generator = torch.Generator(self.device).manual_seed(int(random.integers(2**62)))
        white = torch.randn(pair[:, :1].shape, generator=generator, device=self.device)
        zeros, ones = torch.zeros_like(route.alpha), torch.ones_like(route.alpha)
        soft = self._filter(
            white * NOISE_HU * level * (noisy < NOISY_SHARE), route._replace(alpha=zeros, beta=ones)
        )
        sharp = self._filter(soft, route._replace(alpha=ones, beta=zeros))
        noisier = (pair + torch.cat([soft, sharp], dim=1)).round()
        noisier = torch.where(
            pair.amin((1, 2, 3), keepdim=True) < FLOOR_HU, noisier, noisier.clamp(min=FLOOR_HU)
        )
        return noisier.masked_fill_(clipped, FLOOR_HU)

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
        (item,) = evenly(self.validation[0], 1)
        images, _ = item.load()
        return [
            Example(
                f"to beta {beta:g}",
                images[source],
                self._converter(0, way)(images[source], item),
                images[target],
            )
            for way, (source, target, _, beta) in DIRECTIONS.items()
        ]
