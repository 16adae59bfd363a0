"""MTF and noise power against cases with a known answer, and against real phantoms."""

import numpy as np
import pytest
from scipy import optimize

from engine.reading import read_dataset, read_slices
from trainer.evaluation.anatomy import Anatomy
from trainer.physics import mtf, targets
from trainer.physics.grid import disc, distances
from trainer.physics.mtf import Mtf
from trainer.physics.noise import NoisePower, regions

CENTRE = (30.13, 28.71)


def slices(folder):
    return [read_slices(read_dataset(file))[0] for file in sorted(folder.iterdir())]


def found_and_measured(hu, spacing):
    target = targets.best(targets.find_targets(hu, np.zeros(hu.shape, bool), spacing))
    return target, mtf.measure(hu, spacing, target)


def gaussian(lp_cm, sigma_mm):
    return np.exp(-2 * (np.pi * sigma_mm * lp_cm / 10) ** 2)


@pytest.mark.parametrize("spacing", [(0.2, 0.2), (0.45, 0.45), (0.3, 0.4)])
@pytest.mark.parametrize("kind", ["wire", "edge"])
def test_a_gaussian_blur_has_a_gaussian_mtf(kind, spacing):
    sigma, distance = 0.5, distances((round(60 / spacing[0]), round(60 / spacing[1])), spacing, CENTRE)
    shape = np.exp(-((distance / sigma) ** 2) / 2) if kind == "wire" else disc(distance, 12, sigma)
    target, curve = found_and_measured(50 + 900 * shape, spacing)
    assert (target.kind, target.centre_mm) == (kind, pytest.approx(CENTRE, abs=0.03))
    assert curve.values == pytest.approx(gaussian(curve.lp_cm, sigma), abs=0.01)
    for level in (0.5, 0.1):
        assert curve.at(level) == pytest.approx(10 * np.sqrt(-np.log(level) / 2) / np.pi / sigma, rel=0.01)


def test_an_edge_enhancing_kernel_rises_above_one():
    distance = distances((200, 200), (0.3, 0.3), CENTRE)
    _, curve = found_and_measured(900 * (2 * disc(distance, 15, 0.35) - disc(distance, 15, 0.8)), (0.3, 0.3))
    assert curve.values == pytest.approx(
        2 * gaussian(curve.lp_cm, 0.35) - gaussian(curve.lp_cm, 0.8), abs=0.02
    )
    assert curve.values.max() > 1.2


def test_no_crossing_is_made_up_beyond_the_nyquist_limit():
    assert Mtf(np.array([1, 0.6, 0.4])).at(0.5) == pytest.approx(0.15)
    assert Mtf(np.array([1, 0.6, 0.4])).at(0.1) is None


def of_phantom(folder, kind):
    found = [found_and_measured(one.hu, one.spacing) for one in slices(folder)]
    assert {target.kind for target, _ in found} == {kind}
    return Mtf.mean([curve for _, curve in found])


def test_the_wire_phantom_gives_the_reference_values(ct):
    curve = of_phantom(ct / "phantoms/siemens-wire/Hr68h", "wire")
    assert (curve.at(0.5), curve.at(0.1), curve.values.max()) == pytest.approx((11.5, 13.4, 1.45), rel=0.03)


def test_the_teflon_edge_gives_the_reference_values(ct):
    """3.6 and 6.6 lp/cm stand in a Gaussian's ratio, so a Gaussian is fitted to compare like with like."""
    curve = of_phantom(ct / "phantoms/siemens-catphan-inserts/H31s", "edge")
    (sigma,), _ = optimize.curve_fit(gaussian, curve.lp_cm, curve.values, [0.5])
    fitted = Mtf(gaussian(curve.lp_cm, sigma))
    assert (fitted.at(0.5), fitted.at(0.1)) == pytest.approx((3.6, 6.6), rel=0.05)


@pytest.mark.parametrize("folder", ["unpaired/ge-lidc0002-1mm/STANDARD", "unpaired/ge-head-tilted/STD+"])
def test_no_vessel_or_airway_passes_for_a_test_object(ct, folder):
    for one in slices(ct / folder)[::3]:
        assert targets.find_targets(one.hu, one.padding, one.spacing) == []


@pytest.mark.parametrize(
    "shape", [np.ones_like, lambda f: np.sqrt(f) * gaussian(f, 0.5)], ids=["white", "CT"]
)
def test_noise_power_is_that_of_the_filter_that_shaped_the_noise(shape):
    spacing, deviation = (0.4, 0.5), 20
    white = np.random.default_rng(0).normal(0, deviation, (150, 80, 64))
    lp_cm = np.hypot(np.fft.fftfreq(80, 0.04)[:, None], np.fft.rfftfreq(64, 0.05))
    noise = np.fft.irfft2(np.fft.rfft2(white) * shape(lp_cm))
    power = NoisePower()
    power.add(noise + 0.05 * np.arange(64) ** 2, spacing)  # with cupping, which is no noise
    frequency, found = power.spectrum()
    expected = deviation**2 * np.prod(spacing) * shape(frequency) ** 2
    band = (frequency >= 1) & (frequency <= 4)
    assert found[band] == pytest.approx(expected[band], rel=0.06)
    assert power.deviation == pytest.approx(noise.std(), rel=0.01)
    assert power.mean_lp_cm == pytest.approx(np.average(frequency, weights=expected), rel=0.05)
    assert frequency[-1] == 10


def test_the_spectrum_of_a_water_phantom_holds_its_variance(ct):
    power, plain = NoisePower(), []
    for one in slices(ct / "phantoms/siemens-water/Br38f"):
        anatomy = Anatomy.of(one.hu, one.padding, one.spacing)
        power.add(regions(one.hu, anatomy.corners, anatomy.region), one.spacing)
        plain.append(one.hu[156:356, 156:356].std())
        assert anatomy.region == (78, 78)
        assert not anatomy.masks["lung"].any()
    frequency, found = power.spectrum()
    area = 2 * np.pi * frequency / 10 * np.gradient(frequency / 10)
    assert np.sqrt(found @ area) == pytest.approx(power.deviation, rel=0.02)
    assert power.deviation == pytest.approx(np.mean(plain), rel=0.15)  # noise is highest at the centre
    assert 1 < frequency[found.argmax()] < 3.5  # back-projection's ramp, cut off by a soft kernel
