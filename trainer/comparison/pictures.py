"""The figures of a comparison."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from trainer.comparison.report import TO_SHARP, TO_SOFT
from trainer.comparison.trial import Leg, Outcome
from trainer.evaluation.interpolation import BETAS
from trainer.figures import show

COLUMNS = 4
TISSUE_WINDOW = (-160, 240)


def draw(study: str, outcomes: Sequence[Outcome], folder: Path) -> Iterator[str]:
    """Write the figures that the outcomes allow, and yield their file names."""
    scored = [outcome for outcome in outcomes if not outcome.failure]
    figures = {
        "to-soft": _gallery(scored, TO_SOFT, TISSUE_WINDOW),
        "to-sharp": _gallery(scored, TO_SHARP, (-1000, 600)),
        "less-data": _less_data(scored),
        "beta": _sweeps(scored),
        "interpolation": _strips(scored),
    }
    for name, figure in figures.items():
        if figure is not None:
            figure.savefig(folder / f"{study}-{name}.png", dpi=90)
            yield f"{study}-{name}.png"


def _gallery(outcomes: Sequence[Outcome], leg: Leg, window: tuple[float, float]) -> Figure:
    panels = [("real", outcomes[0].pictures[leg][1])]
    panels += [(o.contender.name, o.pictures[leg][0]) for o in outcomes if o.contender.data_share == 1]
    rows = math.ceil(len(panels) / COLUMNS)
    figure = Figure(figsize=(2.8 * COLUMNS, 2.9 * rows), layout="constrained")
    for place, (title, hu) in enumerate(panels, 1):
        show(figure.add_subplot(rows, COLUMNS, place), hu, title, window)
    return figure


def _less_data(outcomes: Sequence[Outcome]) -> Figure | None:
    """The paper's fig. 13."""
    shares = [outcome for outcome in outcomes if outcome.contender.data_share < 1]
    wholes = [
        o for o in outcomes if any(s.contender.name.startswith(f"{o.contender.name}, ") for s in shares)
    ]
    if not shares:
        return None
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, leg, title in zip(
        figure.subplots(1, 2), (TO_SOFT, TO_SHARP), ("to soft", "to sharp"), strict=True
    ):
        for whole in wholes:
            kind = (whole.contender.kind, whole.contender.half_size)
            if line := [o for o in shares if (o.contender.kind, o.contender.half_size) == kind]:
                points = [(o.contender.data_share, o.scores[leg].rmse) for o in (whole, *line)]
                axes.plot(*zip(*points, strict=True), "o-", label=whole.contender.name)
        axes.set(xlabel="share of the training slices", ylabel="RMSE (HU)", title=title)
        axes.legend()
    return figure


def _sweeps(outcomes: Sequence[Outcome]) -> Figure | None:
    sweeps = {
        o.contender.name: one
        for o in outcomes
        if (one := o.sweeps.get("feature domain, from sharp")) and one.noise
    }
    if not sweeps:
        return None
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    sharpness, noise = figure.subplots(1, 2)
    for name, sweep in sweeps.items():
        sharpness.semilogy(BETAS, sweep.sharpness, ".-", label=name)
        noise.semilogy(BETAS, sweep.noise, ".-")
    sharpness.set(xlabel="beta, from a sharp source", title="sharpness (HU a pixel)")
    noise.set(xlabel="beta, from a sharp source", title="noise (HU)")
    sharpness.legend(fontsize=8)
    return figure


def _strips(outcomes: Sequence[Outcome]) -> Figure | None:
    """The paper's figs. 10 and 12."""
    rows = [(f"{o.contender.name}, {name}", images) for o in outcomes for name, images in o.strips.items()]
    if not rows:
        return None
    figure = Figure(figsize=(11, 2.15 * len(rows)), layout="constrained")
    for row, (title, images) in zip(figure.subfigures(len(rows), squeeze=False)[:, 0], rows, strict=True):
        row.suptitle(title, fontsize=10)
        for axes, hu, beta in zip(row.subplots(1, len(images)), images, BETAS[::2], strict=True):
            show(axes, hu, f"beta {beta:g}", TISSUE_WINDOW)
    return figure
