"""The networks and losses, against the paper's own statements."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from engine.mdgan.layers import ModulatedConvolution
from engine.mdgan.networks import Mdgan
from tests.support.labelled import TINY
from trainer.mdgan.batches import Batch
from trainer.mdgan.discriminator import Discriminator
from trainer.mdgan.method import Adversarial, adversarial_loss, diversity, r1_penalty
from trainer.mdgan.recipe import Recipe


class RandomImages:
    critics = 3

    def batch(self, critic, size, random):
        maps = functional.one_hot(torch.from_numpy(random.integers(3, size=(size, 16, 24)))).permute(
            0, 3, 1, 2
        )
        real = torch.from_numpy(random.uniform(-1, 1, (size, 1, 16, 24))).float()
        return Batch(maps.float(), real, maps.float(), [critic] * size, critic, torch.ones(size, 1, 1, 1))


def method_for(**settings):
    torch.manual_seed(0)
    recipe = Recipe(**TINY | settings).complete()
    return Adversarial(Mdgan(recipe.network, 3, 3), 3, RandomImages(), recipe, torch.device("cpu"))


@pytest.mark.parametrize(("size", "demodulate"), [(3, True), (1, True), (1, False)])
def test_modulated_convolution_equals_a_weight_for_each_sample(size, demodulate):
    torch.manual_seed(0)
    layer = ModulatedConvolution(5, 7, size, 12, demodulate=demodulate).double()
    x, styles = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((3, 5, 6, 9), (3, 12))
    )
    plain = []
    for image, scales in zip(x, layer.scales(styles), strict=True):
        weight = scales[None, :, None, None] * layer.weight
        if demodulate:
            weight = weight / (weight.square().sum((1, 2, 3), keepdim=True) + 1e-8).sqrt()
        plain.append(functional.conv2d(image, weight, padding=size // 2))
    results = [
        (y, *torch.autograd.grad(y.sin().sum(), [x, styles, *layer.parameters()]))
        for y in (layer(x, styles), torch.stack(plain))
    ]
    torch.testing.assert_close(*results)


def test_the_paper_preset_has_the_papers_sizes_and_rates():
    recipe = Recipe(preset="paper", window=(32, 16)).complete()
    method = Adversarial(Mdgan(recipe.network, 3, 3), 3, RandomImages(), recipe, torch.device("cpu"))
    network, maps, random = method.network, torch.zeros(2, 3, 32, 16), torch.Generator()
    assert [one.shape[1] for one in network.encoder(maps)[1:]] == [16, 16, 32, 64]
    assert [len(block.fine.bias) for block in network.generator.blocks] == [256, 128, 64, 48]
    assert not any(isinstance(layer, nn.Conv2d) for layer in network.generator.modules())  # all are modulated
    for manifold in network.manifolds:
        assert [layer.weight.shape for layer in manifold if isinstance(layer, nn.Linear)] == [(384, 384)] * 4
    images = network(maps, network.styles([0, 2], random), random)
    logits, layers = method.critics[2](images, maps)
    assert (images.shape, logits.shape) == ((2, 1, 32, 16), (2, 1, 1, 1))
    assert [layer.shape[1] for layer in layers] == [64, 64, 128, 128, 256, 256]  # after two layers of 48
    rates = {
        id(weight): group["peak"] for group in method.optimizers[0].param_groups for weight in group["params"]
    }
    for parts, rate in (
        ((network.generator, method.critics), 1e-4),
        ((network.encoder, network.manifolds), 1e-6),
    ):
        assert {rates[id(weight)] for part in parts for weight in part.parameters()} == {rate}
    assert (recipe.batch, recipe.diversity_weight, recipe.pixel_weight, recipe.r1_every) == (8, 1, 0, 1)


def test_the_adversarial_loss_does_not_saturate():
    logits = torch.full((1, 1, 1, 1), -20.0, requires_grad=True)  # a fake that fools nobody
    adversarial_loss(logits, torch.ones(1, 1, 1, 1)).backward()
    assert logits.grad.item() == pytest.approx(-1)
    assert adversarial_loss(torch.zeros(2, 10, 1, 1), torch.zeros(2, 10, 1, 1)) == pytest.approx(
        10 * math.log(2)
    )


def test_r1_of_a_linear_discriminator_is_its_squared_weight():
    weight, real = torch.randn(1, 1, 4, 4), torch.randn(3, 1, 4, 4, requires_grad=True)
    torch.testing.assert_close(r1_penalty(functional.conv2d(real, weight), real), weight.square().sum())


def test_diversity_earns_nothing_beyond_the_range_of_images():
    assert diversity(torch.tensor([-1.0]), torch.tensor([1.0])) == 1
    assert diversity(torch.tensor([1.0]), torch.tensor([9.0])) == 0


def test_the_discriminator_sees_the_labels():
    critic, image = Discriminator(Recipe(**TINY).network, 3, (16, 24)), torch.randn(1, 1, 16, 24)
    assert not torch.allclose(*(critic(image, torch.rand(1, 3, 16, 24))[0] for _ in range(2)))


def test_a_step_trains_the_shared_networks_and_those_of_one_domain():
    method = method_for(r1_every=1)
    for seed in range(4):  # Adam's memory of one domain must not move it during another's turn
        before = {name: tensor.clone() for name, tensor in method.state_dict().items()}
        method.step(np.random.default_rng(seed))
        moved = {name for name, tensor in method.state_dict().items() if not tensor.equal(before[name])}
        domain = np.random.default_rng(seed).integers(3)
        parts = ("network.encoder", "network.generator", f"network.manifolds.{domain}", f"critics.{domain}")
        assert moved == {name for name in before if name.startswith(parts)}


@pytest.mark.parametrize(
    ("weight", "moves"),
    [
        ("r1_gamma", "critics"),
        *((f"{term}_weight", "network") for term in ("reconstruction", "diversity", "pixel")),
    ],
)
def test_each_term_reaches_its_own_side_only(weight, moves):
    methods = [method_for(r1_every=1, **{weight: value}) for value in (0, 5)]
    for method in methods:
        method.step(np.random.default_rng(0))
    changed = {
        name.split(".")[0]
        for (name, first), second in zip(methods[0].named_parameters(), methods[1].parameters(), strict=True)
        if first.grad is not None and not torch.allclose(first.grad, second.grad, atol=1e-6)
    }
    assert changed == {moves}


def test_the_diversity_term_pushes_styles_apart():
    found = []
    for weight in (1e-9, 30):
        method = method_for(diversity_weight=weight, learning_rate=0.002)
        found.append([method.step(np.random.default_rng(seed))["diversity"] for seed in range(25)][-5:])
    assert np.mean(found[1]) > 2 * np.mean(found[0])
