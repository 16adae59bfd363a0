"""Teaching the U-Net, on pairs, what the spectral stage gets wrong, and what it must leave alone."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from engine.networks.generator import FLOOR_HU, Generator, training_precision
from engine.networks.route import Route
from engine.networks.spectral import SHARPEN, SOFTEN, apply_response
from trainer.data import patches
from trainer.training.lesions import AIR_HU, Lesions
from trainer.training.paired import DIRECTIONS, MARGIN, Paired
from trainer.training.soap import Soap

CODE_RATE = 0.07  # of Adam, for the codes and biases, relative to SOAP's; much more, and a code's scale dies
CONTRAST_RANGE = 0.07
NOISY_SHARE, NOISE_HU = 0.12, 80.0  # the most white noise added, before the kernels shape it
BETWEEN_SHARE = 0.08  # of the steps, whose target lies between the kernels
WATER_SHARE, WATER_WEIGHT = 0.15, 1.0  # of the steps, whose extra patch is uniform water
LESION_WEIGHT = 400.0
OFFSET_HU, OFFSET_WEIGHT = 1.5, 0.03  # an error in the mean of soft tissue costs beyond this
NOISE_RATIO, NOISE_WEIGHT = 1.1, 12.0  # its texture counts while softening leaves it this much too noisy
BAND_HU, BAND_SHARE = 6.0, 0.2  # a block's mean may move by that, and by that share of the filter's change
BAND_WEIGHT = 25.0
TISSUE_HU = 170.0  # either side of water


class Correcting(Paired):
    """Each step takes one conversion. The spectral stage stays the best filter, to fall back on.

    Besides the error, the U-Net pays for a wrong mean or noise in soft tissue, for changing uniform water,
    and for changing the contrast of a small lesion that is added to a patch.
    """

    network: Generator

    def _optimizers(self) -> list[torch.optim.Optimizer]:
        assert self.network.spectral is not None
        self.network.spectral.requires_grad_(False)
        learning = [weight for weight in self.network.parameters() if weight.requires_grad]
        in_unet = {*self.network.unet.parameters(), *self.network.own.parameters()}
        matrices = [weight for weight in learning if weight in in_unet and weight.ndim > 1]
        others = [weight for weight in learning if weight not in in_unet or weight.ndim == 1]
        rate = self.peak_rate(3.5e-3)
        return [Soap(matrices, rate), self.adam([{"params": others, "lr": CODE_RATE * rate}], (0.9, 0.99))]

    def _losses(self, random: np.random.Generator) -> dict[str, Tensor]:
        path, way = int(random.choice(list(self.pairs), p=self.shares)), int(random.integers(2))
        spacing = self.pairs[path][random.integers(len(self.pairs[path]))].spacing_mm
        alike = [item for item in self.pairs[path] if item.spacing_mm == spacing]
        count = self.recipe.batch or (32 if self.device.type == "cuda" else 3)
        items = [alike[index] for index in random.integers(len(alike), size=count)]
        batch = patches.sample(items, self.recipe.patch, MARGIN, random, self.device, anywhere=0.7)
        gains = [self._gains(path, direction, spacing) for direction in (SOFTEN, SHARPEN)]
        pair = _augment(batch.hu, gains, random)
        source_plane, target_plane, alpha, beta = DIRECTIONS[way]
        source, target = pair[:, source_plane, None], pair[:, target_plane, None]

        water = random.random() < WATER_SHARE
        host = int(((source > AIR_HU) * batch.valid).sum((1, 2, 3)).argmax())
        lesions = Lesions.draw(source[host, 0], batch.valid[host, 0], spacing, random)
        extra = _water(source[:1], gains[SOFTEN], random) if water else lesions.image[None, None]
        # Between the kernels no real image exists: the target is the filter's, with its share of the rest.
        distance = random.uniform(0.1, 1) if random.random() < BETWEEN_SHARE else 1.0
        route = Route.of(path, alpha, alpha + distance * (beta - alpha), batch.spacing_mm[0])
        images, offsets = (
            torch.cat([source, extra]),
            torch.cat([batch.offset_mm, batch.offset_mm[host, None]]),
        )
        tuning = self.network.tune(route, source.shape[-2:], offsets)
        assert tuning.change is not None
        change = apply_response(images, tuning.change)
        inside = torch.cat([batch.inside, batch.inside[host, None].clamp(min=float(water))])
        half = training_precision(self.device)
        whole = self.network.correction(images, change, tuning, half, inside) / distance
        correction, of_extra = whole[:-1], whole[-1, 0]

        filtered = source + change[:-1] if distance == 1 else apply_response(source, gains[way])
        error = filtered + correction - target.clamp(min=FLOOR_HU)
        error = torch.where(target <= FLOOR_HU, error.relu(), error)  # any value below the floor is right
        scale = self.start_error[path, way] * batch.valid.sum().clamp(min=1)
        if water:
            harm = WATER_WEIGHT * of_extra.mean().square()
        else:
            predicted = (images + change)[-1, 0] - (images + change)[host, 0]
            harm = LESION_WEIGHT * lesions.distortion(predicted, distance * (of_extra - correction[host, 0]))
        return {
            "relative squared error": (error.square() * batch.valid).sum() / scale,
            "soft tissue": _tissue_loss(
                filtered + correction, target, pair[:, :1], batch.valid, softens=way == SOFTEN
            ),
            "bands": BAND_WEIGHT * _bands(source, change[:-1], correction * batch.valid) / scale,
            "water and lesions": harm,
        }

    @cached_property
    def _gains(self) -> Callable[[int, int, tuple[float, float]], Tensor]:
        """The whole gain of a path, in one direction and at one pixel size, over a patch's Fourier plane."""

        @lru_cache(maxsize=256)
        def gains(path: int, way: int, spacing_mm: tuple[float, float]) -> Tensor:
            assert self.network.spectral is not None
            route = Route.of(path, *DIRECTIONS[way][2:], torch.tensor(spacing_mm, device=self.device))
            side = self.recipe.patch + 2 * MARGIN
            stage = self.network.spectral
            return 1 + stage.change(stage.curves(route), route.spacing_mm, (side, side))

        return gains


def _white(like: Tensor, random: np.random.Generator) -> Tensor:
    return torch.from_numpy(random.standard_normal(like.shape, np.float32)).to(like.device)


def _water(like: Tensor, softening: Tensor, random: np.random.Generator) -> Tensor:
    noise = _white(like, random) * random.uniform(2, 40)
    return (apply_response(noise, softening) if random.random() < 0.5 else noise) + random.normal(0, 10)


def _tissue_loss(converted: Tensor, target: Tensor, soft: Tensor, valid: Tensor, *, softens: bool) -> Tensor:
    """Soft tissue adds little to the squared error, yet its mean and its noise are what is read."""
    pure = (_blocks(soft).abs().amax(1) < TISSUE_HU) & (_blocks(valid).amin(1) > 0)
    own, real = _blocks(converted)[pure], _blocks(target)[pure]
    if len(own) < 4:
        return own.sum() * 0
    loss = OFFSET_WEIGHT * ((own - real).mean().abs() - OFFSET_HU).relu().clamp(max=3).square()
    noise, real_noise = (blocks.var(1).mean() + 1 for blocks in (own, real))
    if softens and noise > NOISE_RATIO**2 * real_noise:
        loss = loss + NOISE_WEIGHT * (own - real).var(1).mean() / noise.detach()
    return loss


def _bands(source: Tensor, change: Tensor, correction: Tensor) -> Tensor:
    """Kernels can differ in slice profile too. Guessing at that paints bands on partial volume, and near the
    density of soft tissue one could pass for a bleed.
    """
    hu = _blocks(source)
    judged = (hu.mean(1).abs() < 2.5 * TISSUE_HU) & (hu.amin(1) > FLOOR_HU)
    allowed = BAND_HU + BAND_SHARE * _blocks(change).square().mean(1).sqrt()
    return ((_blocks(correction).mean(1).abs() - allowed).relu().square() * judged).sum() * hu.shape[1]


def _blocks(images: Tensor) -> Tensor:
    """The pixels of each block of 8x8, (blocks, 64)."""
    return images.unfold(2, 8, 8).unfold(3, 8, 8).reshape(-1, 64)


def _augment(pair: Tensor, gains: Sequence[Tensor], random: np.random.Generator) -> Tensor:
    """Stand in for other patients and thinner slices: vary the contrast, and add noise to both images."""
    contrast = torch.tensor(random.uniform(1 - CONTRAST_RANGE, 1 + CONTRAST_RANGE, len(pair))).to(pair)
    varied = (pair - FLOOR_HU) * contrast.view(-1, 1, 1, 1) + FLOOR_HU
    if random.random() < NOISY_SHARE * len(pair):
        soft = apply_response(_white(pair[:1, :1], random) * random.uniform(0, NOISE_HU), gains[SOFTEN])
        varied[:1] += torch.cat([soft, apply_response(soft, gains[SHARPEN])], dim=1)
        if pair[:1].min() >= FLOOR_HU:
            varied[:1].clamp_(min=FLOOR_HU)
    return varied.round_().masked_fill_(pair == FLOOR_HU, FLOOR_HU)
