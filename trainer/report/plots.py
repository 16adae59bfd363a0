"""The curves of an evaluation."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trainer.evaluation.cases import CONVERTED, FILTER, TRUE, UNCONVERTED
from trainer.evaluation.details import Details, Resolution
from trainer.evaluation.interpolation import BETAS, Sweep
from trainer.evaluation.readings import Readings
from trainer.physics.grid import Curve

LINES = {  # colour, dashes, width
    UNCONVERTED: ("#8a96a3", ":", 1.6),
    FILTER: ("#e08a00", "--", 1.4),
    CONVERTED: ("#0b6bcb", "-", 2.0),
    TRUE: ("#1c2733", "-", 1.0),
}


def curves(readings: Mapping[str, Readings], details: Details) -> Figure | None:
    """Noise power, MTF and the beta sweep side by side, or those of them that could be measured."""
    noisy, swept = readings[TRUE].noise.mean_lp_cm is not None, bool(details.sweep.noise)
    count = noisy + swept + (details.resolution is not None)
    if not count:
        return None
    figure = Figure(figsize=(11, 3.3))
    figure.subplots_adjust(left=0.07, right=0.99, bottom=0.15, top=0.9, wspace=0.27)
    panels = iter(figure.subplots(1, max(count, 2)))
    if noisy:
        _noise_power(next(panels), readings)
    if details.resolution:
        _mtf(next(panels), details.resolution)
    if swept:
        _sweep(next(panels), details.sweep)
    for unused in panels:
        unused.remove()
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.legend(frameon=False, fontsize=8)
    return figure


def _line(axes: Axes, version: str, x: Curve, y: Curve) -> None:
    colour, dashes, width = LINES[version]
    axes.plot(x, y, color=colour, linestyle=dashes, linewidth=width, label=version)


def _noise_power(axes: Axes, readings: Mapping[str, Readings]) -> None:
    for version, found in readings.items():
        frequency, power = found.noise.spectrum()
        _line(axes, version, frequency[1:], np.maximum(power[1:], 1e-3))
    axes.set(title="Noise power spectrum", xlabel="lp/cm", ylabel="HU² mm²", yscale="log", xlim=0)
    axes.minorticks_off()


def _mtf(axes: Axes, resolution: Resolution) -> None:
    for version, curve in resolution.curves.items():
        _line(axes, version, curve.lp_cm, curve.values)
    axes.set(title=f"MTF, from the {resolution.target.kind}", xlabel="lp/cm", xlim=0, ylim=0)


def _sweep(axes: Axes, sweep: Sweep) -> None:
    for label, values, colour in (
        ("edge slope", sweep.sharpness, "#0b6bcb"),
        ("noise", sweep.noise, "#b3261e"),
    ):
        axes.plot(BETAS, np.divide(values, max(values[-1], 1e-6)), ".-", color=colour, label=label)
    axes.set(title="Beta sweep", xlabel="beta: 0 sharp, 1 soft", ylabel="relative to beta 1")
