"""One response for each kernel, fitted to the gains measured between kernels.

A pair shows only the ratio of two responses. Their level comes from anchors: curves known from elsewhere.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft, optimize

from engine.kernels.curves import (
    FREQUENCIES,
    GAIN_CAPS,
    LOWEST_RESPONSE,
    Curve,
    Points,
    log_response,
    pair_gain,
    response,
)
from trainer.data.store import Item
from trainer.linear import dct_frequency, faded

STEP_LP_CM = 0.6  # between the points of a fitted curve
REACH = 1.2  # times the Nyquist frequency; the corners beyond hold too few coefficients
ANCHOR_WEIGHT, SMOOTHNESS, FALLING = 1.0, 0.15, 1.0
SEEN_SHARE = 0.75  # of the reach, beyond which a response may only fall


@dataclass(frozen=True)
class Gain:
    """A measured gain at ``FREQUENCIES``. Weighted, a squared miss is the share by which the error grows."""

    source: str
    target: str
    value: Curve
    weight: Curve  # 0 where nothing was measured


def measured_gains(soft: str, sharp: str, items: Sequence[Item]) -> list[Gain]:
    """The least-squares gain in each direction, from slices that were reconstructed with both kernels."""
    power = np.zeros((3, len(FREQUENCIES)))  # soft x soft, soft x sharp, sharp x sharp
    for item in items:
        images, padding = item.load()
        x, y = fft.dctn(faded(images, padding), axes=(1, 2), norm="ortho").reshape(2, -1)
        lp_cm = dct_frequency(padding.shape, item.spacing_mm).numpy().ravel()
        seen = (lp_cm > FREQUENCIES[1] / 2) & (lp_cm < min(REACH * 5 / max(item.spacing_mm), FREQUENCIES[-1]))
        rings = np.rint(lp_cm[seen] / FREQUENCIES[1]).astype(np.intp)
        power += [np.bincount(rings, product[seen], len(FREQUENCIES)) for product in (x * x, x * y, y * y)]
    gains = []
    for source, target, (own, shared, wanted) in ((soft, sharp, power), (sharp, soft, power[::-1])):
        value = shared / np.maximum(own, 1e-9)
        unexplained = max(float((wanted - value * shared).sum()), 1e-9)
        gains.append(Gain(source, target, value, own / unexplained))
    return gains


def fit_curves(gains: Sequence[Gain], anchors: Mapping[str, Points]) -> dict[str, Points]:
    """Fit kernels that the gains connect, both directions at once. At least one must have an anchor."""
    kernels = sorted({kernel for gain in gains for kernel in (gain.source, gain.target)})
    reach = max(FREQUENCIES[gain.weight > 0].max() for gain in gains)
    at = np.arange(1, max(int(reach / STEP_LP_CM), 4) + 1, dtype=np.float64) * STEP_LP_CM

    def misses(flat: Curve) -> Curve:
        logs = flat.reshape(len(kernels), -1)
        curves = {kernel: np.exp(log_response(at, row)) for kernel, row in zip(kernels, logs, strict=True)}
        fitted = (pair_gain(curves[g.source], curves[g.target], GAIN_CAPS["measured"]) for g in gains)
        from_zero = np.hstack([logs[:, :1], np.zeros((len(kernels), 1)), logs])  # mirrored, as it is even
        return np.concatenate(
            [
                *(np.sqrt(gain.weight) * (fit - gain.value) for gain, fit in zip(gains, fitted, strict=True)),
                *(ANCHOR_WEIGHT * (curves[kernel] - response(points)) for kernel, points in anchors.items()),
                SMOOTHNESS * np.diff(from_zero, 3).ravel(),  # a Gaussian costs nothing
                FALLING * np.maximum(np.diff(logs, 2)[:, at[2:] > SEEN_SHARE * reach], 0).ravel(),
            ]
        )

    start = np.log(np.interp(at, FREQUENCIES, response(next(iter(anchors.values())))).clip(0.01))
    solution = optimize.least_squares(misses, np.tile(start, len(kernels)), bounds=(-30, 2), ftol=1e-5)
    return {
        kernel: _rounded(at, np.exp(row))
        for kernel, row in zip(kernels, solution.x.reshape(len(kernels), -1), strict=True)
    }


def _rounded(at: Curve, values: Curve) -> Points:
    kept = max(2, int(np.count_nonzero(values >= 5 * LOWEST_RESPONSE)))
    points = zip(at[:kept].tolist(), values.tolist(), strict=False)
    return tuple((round(frequency, 1), float(f"{value:.4g}")) for frequency, value in points)


def connected(gains: Sequence[Gain]) -> list[list[Gain]]:
    """Split gains into the groups that share no kernel."""
    groups: list[list[Gain]] = []
    for gain in gains:
        names = {gain.source, gain.target}
        touched = [group for group in groups if any(names & {g.source, g.target} for g in group)]
        groups = [group for group in groups if not any(group is other for other in touched)]
        groups.append([*(earlier for group in touched for earlier in group), gain])
    return groups
