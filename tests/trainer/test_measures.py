import numpy as np
import pytest

from tests.support.synthetic import SPACING_MM, scan, true_gain
from trainer.evaluation import metrics
from trainer.evaluation.interpolation import evenness
from trainer.linear import GainFit
from trainer.spectra import KNOT_FREQUENCIES, PowerSpectrum

SPACING = (SPACING_MM, SPACING_MM)
NO_PADDING = np.zeros((128, 128), bool)
BAND = np.s_[4:25]  # 1 to 5 lp/cm


def test_rmse_leaves_out_padding_and_floors_both_images():
    image, truth = np.float32([[3, -2000, 500, 0]]), np.float32([[0, -1020, 0, 0]])
    padding = np.array([[False, False, True, False]])
    assert metrics.pooled_rmse([(image, truth, padding)]) == pytest.approx(np.sqrt((9 + 16) / 3))


def test_psnr_and_ssim_are_windowed():
    truth, padding = np.full((20, 20), 50, np.float32), np.zeros((20, 20), bool)
    assert metrics.psnr(truth + 11, truth, padding, metrics.SOFT_WINDOW) == pytest.approx(20)
    assert metrics.psnr(truth + 900, truth, padding, metrics.SOFT_WINDOW) == pytest.approx(
        20 * np.log10(110 / 60)
    )
    flat = (2 * 50 * 61 + 1.1**2) / (50**2 + 61**2 + 1.1**2)
    assert metrics.ssim(truth + 11, truth, padding, metrics.SOFT_WINDOW) == pytest.approx(flat)
    stripes = truth + 30 * (-1.0) ** np.arange(20, dtype=np.float32)
    assert metrics.ssim(stripes, 100 - stripes, padding, metrics.SOFT_WINDOW) < -0.9


def test_evenness():
    assert evenness([16, 8, 4, 2, 1]) == (True, pytest.approx(0.25))
    assert evenness([16, 2, 4, 2, 1]) == (False, pytest.approx(0.75))


def test_least_squares_gain_is_the_true_one():
    fit = GainFit()
    fit.add(scan(0, "B70f"), scan(0, "B30f"), NO_PADDING, SPACING)
    truth = true_gain("B70f", "B30f", KNOT_FREQUENCIES[1:])
    assert fit.log_gain().exp().numpy()[BAND] == pytest.approx(truth[BAND], rel=0.02)


def test_gain_from_the_spectra_of_different_patients_is_near_the_true_one():
    soft, sharp = (
        PowerSpectrum.of((scan(seed, kernel).astype(np.float32), NO_PADDING, SPACING) for seed in seeds)
        for kernel, seeds in (("B30f", range(12)), ("B70f", range(12, 24)))
    )
    truth = true_gain("B30f", "B70f", KNOT_FREQUENCIES[1:])
    assert soft.log_gain_to(sharp).exp().numpy()[BAND] == pytest.approx(truth[BAND], rel=0.12)
    assert sharp.sharpness_over(soft) > 0 > soft.sharpness_over(sharp)
    assert soft.distance_hu(soft) == 0 < soft.distance_hu(sharp)
