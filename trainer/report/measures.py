"""The tables of an evaluation."""

from collections.abc import Callable, Iterator, Sequence

from trainer.evaluation.cases import TRUE
from trainer.evaluation.checks import REFUSED, Check
from trainer.evaluation.details import Resolution
from trainer.evaluation.paired import Evaluation
from trainer.evaluation.readings import Readings, difference, missing_noise
from trainer.physics.mtf import Mtf
from trainer.tables import Table


def title(evaluation: Evaluation) -> str:
    return f"{evaluation.result.source} → {evaluation.result.target}"


def measures(evaluation: Evaluation, resolution: Resolution | None) -> Table:
    """A row for each measure that the images allow, and a column for each version."""
    readings = evaluation.readings
    real = readings[TRUE]

    def row(name: str, form: str, value: Callable[[Readings], float | None], true: str = "") -> list[str]:
        """``true`` stands in the last column, for a measure that compares with the true image."""
        values = (None if true and found is real else value(found) for found in readings.values())
        cells = ["" if number is None else format(number, form) for number in values]
        return [name, *cells[:-1], true or cells[-1]]

    def bias(tissue: str, level: float) -> list[str]:
        name = f"Bias in {tissue}, HU"
        return row(name, "+z.1f", lambda r: difference(r.mean_hu(tissue), level), f"mean {level:z.1f}")

    dash = "\u2013"
    rows = [
        row("RMSE, HU", ".1f", lambda r: r.rmse, dash),
        row("PSNR, dB", ".1f", lambda r: r.psnr, dash),
        row("SSIM", ".3f", lambda r: r.ssim, dash),
        *(bias(tissue, level) for tissue in real.pixels if (level := real.mean_hu(tissue)) is not None),
        row("Noise, HU", ".1f", lambda r: r.noise.deviation),
        *(
            []
            if evaluation.to_soft
            else [row("Missing noise, HU", ".1f", lambda r: missing_noise(r, real), dash)]
        ),
        row("Mean frequency of the noise, lp/cm", ".2f", lambda r: r.noise.mean_lp_cm),
        *(_mtf_rows(resolution) if resolution else []),
        row("LAA-950, % of lung", ".1f", lambda r: r.laa_950),
        row("Perc15, HU", ".0f", lambda r: r.perc15),
    ]
    return Table(["", *readings], [cells for cells in rows if cells[1]])


def _mtf_rows(resolution: Resolution) -> Iterator[list[str]]:
    def crossing(curve: Mtf, level: float) -> str:
        found = curve.at(level)
        return f"> {curve.lp_cm[-1]:.1f}" if found is None else f"{found:.1f}"

    for percent in (50, 10):
        yield [f"MTF{percent}, lp/cm", *(crossing(c, percent / 100) for c in resolution.curves.values())]


def checks(found: Sequence[tuple[str, Sequence[Check]]]) -> Table:
    def cell(check: Check) -> str:
        if check.value == REFUSED:
            return "refused ✗"
        return "" if check.value is None else f"{check.value:+z.1f} {'✓' if check.met else '✗'}"

    first = found[0][1]
    return Table(
        ["", *(f"{check.name}, {check.unit}" for check in first)],
        [["limit", *(f"±{check.limit:g}" for check in first)]]
        + [[name, *map(cell, own)] for name, own in found],
        "A blank means that the check does not apply, or that the images lack what it is measured on.",
    )
