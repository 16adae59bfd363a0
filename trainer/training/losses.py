"""The losses of the switchable CycleGAN, for two domains (eqs. 13-16) and three (eqs. 17-21).

A domain is named by its position: 0 is sharp and 1 is soft. Norms are means over pixels.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

import torch
from torch import Tensor

from engine.models.info import SHARP, SOFT

Chain = tuple[float, ...]  # the domains that an image has been in: (0, 0.5, 1) is G_{0.5,1}(G_{0,0.5}(y))
Discriminator = Callable[[Tensor], Tensor]
# Takes each chain's last step, for all of them at once, given the images before that step.
Step = Callable[[Sequence[Chain], Sequence[Tensor]], Sequence[Tensor]]


@dataclass(frozen=True)
class Translations:
    """Real images of each domain, and every conversion of them that a loss needs, each made once."""

    domains: tuple[float, ...]
    images: Mapping[Chain, Tensor]

    @classmethod
    def of(cls, real: Mapping[float, Tensor], step: Step) -> "Translations":
        domains = tuple(real)
        images: dict[Chain, Tensor] = {(domain,): batch for domain, batch in real.items()}
        once: list[Chain] = [(a, b) for a in domains for b in domains]
        twice: list[Chain] = [*((a, b, a) for a, b in permutations(domains, 2)), *_through_middle(domains)]
        for chains in (once, twice):
            images.update(zip(chains, step(chains, [images[chain[:-1]] for chain in chains]), strict=True))
        return cls(domains, images)

    def fakes(self, target: float) -> Tensor:
        """The other domains' images, converted to this one."""
        return torch.cat([self.images[source, target] for source in self.domains if source != target])


def cycle_loss(made: Translations) -> Tensor:
    """Eqs. 15 and 19: there and back again gives the image that went in."""
    return _l1(made, (((a, b, a), (a,)) for a, b in permutations(made.domains, 2)))


def autoencoder_loss(made: Translations) -> Tensor:
    """Eq. 20. With one code generator the source code is unused, which makes it the identity loss, eq. 16."""
    return _l1(made, (((a, a), (a,)) for a in made.domains))


def self_consistency_loss(made: Translations) -> Tensor:
    """Eq. 21: going by way of the middle kernel gives the same as going directly."""
    return _l1(made, ((chain, (chain[0], chain[-1])) for chain in _through_middle(made.domains)))


def adversarial_loss(made: Translations, discriminators: Mapping[float, Discriminator]) -> Tensor:
    """The generator's side of the least-squares GAN, summed over every ordered pair of domains."""
    means = [(1 - discriminators[target](made.fakes(target))).square().mean() for target in made.domains]
    return torch.stack(means).sum() * (len(made.domains) - 1)


def discriminator_loss(
    real: Mapping[float, Tensor], fakes: Mapping[float, Tensor], discriminators: Mapping[float, Discriminator]
) -> Tensor:
    """The discriminators' side: one real and one fake term for every ordered pair of domains.

    Real is labelled 1 and fake 0, as is usual; the paper prints the same loss for 1 - D.
    """
    terms = []
    for domain, discriminator in discriminators.items():
        verdicts = discriminator(torch.cat([real[domain], fakes[domain]]))
        on_real, on_fakes = torch.split(verdicts, [len(real[domain]), len(fakes[domain])])
        terms.append((1 - on_real).square().mean() + on_fakes.square().mean())
    return torch.stack(terms).sum() * (len(discriminators) - 1)


def _through_middle(domains: Iterable[float]) -> list[Chain]:
    middles = [domain for domain in domains if domain not in (SHARP, SOFT)]
    return [(start, middle, end) for middle in middles for start, end in ((SHARP, SOFT), (SOFT, SHARP))]


def _l1(made: Translations, pairs: Iterable[tuple[Chain, Chain]]) -> Tensor:
    zero = made.images[made.domains[:1]].new_zeros(())
    return sum(((made.images[one] - made.images[other]).abs().mean() for one, other in pairs), zero)
