import numpy as np
import pytest
import torch
from scipy import ndimage

from engine.errors import ImplausibleResult
from engine.inference import Engine
from engine.kernels.conversion import Conversion
from engine.models.files import load_generator, save_model
from engine.models.info import SHARP, SOFT, KernelPath, read_model_info
from engine.networks.architecture import preset
from engine.networks.generator import Generator
from engine.plausibility import check, strays
from tests.support.images import hounsfield, load
from trainer.training.start import rearrange

MODEL = read_model_info()
GE = next(path for path in MODEL.paths if path.soft == "ge:STANDARD")
UNKNOWN = KernelPath(soft="acme:ONE", sharp="acme:TWO")
SPACING = (0.7, 0.7)


@pytest.fixture(scope="module")
def chest(ct):
    return hounsfield(load(ct, "train/ge-e0003/STANDARD", 10)[9]).astype(np.float32)[None, 192:320, 64:256]


def convert(generator, file, hu):
    model = save_model(generator, file, {})
    path = GE if GE in model.paths else model.paths[0]
    return Engine(model, "cpu").convert(hu, None, SPACING, Conversion(path, SOFT, SHARP))


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda generator: generator.unet.head.bias.add_(1), "strays from the filter"),
        (lambda generator: generator.unet.encoder[0][0].weight.mul_(100), "strays from the filter"),
        (lambda generator: generator.spectral.log_gain.mul_(2.5), "strays from the filter|own curve"),
        (lambda generator: generator.spectral.log_gain.add_(1), "own curve"),
    ],
)
def test_damaged_model_gives_no_image(tmp_path, chest, spoil, complaint):
    generator = load_generator(MODEL).requires_grad_(False)
    spoil(generator)
    with pytest.raises(ImplausibleResult, match=complaint):
        convert(generator, tmp_path / "model", chest)


def test_estimated_curves_do_not_overrule_a_pair_that_was_measured(tmp_path, chest):
    shipped = load_generator(MODEL)
    mild = GE.model_copy(update={"soft": "philips:B", "sharp": "philips:C"})
    generator = rearrange(shipped, [mild], [MODEL.paths.index(GE)], shipped.architecture)
    assert np.std(convert(generator, tmp_path / "model", chest) - chest) > 30


@pytest.mark.parametrize("path", [GE, UNKNOWN], ids=["with curves", "without"])
def test_paper_preset_is_checked_too(tmp_path, chest, path):
    torch.manual_seed(0)
    generator = Generator(preset("paper", 2), [path]).requires_grad_(False)
    assert np.array_equal(convert(generator, tmp_path / "untrained", chest), chest)
    generator.unet.head.bias.fill_(1)
    with pytest.raises(ImplausibleResult, match="strays from the filter"):
        convert(generator, tmp_path / "shifted", chest)


@pytest.mark.parametrize(
    ("place", "hu", "limit"),
    [
        (np.s_[40:72, 40:72], 90, "mean of a block"),
        (np.s_[50, 50], 3000, "in a block"),
        (np.s_[:, :], 20, "mean of soft tissue"),
    ],
)
@pytest.mark.parametrize("side", [256, 250])
def test_invented_finding_is_caught_in_one_slice_of_a_batch(place, hu, limit, side):
    source, change, deviation = torch.randn(3, 4, 1, side, side) * torch.tensor([10, 15, 5]).view(
        3, 1, 1, 1, 1
    )
    check(strays(source, change, deviation))
    deviation[2, 0][place] += hu
    with pytest.raises(ImplausibleResult, match=limit):
        check(strays(source, change, deviation))


def test_partial_volume_gets_no_bands(ct):
    """A tilted block fades from air to acrylic over centimetres."""
    image = load(ct, "odd/gantry-tilt", 2)[1]
    hu, engine = hounsfield(image)[None], Engine(MODEL, "cpu")
    conversion = Conversion(next(path for path in MODEL.paths if path.soft == "philips:UB"), SOFT, SHARP)
    converted, filtered = (
        run(hu, None, image.PixelSpacing, conversion)[0] for run in (engine.convert, engine.filter)
    )
    inside = ndimage.minimum_filter(np.abs(hu[0]) < 300, 13)
    assert np.abs(ndimage.uniform_filter(converted - filtered, 9)[inside]).max() < 25


@pytest.mark.parametrize("path", MODEL.paths, ids=lambda path: path.sharp)
def test_metal_and_heavy_noise_raise_no_false_alarm(chest, path):
    random = np.random.default_rng(0)
    hu = np.repeat(chest, 3, axis=0)
    hu[0, 50:60, 50:90], hu[1, 50:60, 50:90] = 3071, 30000
    hu[2] = (hu[2] + random.normal(0, 250, hu[2].shape)).round().clip(min=-1024)
    engine = Engine(MODEL, "cpu")
    for alpha in (SHARP, SOFT):
        assert engine.convert(hu, None, path.spacing_mm, Conversion(path, alpha, 1 - alpha)).shape == hu.shape
