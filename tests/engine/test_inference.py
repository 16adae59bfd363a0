from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from engine import inference
from engine.errors import DicomnodeError
from engine.inference import Engine
from engine.kernels.conversion import Conversion
from engine.kernels.names import parse_kernel
from engine.kernels.repertoire import Repertoire
from engine.models.info import SHARP, SOFT, read_model_info
from engine.networks.spectral import KNOT_LP_CM
from engine.runners import cuda, program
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


@pytest.mark.parametrize("conversion", [SHARPEN, SOFTEN])
def test_corners_are_treated_like_the_middle(engine, conversion):
    """Every GE image in training had padding there."""
    hu = tissue(1, 96, 96)
    added = np.abs(
        engine.convert(hu, None, SPACING, conversion) - engine.filter(hu, None, SPACING, conversion)
    )[0]
    assert added.max() < 2 * added[16:-16, 16:-16].max()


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
    levels = np.array([-1000, -800, 0, 60, 1000, 2500], np.float32)[:, None, None]
    converted = engine.convert(
        np.tile(levels, (1, 96, 96)), None, path.spacing_mm, Conversion(path, alpha, 1 - alpha)
    )
    assert np.abs(converted - levels).max() < 0.5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("series", "conversion"), [("STANDARD", SHARPEN), ("LUNG", SOFTEN)])
def test_half_precision_stays_within_half_a_hounsfield_unit(ct, monkeypatch, device, series, conversion):
    hu = hounsfield(load(ct, f"train/ge-e0003/{series}")[0]).astype(np.float32)[None, 192:320, :192]
    results = []
    for available in (None, torch.float16):
        monkeypatch.setattr(program, "half_precision", lambda _, answer=available: answer)
        results.append(Engine(MODEL, device).convert(hu, hu < -1500, SPACING, conversion))
    error = np.sqrt(np.mean((results[0] - results[1]) ** 2))
    assert 0 < error <= 0.5


def test_conversion_that_half_precision_would_spoil_stays_in_float32(monkeypatch):
    monkeypatch.setattr(program, "half_precision", lambda _: None)
    expected = Engine(MODEL, "cpu").convert(tissue(1), None, SPACING, SHARPEN)
    monkeypatch.setattr(program, "half_precision", lambda _: torch.bfloat16)
    monkeypatch.setattr(program, "HALF_LIMIT_HU", 1e-4)
    assert np.array_equal(Engine(MODEL, "cpu").convert(tissue(1), None, SPACING, SHARPEN), expected)


def with_lanes(device, batch):
    """An engine on the GPU's code, which a CPU runs with no streams or graphs."""
    engine = Engine(MODEL, "cpu")
    engine._size, engine._running = inference._Size(torch.device(device), batch), None
    return engine


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", [np.int16, np.float32])
def test_lanes_give_what_the_cpu_gives(device, kind):
    hu, padding = tissue(23, 40, 56).astype(kind), np.zeros((23, 40, 56), bool)
    padding[3:9, :9], padding[9:11, :, :5], padding[20] = True, True, True
    hu[padding] = -3024
    lanes, plain = with_lanes(device, batch=4), Engine(MODEL, "cpu")
    for conversion in (SHARPEN, SOFTEN, SHARPEN):
        converted, expected = (engine.convert(hu, padding, SPACING, conversion) for engine in (lanes, plain))
        assert np.abs(converted - expected).max() < 1.5
        assert np.array_equal(converted[padding], hu[padding])
        assert np.array_equal(converted, converted.round()) == (kind == np.int16)


@pytest.mark.parametrize("device", DEVICES)
def test_overshoot_beyond_16_bits_does_not_wrap(device):
    hu = tissue(1).astype(np.int16)
    hu[:, 20:30, 20:30] = 32000
    assert with_lanes(device, batch=2).convert(hu, None, SPACING, SHARPEN).max() > 40000


def test_gpu_out_of_memory_halves_the_batch_and_then_moves_to_the_cpu(monkeypatch):
    engine, tried = with_lanes("cpu", batch=4), []

    def exhausted(device, batch, shape, bus):
        tried.append(batch)
        raise torch.OutOfMemoryError if batch > 2 else RuntimeError("cuFFT error: CUFFT_ALLOC_FAILED")

    monkeypatch.setattr(cuda, "Lane", exhausted)
    expected = Engine(MODEL, "cpu").convert(tissue(5), None, SPACING, SHARPEN)
    assert np.array_equal(engine.convert(tissue(5), None, SPACING, SHARPEN), expected)
    assert (list(dict.fromkeys(tried)), engine.device) == ([4, 2, 1], "cpu")


def test_threads_share_an_engine(engine):
    jobs = [(tissue(2, side), conversion) for side in (40, 48, 56) for conversion in (SHARPEN, SOFTEN)] * 2

    def convert(job):
        return engine.convert(job[0], job[0] > 60, SPACING, job[1])

    with ThreadPoolExecutor(4) as pool:
        assert all(map(np.array_equal, pool.map(convert, jobs), map(convert, jobs)))


def named(source, target, model=MODEL):
    return Repertoire(model).between(parse_kernel(source), parse_kernel(target))


@pytest.mark.parametrize(
    ("source", "target"), [("ge:STANDARD", "siemens:B70f"), ("siemens:J70h", "siemens:J30s")]
)
def test_kernels_far_from_training_convert_by_their_curves_alone(engine, source, target):
    conversion, lp_cm = named(source, target), 3.0
    wave = np.tile(np.cos(2 * np.pi * lp_cm * np.arange(200) * SPACING[1] / 10), (1, 32, 1)).astype(
        np.float32
    )
    converted = engine.convert(50 * wave, None, SPACING, conversion)
    gain = conversion.curves.gain(conversion.alpha, conversion.beta)[round(lp_cm / KNOT_LP_CM)]
    assert abs(gain - 1) > 0.2
    assert converted[..., 60:140] == pytest.approx(50 * gain * wave[..., 60:140], abs=0.6)
    assert np.array_equal(converted, engine.filter(50 * wave, None, SPACING, conversion))


def test_kernels_with_a_learned_pairs_curves_take_its_codes(engine, ct):
    soft, sharp = (hounsfield(load(ct, f"train/siemens-a0002/{name}")[0])[None] for name in ("B40f", "B70f"))
    conversion = named("siemens:B70s", "siemens:B40s")
    assert conversion.path not in MODEL.paths
    converted, filtered = (
        run(sharp, None, (0.65, 0.65), conversion) for run in (engine.convert, engine.filter)
    )
    assert np.std(converted - soft) < 0.9 * np.std(filtered - soft)


def test_values_that_are_not_numbers_never_come_out(engine):
    with pytest.raises(DicomnodeError, match="not finite"):
        engine.convert(tissue(1) * np.nan, None, SPACING, SHARPEN)


@pytest.mark.parametrize(
    ("device", "complaint"), [("gpu", "expected auto, cpu"), ("cuda:99", "CUDA devices")]
)
def test_wrong_device_is_named(device, complaint):
    with pytest.raises(DicomnodeError, match=complaint):
        Engine(MODEL, device)
