"""Each loss against a case small enough to work out on paper.

The generator is G_{a,b}(x) = 2x + b and every image is one pixel: sharp y = 1, middle z = 2, soft x = 4.
"""

import numpy as np
import pytest
import torch

from trainer.training import losses
from trainer.training.discriminator import POOL_SIZE, FakePool, patch_discriminator

TWO, THREE = {0.0: 1.0, 1.0: 4.0}, {0.0: 1.0, 0.5: 2.0, 1.0: 4.0}
CRITICS = {0.0: lambda v: v / 2, 0.5: lambda v: v - 2, 1.0: lambda v: v / 4}


def translate(pixels):
    real = {domain: torch.full((1, 1, 1, 1), value) for domain, value in pixels.items()}
    return losses.Translations.of(
        real, lambda chains, images: [2 * x + c[-1] for c, x in zip(chains, images, strict=True)]
    )


def critic_loss(made):
    real = {domain: made.images[(domain,)] for domain in made.domains}
    fakes = {domain: made.fakes(domain) for domain in made.domains}
    return losses.discriminator_loss(real, fakes, {domain: CRITICS[domain] for domain in made.domains})


def test_cycle_loss_of_two_domains_eq_15():
    # y: 1 -> 3 -> 6, off by 5.  x: 4 -> 8 -> 17, off by 13.
    assert losses.cycle_loss(translate(TWO)) == 18


def test_identity_loss_eq_16():
    # y: 1 -> 2.  x: 4 -> 9.
    assert losses.autoencoder_loss(translate(TWO)) == 1 + 5


def test_cycle_loss_of_three_domains_eq_19():
    # Beside eq. 15: y 1 -> 2.5 -> 5; x 4 -> 8.5 -> 18; z by sharp 2 -> 4 -> 8.5; z by soft 2 -> 5 -> 10.5.
    assert losses.cycle_loss(translate(THREE)) == 18 + 4 + 14 + 6.5 + 8.5


def test_autoencoder_loss_eq_20():
    # Beside eq. 16: z 2 -> 4.5.
    assert losses.autoencoder_loss(translate(THREE)) == 6 + 2.5


def test_self_consistency_loss_eq_21():
    # y: 1 -> 2.5 -> 6 against 3 directly.  x: 4 -> 8.5 -> 17 against 8.
    assert losses.self_consistency_loss(translate(THREE)) == 3 + 9
    assert losses.self_consistency_loss(translate(TWO)) == 0


def test_least_squares_losses_of_two_domains():
    # The fake sharp 8 is judged 4, the fake soft 3 is judged 0.75; the real ones 0.5 and 1.
    made = translate(TWO)
    assert losses.adversarial_loss(made, CRITICS) == 9 + 0.0625
    assert critic_loss(made) == (0.25 + 16) + (0 + 0.5625)


def test_least_squares_losses_of_three_domains():
    # Fakes and verdicts: sharp 4, 8 -> 2, 4; middle 2.5, 8.5 -> 0.5, 6.5; soft 3, 5 -> 0.75, 1.25.
    made = translate(THREE)
    assert losses.adversarial_loss(made, CRITICS) == (1 + 9) + (0.25 + 30.25) + (0.0625 + 0.0625)
    real_terms = 2 * (0.25 + 1 + 0)  # each discriminator's real term is printed twice
    assert critic_loss(made) == real_terms + (4 + 16) + (0.25 + 42.25) + (0.5625 + 1.5625)


def test_every_step_starts_from_the_domain_that_its_image_is_in():
    seen = []

    def step(chains, images):
        seen.extend((float(image), chain[-2]) for chain, image in zip(chains, images, strict=True))
        return [torch.tensor(chain[-1]) for chain in chains]

    losses.Translations.of({domain: torch.tensor(domain) for domain in THREE}, step)
    assert len(seen) == 9 + 6 + 2
    assert all(image == source for image, source in seen)


def test_discriminator_is_that_of_fig_5():
    discriminator = patch_discriminator()
    assert [layer.out_channels for layer in discriminator if hasattr(layer, "out_channels")] == [
        64,
        128,
        256,
        512,
        1,
    ]
    assert discriminator[0](torch.zeros(1, 1, 128, 128)).shape[-1] == 62
    assert discriminator(torch.zeros(1, 1, 128, 128)).shape == (1, 1, 24, 24)


def test_pool_hands_back_about_half_old_fakes_and_loses_none():
    pool, random = FakePool(1), np.random.default_rng(0)
    batches = torch.arange(1000.0).view(-1, 10, 1, 1, 1)
    returned = torch.stack([pool.exchange(batch, random) for batch in batches])
    assert torch.equal(returned[:5], batches[:5])
    assert (returned[5:] != batches[5:]).float().mean() == pytest.approx(0.5, abs=0.07)
    later = torch.cat([returned[POOL_SIZE // 10 :].flatten(), pool.images.flatten()])
    assert torch.equal(later.sort().values, batches.flatten())
