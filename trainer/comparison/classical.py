"""The paper's classical baselines, with their parameters estimated from unpaired slices."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage, optimize

from trainer.data.store import Item, evenly
from trainer.evaluation.metrics import Image, Mask
from trainer.linear import dct_frequency
from trainer.spectra import KNOT_FREQUENCIES
from trainer.training.unpaired import SPECTRUM_SLICES, spectrum_of

BAND_SIGMAS = (1, 2, 4, 8, 16)  # pixels
ITERATIONS = 5
Array = NDArray[np.float64]


class BandEnergyNormalisation:
    """Sharp to soft: split the image into frequency bands, and give each the energy it has in soft images."""

    def __init__(self, soft: Sequence[Item]) -> None:
        loaded = (item.load() for item in evenly(soft, SPECTRUM_SLICES))
        self.energy = np.mean([_energies(_bands(images[0]), padding) for images, padding in loaded], axis=0)

    def __call__(self, hu: Image, item: Item) -> Image:
        _, padding = item.load()
        for _ in range(ITERATIONS):  # the bands overlap, so one pass falls short
            bands = _bands(hu)
            gain = self.energy / np.maximum(_energies(bands, padding), 1e-3)
            hu = (hu + np.tensordot(gain - 1, bands, axes=1)).astype(np.float32)
        return hu


def _bands(hu: Image) -> Image:
    """Differences of Gaussians, (bands, H, W); what is smoother than all of them is left alone."""
    blurred = np.stack([hu, *(ndimage.gaussian_filter(hu, sigma) for sigma in BAND_SIGMAS)])
    return -np.diff(blurred, axis=0)


def _energies(bands: Image, padding: Mask) -> Array:
    energies: Array = bands[:, ~padding].std(axis=1)
    return energies


class LaplacianWiener:
    """Soft to sharp: Laplacian sharpening, then Wiener-Hunt deconvolution of a Gaussian blur.

    The Laplacian's strength, the Gaussian's width and the regularisation are fitted to
    the ratio of the two domains' spectra.
    """

    def __init__(self, soft: Sequence[Item], sharp: Sequence[Item]) -> None:
        spectrum = spectrum_of(soft)
        frequency = KNOT_FREQUENCIES[1 : int(len(spectrum.log_power) * 0.75)]
        wanted = spectrum.log_gain_to(spectrum_of(sharp)).numpy()[: len(frequency)]
        pixel_cm = soft[0].spacing_mm[0] / 10
        laplacian = (2 * np.sin(np.pi * frequency * pixel_cm)) ** 2

        def misfit(logs: Array) -> Array:
            errors: Array = (np.log(_gain(np.exp(logs), frequency, laplacian)) - wanted) / frequency
            return errors

        self.parameters = np.exp(
            optimize.least_squares(misfit, np.log([0.5, 0.02, 0.001]), bounds=(-12, 2)).x
        )

    def __call__(self, hu: Image, item: Item) -> Image:
        rows, columns = ((2 * np.sin(np.pi * np.arange(side) / (2 * side))) ** 2 for side in hu.shape)
        gain = _gain(
            self.parameters, dct_frequency(hu.shape, item.spacing_mm).numpy(), rows[:, None] + columns
        )
        sharpened: Image = fft.idctn(fft.dctn(hu) * gain).astype(np.float32)
        return sharpened


def _gain(parameters: Array, lp_cm: Array, laplacian: Array) -> Array:
    strength, sigma_cm, balance = parameters
    psf = np.exp(-2 * (np.pi * sigma_cm * lp_cm) ** 2)
    gain: Array = (1 + strength * laplacian) * psf / (psf**2 + balance * laplacian**2) + 1e-12
    return gain
