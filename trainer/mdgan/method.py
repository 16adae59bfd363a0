"""MDGAN's losses and its training step (the paper's section III-C)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from engine.mdgan.networks import Mdgan
from trainer.mdgan.batches import Batch, Source
from trainer.mdgan.discriminator import Discriminator, detail
from trainer.mdgan.recipe import Recipe
from trainer.training.trainable import Trainable

BETAS = (0.0, 0.99)
SCORED_BATCHES = 8  # of each domain


def adversarial_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """The non-saturating loss, -log D where the target is 1 and -log(1 - D) where 0, summed over classes."""
    losses = functional.binary_cross_entropy_with_logits(logits, targets.expand_as(logits), reduction="none")
    return losses.sum(1).mean()


def reconstruction_loss(fake: Sequence[Tensor], real: Sequence[Tensor]) -> Tensor:
    """L_rec, with the mean square of each layer's difference."""
    return torch.stack([functional.mse_loss(a, b.detach()) for a, b in zip(fake, real, strict=True)]).sum()


def r1_penalty(logits: Tensor, real: Tensor) -> Tensor:
    """L_gp: the squared norm of the gradient of each real image's score."""
    (gradient,) = torch.autograd.grad(logits.mean((2, 3)).sum(), real, create_graph=True)
    return gradient.square().sum((1, 2, 3)).mean()


def diversity(first: Tensor, second: Tensor) -> Tensor:
    """-L_div: the mean absolute difference on the paper's scale of 0..1. Leaving that range earns nothing."""
    return functional.l1_loss(first.clamp(-1, 1), second.clamp(-1, 1)) / 2


class Adversarial(Trainable):
    score_name = "histogram distance"
    keeps_last = True  # the score sees no anatomy, so it can tell divergence but not the best weights
    network: Mdgan

    def __init__(
        self, network: Mdgan, labels: int, source: Source, recipe: Recipe, device: torch.device
    ) -> None:
        super().__init__(network, device)
        self.source, self.recipe = source, recipe
        self.critics = nn.ModuleList(
            Discriminator(network.architecture, labels, recipe.window) for _ in range(source.critics)
        ).to(device)
        fast, slow = recipe.learning_rate, recipe.slow_learning_rate
        rates = (
            (network.generator, fast),
            (self.critics, fast),
            (network.encoder, slow if recipe.slow_encoder else fast),
            (network.manifolds, slow),
        )
        groups = [{"params": part.parameters(), "lr": rate} for part, rate in rates]
        self.optimizers = [self.adam(groups, BETAS)]

    def step(self, random: np.random.Generator) -> dict[str, Tensor]:
        """Both sides learn from one pass through the discriminator of a random domain."""
        recipe, network = self.recipe, self.network
        batch = self._batch(int(random.integers(self.source.critics)), random)
        draws, critic = _torch_random(random), self.critics[batch.critic]
        penalized = recipe.r1_gamma > 0 and random.integers(recipe.r1_every) == 0

        features = network.encoder(batch.sources)
        noise = network.generator.noise(features, draws)
        seen = batch.regions.sum(1, keepdim=True).round()
        fake = network.generator(features, network.styles(batch.domains, draws), noise) * seen
        fake_logits, fake_layers = critic(fake, batch.regions)
        real_logits, real_layers = critic(batch.real.requires_grad_(bool(penalized)), batch.regions)

        losses = {
            "discriminator": adversarial_loss(real_logits, batch.targets)
            + adversarial_loss(fake_logits, torch.zeros_like(batch.targets)),
            "adversarial": adversarial_loss(fake_logits, batch.targets),
            "reconstruction": reconstruction_loss(fake_layers, real_layers),
        }
        critic_loss = losses["discriminator"]
        if penalized:
            penalty = r1_penalty(real_logits * batch.targets, batch.real)
            critic_loss = critic_loss + recipe.r1_gamma / 2 * recipe.r1_every * penalty
        total = losses["adversarial"] + recipe.reconstruction_weight * losses["reconstruction"]
        if recipe.pixel_weight:
            losses["pixels"] = functional.l1_loss(fake, batch.real.detach()) / 2
            total = total + recipe.pixel_weight * losses["pixels"]
        if recipe.diversity_weight:
            with (
                torch.no_grad()
            ):  # the term is symmetric, so one side's gradient will do; the noise is shared
                other = network.generator(features, network.styles(batch.domains, draws), noise)
            inside = batch.regions[:, 1:].sum(1, keepdim=True)  # air has no styles
            losses["diversity"] = diversity(fake * inside, other * inside)
            total = total - recipe.diversity_weight * 2 * losses["diversity"]

        self.optimizers[0].zero_grad()  # leaves the other domains without gradients, so Adam passes over them
        torch.autograd.backward(critic_loss, inputs=list(critic.parameters()), retain_graph=True)
        torch.autograd.backward(total, inputs=list(network.parameters()))
        self.optimizers[0].step()
        return {name: loss.detach() for name, loss in losses.items()}

    @torch.no_grad()
    def score(self) -> float:
        """How far each label's values and fine detail lie from the real ones, in per cent of the range.

        It uses training images, so the held-out subjects choose nothing.
        """
        distances = []
        for critic in range(self.source.critics):
            batch, fake = self.examples(critic, self.recipe.batch * SCORED_BATCHES)
            for region in (batch.regions > 0.5).unbind(1):
                if region.any():
                    distances.append(
                        (_histograms(fake, region) - _histograms(batch.real, region)).abs().mean()
                    )
        return float(torch.stack(distances).mean()) * 50

    @torch.no_grad()
    def examples(self, critic: int, size: int) -> tuple[Batch, Tensor]:
        """Always the same training batch, and what the averaged network makes of it."""
        random, network = np.random.default_rng(critic), self.averaged
        assert isinstance(network, Mdgan)
        batch, draws = self._batch(critic, random, size), _torch_random(random)
        parts = (
            torch.split(part, self.recipe.batch)
            for part in (batch.sources, network.styles(batch.domains, draws))
        )
        return batch, torch.cat(
            [network(sources, styles, draws) for sources, styles in zip(*parts, strict=True)]
        )

    def _batch(self, critic: int, random: np.random.Generator, size: int | None = None) -> Batch:
        batch = self.source.batch(critic, size or self.recipe.batch, random)
        tensors = {
            name: one.to(self.device) for name, one in batch._asdict().items() if isinstance(one, Tensor)
        }
        return batch._replace(**tensors)  # type: ignore[arg-type]


def _torch_random(random: np.random.Generator) -> torch.Generator:
    return torch.Generator().manual_seed(int(random.integers(2**63)))


def _histograms(images: Tensor, region: Tensor) -> Tensor:
    """Sorted values, and sorted detail: the mean difference of two such is their Wasserstein distance."""
    return torch.stack([images[:, 0][region], detail(images)[:, 0][region]]).sort().values
