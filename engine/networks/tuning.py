"""Setting a generator up for a conversion: one that it learned, or one that it knows only by its curves."""

from collections.abc import Sequence

import torch
from torch import Tensor

from engine.errors import DicomnodeError
from engine.kernels.conversion import Conversion
from engine.models.info import SHARP, SOFT, KernelPath
from engine.networks.generator import Generator, Tuning
from engine.networks.route import Route
from engine.networks.spectral import KNOT_LP_CM, SOFTEN

COMPARED_KNOTS = round(6 / KNOT_LP_CM)  # up to 6 lp/cm, which every usual pixel size holds
# The U-Net counts in full up to the first distance from a learned pair's curve, and not past the second.
TRUSTED_DISTANCE, UNTRUSTED_DISTANCE = 0.02, 0.05


def tune(generator: Generator, conversion: Conversion, spacing_mm: Tensor, shape: Sequence[int]) -> Tuning:
    """Prepare for images of ``shape``, on the device of ``spacing_mm``.

    For kernels that it never learned, the model takes the gain from their curves, and the codes from the
    learned pair with the nearest curve. Away from all of those, the spectral stage works alone.
    """
    alpha, beta = conversion.alpha, conversion.beta
    if conversion.path in generator.paths:
        return generator.tune(
            Route.of(generator.paths.index(conversion.path), alpha, beta, spacing_mm), shape
        )
    if conversion.curves is None or generator.spectral is None:
        raise DicomnodeError(
            f"the model has not learned {conversion.path.soft} / {conversion.path.sharp}, and cannot "
            "convert by their curves"
        )
    gain, whole = (
        torch.tensor(conversion.curves.gain(*ends)).to(spacing_mm) for ends in ((alpha, beta), (SHARP, SOFT))
    )
    distances = curve_distance(generator.spectral.log_gain[:, 0, SOFTEN].exp(), whole[1:])
    distances[[not _may_lend(path, conversion.path) for path in generator.paths]] = torch.inf
    trust = ((UNTRUSTED_DISTANCE - distances.min()) / (UNTRUSTED_DISTANCE - TRUSTED_DISTANCE)).clamp(0, 1)
    tuning = generator.tune(Route.of(int(distances.argmin()), alpha, beta, spacing_mm), shape)
    change = generator.spectral.change(gain[None], spacing_mm[None], shape)
    return tuning._replace(change=change, residual_hu=tuning.residual_hu * trust)


def curve_distance(gains: Tensor, gain: Tensor) -> Tensor:
    """The RMS difference between each of the softening gains (N, knots) and another."""
    return (gains - gain)[:, :COMPARED_KNOTS].square().mean(1).sqrt()


def _may_lend(learned: KernelPath, wanted: KernelPath) -> bool:
    """What the U-Net adds is a maker's own processing; and a site's calibration serves its pair alone."""
    makers = {kernel.partition(":")[0] for path in (learned, wanted) for kernel in path.positions}
    return len(makers) == 1 and not (learned.calibrated or learned.middle or wanted.middle)
