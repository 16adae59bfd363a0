"""Pictures of training runs and evaluations. They show pixels and kernels, never who was scanned."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from trainer.training.checkpoint import History
from trainer.training.method import Example

WIDE_WINDOW = (-1000, 600)
DIFFERENCE_HU = 100
CROP = 224


def show(axes: Axes, hu: NDArray[np.float32], title: str, window: tuple[float, float] = WIDE_WINDOW) -> None:
    """The middle of a slice, large enough for its texture to be seen."""
    top, left = (max(side - CROP, 0) // 2 for side in hu.shape)
    left //= 2  # off the midline, to take in lung and ribs
    crop = hu[top : top + CROP, left : left + CROP]
    axes.imshow(crop, cmap="gray", vmin=window[0], vmax=window[1], interpolation="nearest")
    axes.set_title(title, fontsize=9)
    axes.set_axis_off()


def examples(rows: Sequence[Example], file: Path) -> None:
    figure = Figure(figsize=(11, 2.9 * len(rows)), layout="constrained")
    for axes, row in zip(figure.subplots(len(rows), 4, squeeze=False), rows, strict=True):
        show(axes[0], row.source, "source")
        show(axes[1], row.converted, f"converted: {row.title}")
        show(axes[2], row.real, "real target" if row.paired else "another slice in the target kernel")
        reference, name = (row.real, "real") if row.paired else (row.source, "source")
        difference = row.converted - np.maximum(reference, row.converted.min())
        show(axes[3], difference, f"converted - {name}, ±{DIFFERENCE_HU} HU", (-DIFFERENCE_HU, DIFFERENCE_HU))
    figure.savefig(file, dpi=100)


def loss_curves(history: History, score_name: str, file: Path) -> None:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    losses, scores = figure.subplots(1, 2)
    trained = [record for record in history.records if record.losses]
    for name in trained[0].losses if trained else ():
        losses.semilogy([r.step for r in trained], [r.losses[name] for r in trained], ".-", label=name)
    if trained:
        losses.legend()
    losses.set(xlabel="step", title="training losses")
    scores.plot([r.step for r in history.records], [r.score for r in history.records], ".-")
    scores.plot(history.best.step, history.best.score, "o", label="kept")
    scores.set(xlabel="step", title=f"validation: {score_name}")
    scores.legend()
    figure.savefig(file, dpi=100)
