"""Adversarial training without pairs: the paper's switchable CycleGAN, with two or three domains."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import permutations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from engine.devices import has_bfloat16
from engine.networks.generator import Generator
from engine.networks.route import Route
from engine.networks.spectral import KNOTS, SHARPEN, SOFTEN, SpectralStage
from trainer.data import patches
from trainer.data.splits import Split
from trainer.data.store import Item, evenly
from trainer.evaluation.metrics import pooled_rmse
from trainer.spectra import PowerSpectrum
from trainer.training import losses
from trainer.training.discriminator import FakePool, patch_discriminator
from trainer.training.method import Example, Method, Network, convert_slice
from trainer.training.recipe import Recipe

SPECTRUM_SLICES, VALIDATION_SLICES = 60, 6  # of each domain, at most
# The L1 losses count in these. After the spectral start only small errors are left, which need a finer unit.
UNIT_HU, PAPER_UNIT_HU = 64.0, 4096.0
LEVEL_WEIGHT, LEVEL_PIXELS = 5.0, 16
CURVE_RATE = 0.25  # the spectral stage's learning rate, relative to the U-Net's
CURVE_SMOOTHING_KNOTS = 5.0


def spectrum_of(items: Sequence[Item]) -> PowerSpectrum:
    loaded = ((item.load(), item) for item in evenly(items, SPECTRUM_SLICES))
    return PowerSpectrum.of((images[0], padding, item.spacing_mm) for (images, padding), item in loaded)


def start_spectral_stage(stage: SpectralStage, domains: Mapping[float, Sequence[Item]]) -> None:
    """Set the curves from the ratios of the domains' power spectra."""
    sharp, *middle, soft = (spectrum_of(domains[position]) for position in sorted(domains))
    curves = stage.log_gain.data[0]  # (leg, direction, knot)
    curves.zero_()
    curves[0, SOFTEN], curves[0, SHARPEN] = sharp.log_gain_to(soft), soft.log_gain_to(sharp)
    if middle:
        curves[1, SOFTEN], curves[1, SHARPEN] = middle[0].log_gain_to(soft), soft.log_gain_to(middle[0])
        curves[0] -= curves[1]
        keep_middle_between(curves)


def keep_middle_between(curves: Tensor) -> None:
    """Hold the middle kernel between the ends at every frequency, so that no step of beta goes backwards."""
    whole = curves.sum(0)
    curves[1].clamp_(whole.clamp(max=0), whole.clamp(min=0))
    curves[0] = whole - curves[1]


class Unpaired(Method):
    """The paper's losses; a generator with a spectral stage has a level loss too.

    Two sets of patients differ in more than their kernel: in build, in contrast agent. So that none of that
    is learned as part of the conversion, its discriminators see only detail, and its U-Net may not move
    local means.
    """

    score_name = "unpaired score (HU)"
    smoothing: Tensor

    def __init__(self, network: Network, data: Split, recipe: Recipe, device: torch.device) -> None:
        super().__init__(network, recipe, device)
        self.domains = data.train
        self.stage = [network.spectral] if isinstance(network, Generator) and network.spectral else []
        self.margin, self.unit_hu = (8, UNIT_HU) if self.stage else (0, PAPER_UNIT_HU)
        for items in self.domains.values():
            patches.check_size(items, recipe.patch, self.margin)
        self.validation = {
            domain: evenly(data.held_out[domain] or items, VALIDATION_SLICES)
            for domain, items in self.domains.items()
        }
        self.spectra = {domain: spectrum_of(items) for domain, items in self.validation.items()}
        self.floor_hu = min(item.lowest_hu for items in self.domains.values() for item in items)
        width = network.architecture.encoder[0][0]
        self.discriminators = nn.ModuleList(patch_discriminator(width) for _ in self.domains).to(device)
        self.pools = nn.ModuleList(FakePool(recipe.patch) for _ in self.domains).to(device)
        knots = torch.arange(1, KNOTS, device=device)
        near, mirrored = (
            torch.exp(-(((knots[:, None] + sign * knots) / CURVE_SMOOTHING_KNOTS) ** 2) / 2)
            for sign in (-1, 1)
        )
        self.register_buffer("smoothing", (near - mirrored) / near.sum(0).max(), persistent=False)

        rate = self.peak_rate(2e-3)
        curves = [stage.log_gain for stage in self.stage]
        weights = [p for p in self.network.parameters() if all(p is not curve for curve in curves)]
        self.optimizers = [
            self.adam(
                [{"params": weights, "lr": rate}, {"params": curves, "lr": rate * CURVE_RATE}], (0.5, 0.999)
            ),
            self.adam([{"params": self.discriminators.parameters(), "lr": rate}], (0.5, 0.999)),
        ]

    def step(self, random: np.random.Generator) -> dict[str, Tensor]:
        count = self.recipe.batch or (8 if self.device.type == "cuda" else 2)
        batches = {}
        for domain, items in self.domains.items():
            chosen = [items[index] for index in random.integers(len(items), size=count)]
            batches[domain] = patches.sample(
                chosen, self.recipe.patch, self.margin, random, self.device, anywhere=0.15
            )
        drift: list[Tensor] = []
        whole = losses.Translations.of(
            {domain: batch.hu for domain, batch in batches.items()}, partial(self._convert, batches, drift)
        )
        inner = slice(self.margin, self.margin + self.recipe.patch)
        made = losses.Translations(
            whole.domains, {chain: hu[..., inner, inner] / self.unit_hu for chain, hu in whole.images.items()}
        )
        judges = {
            domain: partial(self._judge, judge)
            for domain, judge in zip(self.domains, self.discriminators, strict=True)
        }

        self.discriminators.requires_grad_(False)
        terms = {
            "adversarial": (self.recipe.adversarial_weight, losses.adversarial_loss(made, judges)),
            "cycle": (self.recipe.cycle_weight, losses.cycle_loss(made)),
        }
        if self.stage:  # its conversion from a kernel to itself is exact, so the auto-encoder loss is zero
            terms["level"] = (LEVEL_WEIGHT, torch.stack(drift).sum())
        else:
            terms["auto-encoder"] = (self.recipe.autoencoder_weight, losses.autoencoder_loss(made))
        if len(self.domains) > 2:
            terms["self-consistency"] = (
                self.recipe.self_consistency_weight,
                losses.self_consistency_loss(made),
            )
        self._teach_generator([weight * loss for weight, loss in terms.values()])

        self.discriminators.requires_grad_(True)
        pools: Iterator[FakePool] = iter(self.pools)  # type: ignore[arg-type]
        fakes = {domain: next(pools).exchange(made.fakes(domain), random) for domain in self.domains}
        critics = losses.discriminator_loss({d: made.images[(d,)] for d in self.domains}, fakes, judges)
        self.optimizers[1].zero_grad()
        torch.autograd.backward(critics)
        self.optimizers[1].step()
        return {name: loss.detach() for name, (_, loss) in terms.items()} | {
            "discriminators": critics.detach()
        }

    def _teach_generator(self, terms: Sequence[Tensor]) -> None:
        """The curves learn from the adversarial loss, the first, alone: the others favour no conversion."""
        optimizer = self.optimizers[0]
        weights, curves = (group["params"] for group in optimizer.param_groups)
        optimizer.zero_grad()
        if not curves:
            torch.autograd.backward(terms)
            optimizer.step()
            return
        torch.autograd.backward(terms[0], retain_graph=True)
        torch.autograd.backward(terms[1:], inputs=weights)
        before = curves[0].detach().clone()
        optimizer.step()
        smooth_change = (curves[0].data - before) @ self.smoothing  # which also leaves the gain at zero alone
        curves[0].data.copy_(before + smooth_change)
        if len(self.domains) > 2:
            keep_middle_between(curves[0].data[0])

    def _convert(
        self,
        batches: Mapping[float, patches.Patches],
        drift: list[Tensor],
        chains: Sequence[losses.Chain],
        images: Sequence[Tensor],
    ) -> list[Tensor]:
        """Run the last step of all chains as one batch."""
        results = dict(zip(chains, images, strict=True))
        moving = [chain for chain in chains if not self.stage or chain[-2] != chain[-1]]
        routes = [Route.of(0, chain[-2], chain[-1], batches[chain[0]].spacing_mm) for chain in moving]
        route = Route(*map(torch.cat, zip(*routes, strict=True)))
        source = torch.cat([results[chain] for chain in moving])
        hu = self.network.convert(source, route)
        if self.stage:
            drift.append(self._level_drift(source, hu, route) * len(moving))
            # Store it as a scanner would, or a cycle could pass on detail that no real image holds.
            hu = (hu + (hu.round() - hu).detach()).clamp(min=self.floor_hu)
        results.update(zip(moving, hu.chunk(len(moving)), strict=True))
        return list(results.values())

    def _level_drift(self, source: Tensor, converted: Tensor, route: Route) -> Tensor:
        """How far the U-Net moves local means from the spectral stage's, where nothing was clipped."""
        with torch.no_grad():
            filtered = self.stage[0](source, route)
            clear = functional.max_pool2d(-torch.minimum(source, filtered), LEVEL_PIXELS) < -self.floor_hu
        return (functional.avg_pool2d(converted - filtered, LEVEL_PIXELS).abs() * clear).mean() / UNIT_HU

    def _judge(self, discriminator: nn.Module, images: Tensor) -> Tensor:
        if self.stage:
            images = images - functional.avg_pool2d(
                functional.pad(images, (4, 4, 4, 4), "reflect"), 9, stride=1
            )
        else:
            images = images * 16  # one unit is then 256 HU
        with torch.autocast(self.device.type, torch.bfloat16, enabled=has_bfloat16(self.device)):
            verdicts: Tensor = discriminator(images.to(memory_format=torch.channels_last))
        return verdicts.float()

    def score(self) -> float:
        """Needs no pairs: the cycle's RMSE, and how far the texture of converted slices is from real ones."""
        squares = []
        for source, target in permutations(self.domains, 2):
            converted, cycles = [], []
            for item in self.validation[source]:
                (hu,), padding = item.load()
                there = convert_slice(self.averaged, hu, item, 0, source, target).round()
                back = convert_slice(self.averaged, there, item, 0, target, source)
                converted.append((there, padding, item.spacing_mm))
                cycles.append((back, hu, padding))
            if not np.isfinite(error := pooled_rmse(cycles)):
                return np.inf
            squares.append(error**2 + PowerSpectrum.of(converted).distance_hu(self.spectra[target]) ** 2)
        return float(np.sqrt(np.mean(squares)))

    def examples(self) -> list[Example]:
        shown = {domain: evenly(items, 1)[0] for domain, items in self.validation.items()}
        hu = {domain: item.load()[0][0] for domain, item in shown.items()}
        return [
            Example(
                f"beta {a:g} to {b:g}",
                hu[a],
                convert_slice(self.averaged, hu[a], shown[a], 0, a, b),
                hu[b],
                False,
            )
            for a, b in permutations(self.domains, 2)
        ]
