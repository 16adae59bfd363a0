import numpy as np
import pytest
import torch

from engine import inference
from engine.errors import DicomnodeError
from engine.inference import Engine
from engine.kernels.conversion import Conversion
from engine.models.info import SHARP, SOFT, read_model_info
from tests.support.images import hounsfield, load

MODEL = read_model_info()
GE = next(path for path in MODEL.paths if path.soft == "ge:STANDARD")
SHARPEN, SOFTEN = Conversion(GE, SOFT, SHARP), Conversion(GE, SHARP, SOFT)
SPACING = (0.7, 0.7)
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.fixture(scope="module", params=DEVICES)
def engine(request):
    return Engine(MODEL, request.param)


def tissue(count, height=64, width=64):
    return np.random.default_rng(0).normal(40, 10, (count, height, width)).astype(np.float32).round()


def test_slice_does_not_depend_on_its_batch(engine):
    hu = tissue(engine.batch_size + 3)
    padding = np.zeros(hu.shape, bool)
    padding[1::2, :9] = True
    together = engine.convert(hu, padding, SPACING, SHARPEN)
    for index in (0, 1, len(hu) - 1):
        alone = engine.convert(hu[index : index + 1], padding[index : index + 1], SPACING, SHARPEN)
        assert np.array_equal(alone[0], together[index])


def test_pixels_do_not_depend_on_the_number_of_cores():
    threads, results = torch.get_num_threads(), []
    try:
        for cores in (1, 3):
            torch.set_num_threads(cores)
            results.append(Engine(MODEL, "cpu").convert(tissue(3, 200, 200), None, SPACING, SHARPEN))
            assert torch.get_num_threads() == cores
    finally:
        torch.set_num_threads(threads)
    assert np.array_equal(*results)


@pytest.mark.parametrize("shape", [(1, 1), (2, 37), (65, 33), (130, 64)])
def test_any_size_converts(engine, shape):
    converted = engine.convert(tissue(1, *shape), None, SPACING, SOFTEN)
    assert converted.shape == (1, *shape)
    assert np.abs(converted - 40).max() < 30


def test_kernel_to_itself_changes_nothing(engine):
    hu = tissue(1) * 40 - 2000
    assert np.array_equal(engine.convert(hu, None, SPACING, Conversion(GE, SOFT, SOFT)), hu)


def test_value_of_padding_does_not_reach_the_image(engine):
    hu, padding = tissue(2), np.zeros((2, 64, 64), bool)
    padding[:, :20] = True
    hu[1] = hu[0]
    hu[0, :20], hu[1, :20] = -2048, -32768
    converted = engine.convert(hu, padding, SPACING, SHARPEN)
    assert np.array_equal(converted[padding], hu[padding])
    assert np.array_equal(converted[0, 20:], converted[1, 20:])


def test_undershoot_stops_at_the_floor_and_overshoot_is_kept(engine):
    hu = np.full((1, 64, 64), -1000, np.float32)
    hu[:, 20:40, 20:40] = 3000
    converted = engine.convert(hu, None, SPACING, SHARPEN)
    assert converted.min() == -1024
    assert converted.max() > 3071


@pytest.mark.parametrize("path", MODEL.paths, ids=lambda path: path.sharp)
@pytest.mark.parametrize("alpha", [SHARP, SOFT])
def test_nothing_is_invented_in_a_uniform_object(engine, path, alpha):
    for level in (-1000, -800, 0, 60, 1000):
        hu = np.full((1, 96, 96), level, np.float32)
        converted = engine.convert(hu, None, path.spacing_mm, Conversion(path, alpha, 1 - alpha))
        assert converted.std() < max(2, 0.005 * level)
        assert abs(converted.mean() - level) < 12


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("series", "conversion"), [("STANDARD", SHARPEN), ("LUNG", SOFTEN)])
def test_bfloat16_stays_within_half_a_hounsfield_unit(ct, monkeypatch, device, series, conversion):
    hu = hounsfield(load(ct, f"train/ge-e0003/{series}")[0]).astype(np.float32)[None, 128:384, :256]
    results = []
    for available in (False, True):
        monkeypatch.setattr(inference, "has_bfloat16", lambda _, answer=available: answer)
        results.append(Engine(MODEL, device).convert(hu, hu < -1500, SPACING, conversion))
    assert 0 < np.sqrt(np.mean((results[0] - results[1]) ** 2)) <= 0.5


def test_conversion_that_bfloat16_would_spoil_stays_in_float32(monkeypatch):
    exact = Engine(MODEL, "cpu")
    monkeypatch.setattr(inference, "has_bfloat16", lambda _: False)
    expected = exact.convert(tissue(1), None, SPACING, SHARPEN)
    monkeypatch.setattr(inference, "has_bfloat16", lambda _: True)
    monkeypatch.setattr(inference, "BFLOAT16_LIMIT_HU", 1e-4)
    assert np.array_equal(Engine(MODEL, "cpu").convert(tissue(1), None, SPACING, SHARPEN), expected)


def test_gpu_out_of_memory_halves_the_batch_and_then_moves_to_the_cpu(monkeypatch):
    engine, tried = Engine(MODEL, "cpu"), []
    expected = engine.convert(tissue(5), None, SPACING, SHARPEN)

    def exhausted(hu, padding, tuning, bfloat16, batch, out):
        tried.append(batch)
        raise torch.OutOfMemoryError

    monkeypatch.setattr(engine._runner, "run", exhausted)  # a full GPU, which has the series' tuning already
    engine._runner.device, engine.batch_size = torch.device("cuda"), 4
    assert np.array_equal(engine.convert(tissue(5), None, SPACING, SHARPEN), expected)
    assert (tried, engine.device) == ([4, 2, 1], "cpu")


def test_values_that_are_not_numbers_never_come_out(engine):
    with pytest.raises(DicomnodeError, match="not finite"):
        engine.convert(tissue(1) * np.nan, None, SPACING, SHARPEN)


@pytest.mark.parametrize(
    ("device", "complaint"), [("gpu", "expected auto, cpu"), ("cuda:99", "CUDA devices")]
)
def test_wrong_device_is_named(device, complaint):
    with pytest.raises(DicomnodeError, match=complaint):
        Engine(MODEL, device)
