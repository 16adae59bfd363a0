import pytest
import torch
from torch.nn import functional

from engine.models.info import KernelPath
from engine.networks.architecture import preset
from engine.networks.codes import Code, CodeGenerator
from engine.networks.generator import Generator
from engine.networks.route import Route
from engine.networks.scale import WORKING_FACTOR
from engine.networks.spectral import KNOT_LP_CM, KNOTS, SHARPEN, SOFTEN, SpectralStage
from engine.networks.unet import Layer

PATH = KernelPath(soft="a:SOFT", sharp="a:SHARP", spacing_mm=(0.6, 0.8))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def trained(architecture, paths=(PATH,)):
    generator = Generator(architecture, paths).requires_grad_(False)
    generator.unet.head.weight.normal_()
    return generator


def test_paper_preset_has_the_papers_size_and_ten_adain_sites():
    with torch.device("meta"):
        generator = Generator(preset("paper"), [PATH])
    assert sum(weight.numel() for weight in generator.parameters()) == pytest.approx(31.5e6, abs=5e4)
    assert generator.unet.source_sites == [64, 128, 256, 512, 512]
    assert generator.unet.target_sites == [1024, 512, 256, 128, 64]


def test_strided_layer_is_a_convolution_of_the_polyphase_stack():
    layer, image = Layer(2, 5, 6, site=False, architecture=preset("paper")), torch.randn(1, 2, 12, 12)
    stacked = functional.conv2d(
        functional.pixel_unshuffle(image, 2), functional.pixel_unshuffle(layer.weight, 2), padding=1
    )
    assert torch.allclose(layer(image), stacked, atol=1e-5)


def test_adain_gives_features_the_codes_mean_and_deviation_eq_3():
    code = Code(scale=torch.tensor([[2.0, 0.5]]), shift=torch.tensor([[30.0, 10.0]]))
    features = Layer(1, 2, None, site=True, architecture=preset("paper")).run(
        torch.randn(1, 1, 32, 32), iter([code]), {}
    )
    assert features.mean((2, 3)).flatten().tolist() == pytest.approx([30, 10], abs=1e-3)
    assert features.std((2, 3)).flatten().tolist() == pytest.approx([2, 0.5], rel=1e-2)


def test_codes_run_straight_from_instance_norm_to_the_soft_code_eq_7():
    ((scale, shift),) = CodeGenerator([4], 1, anchored=True)(
        torch.zeros(3).long(), torch.tensor([0, 0.25, 1])
    )
    assert (scale[0].tolist(), shift[0].tolist()) == ([1] * 4, [0] * 4)
    assert torch.allclose(scale[1], 0.75 + 0.25 * scale[2])
    assert torch.allclose(shift[1], 0.25 * shift[2])


@pytest.mark.parametrize("split", [True, False])
def test_source_code_counts_only_with_split_adain(split):
    generator, image = (
        trained(preset("paper", 2).model_copy(update={"split": split})),
        100 * torch.randn(1, 1, 32, 32),
    )
    from_sharp, from_soft = (generator.convert(image, Route.of(0, alpha, 0.5, (1, 1))) for alpha in (0, 1))
    assert torch.equal(from_sharp, from_soft) != split


def test_folded_codes_give_what_a_code_for_each_image_gives():
    generator, images = trained(preset("default")), 100 * torch.randn(2, 1, 21, 30)
    folded = generator.convert(images, Route.of(0, 1, 0.2, (0.7, 0.7)))
    apart = generator.convert(images, Route.of(0, 1, 0.2, torch.full((2, 2), 0.7)))
    assert torch.allclose(folded, apart, atol=1e-2)
    assert not torch.allclose(folded, images, atol=1)


def test_own_weights_serve_one_path_and_direction_even_in_a_mixed_batch():
    generator = trained(preset("default", paired=True), (PATH, PATH.model_copy(update={"soft": "a:OTHER"})))
    generator.spectral.log_gain.fill_(0.3)
    images = 100 * torch.randn(4, 1, 24, 24)
    alpha = torch.tensor([0.0, 1, 0, 1])
    route = Route(torch.tensor([0, 0, 1, 1]), alpha, 1 - alpha, torch.full((4, 2), 0.7))
    before = generator.convert(images, route)
    for weight in generator.own_weights(1, SHARPEN).values():
        weight.normal_(std=0.1)
    moved = (generator.convert(images, route) != before).flatten(1).any(1)
    assert moved.tolist() == [False, False, False, True]


def test_patch_is_corrected_as_at_its_place_in_the_image():
    generator = trained(preset("default", paired=True))
    route, (hu, change) = Route.of(0, 0, 1, (0.7, 0.6)), 100 * torch.randn(2, 1, 1, 256, 320)
    whole = generator.correction(hu, change, generator.tune(route, (256, 320)))
    cut, inner = (..., slice(0, 64), slice(256, 320)), (..., slice(20, 44), slice(20, 44))
    offset_mm = torch.tensor([[(32 - 128) * 0.7, (288 - 160) * 0.6]])
    placed, centred = (
        generator.correction(hu[cut], change[cut], generator.tune(route, (64, 64), at))
        for at in (offset_mm, None)
    )
    assert torch.allclose(placed[inner], whole[cut][inner], atol=0.01)
    assert not torch.allclose(centred[inner], whole[cut][inner], atol=1)


def test_unet_for_pairs_sees_fine_pixels_on_the_grid_that_it_learned():
    generator = trained(preset("default", paired=True))
    generator.spectral.log_gain.fill_(0.5)
    coarse = 300 * functional.interpolate(torch.randn(1, 1, 8, 8), size=(64, 64), mode="bicubic")
    fine = functional.interpolate(coarse, size=(128, 128), mode="bicubic")
    added = [
        generator.correction(hu, hu / 4, generator.tune(Route.of(0, 0, 1, (mm, mm)), hu.shape[-2:]))
        for hu, mm in ((coarse, 0.8 * WORKING_FACTOR), (fine, 0.4 * WORKING_FACTOR))
    ]
    native, resampled = functional.avg_pool2d(added[0], 4), functional.avg_pool2d(added[1], 8)
    assert (native - resampled).std() < 0.15 * native.std()  # a random network is far from smooth


def test_unet_fades_out_at_pixel_sizes_that_it_never_saw():
    generator, image = trained(preset("default")), 100 * torch.randn(1, 1, 32, 32)
    added = {
        size: float((generator.convert(image, Route.of(0, 0, 1, (size, size))) - image).abs().mean())
        for size in (0.3, 0.4, 0.5, 0.7, 1.0, 1.5)
    }
    assert added[0.3] == added[1.5] == 0
    assert added[0.5] == added[0.7] == added[1.0] == pytest.approx(2 * added[0.4], rel=1e-3)


@pytest.mark.parametrize("spacing", [(0.3, 0.3), (0.9, 0.5), (0.5, 0.9)])
@pytest.mark.parametrize("axis", [0, 1])
def test_spectral_gain_follows_lp_cm_at_every_pixel_size(spacing, axis):
    stage = SpectralStage([PATH]).requires_grad_(False)
    stage.log_gain[0, 0, SOFTEN] = -0.3 * KNOT_LP_CM * torch.arange(1, KNOTS)
    wave = torch.cos(2 * torch.pi * 3 * torch.arange(200) * spacing[axis] / 10).expand(
        1, 1, 200, 200
    )  # 3 lp/cm
    wave = wave if axis else wave.mT
    filtered = stage(100 * wave + 40, Route.of(0, 0, 1, spacing))
    middle = (..., slice(60, 140), slice(60, 140))
    assert torch.allclose(filtered[middle], 100 * torch.tensor(-0.9).exp() * wave[middle] + 40, atol=0.3)


def test_gain_is_one_to_itself_and_composes_through_the_middle():
    stage = SpectralStage(
        [PATH.model_copy(update={"middle": "a:MID", "middle_position": 0.25})]
    ).requires_grad_(False)
    stage.log_gain.normal_()

    def gain(alpha, beta):
        return stage.curves(Route.of(0, alpha, beta, (1, 1)))[0]

    assert (gain(0.4, 0.4) == 1).all()
    assert gain(0, 1)[0] == 1
    assert torch.allclose(gain(0, 0.25) * gain(0.25, 1), gain(0, 1))
    assert torch.allclose(gain(1, 0.25)[1:], stage.log_gain[0, 1, SHARPEN].exp())
    assert torch.allclose(gain(0, 0.125) ** 2, gain(0, 0.25))
