"""The report of a calibration."""

import time
from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from engine.inference import Engine
from engine.kernels.curves import FREQUENCIES, GAIN_CAPS, frequency_at, pair_gain, response
from engine.kernels.names import parse_kernel
from engine.models.info import KernelPath
from trainer.calibration.checks import Sample
from trainer.calibration.fitting import measured_gains
from trainer.calibration.outcome import Calibration, Outcome
from trainer.calibration.plots import draw_gains, draw_responses
from trainer.data.pairs import KernelPair
from trainer.evaluation.paired import Evaluation, evaluate_pairs
from trainer.report.evaluation import add_evaluation
from trainer.report.page import Page
from trainer.tables import Table

MOST_PLOTS = 8


def write_report(
    result: Calibration, samples: Mapping[KernelPath, Sample], engine: Engine, file: Path, deadline: float
) -> None:
    page = Page("Calibration", f"Model {result.model.hash[:12]}, from model {result.parent.hash[:12]}")
    page.section("Result")
    page.table(result.table())
    page.text(
        "Parent is the model before calibration, and is blank for kernels that it could not convert. Filter "
        "is the fitted frequency gain alone. The new model converts these pairs with the grade measured, "
        "and all other kernels as its parent does."
    )
    if any(outcome.checked_on != "other patients" for outcome in result.outcomes):
        page.notice(
            "With fewer than three patients in a kernel pair, the slices left out come from the exams that "
            "were fitted. Run dicomnode evaluate on other patients before relying on the model."
        )
    page.section("Kernel pairs")
    for index, outcome in enumerate(result.outcomes):
        _add_pair(page, result, outcome, samples[outcome.path] if index < MOST_PLOTS else None)
    _add_curves(page, result)
    if result.notes:
        page.section("Not used")
        for note in result.notes:
            page.text(note)
    evaluations, cost = list[Evaluation](), 0.0
    for count, (path, sample) in enumerate(samples.items()):
        if count and time.monotonic() + 2 * cost > deadline:  # drawing the page takes as long again
            page.notice(f"There was time to picture {count} of the pairs; dicomnode evaluate shows them all.")
            break
        began = time.monotonic()
        pairs = {KernelPair(path.soft, path.sharp): sample.left_out}
        evaluations += evaluate_pairs(engine, pairs, detailed=True, on_refusal=page.notice)
        cost += time.monotonic() - began
    add_evaluation(page, engine.model, evaluations)
    page.write(file)


def _add_pair(page: Page, result: Calibration, outcome: Outcome, sample: Sample | None) -> None:
    path = outcome.path
    finest, coarsest = path.spacing_mm or (0, 0)
    page.heading(f"{path.soft} and {path.sharp}")
    page.facts(
        {
            "Scanners": ", ".join(filter(None, outcome.scanners)) or "not named",
            "Body parts": ", ".join(path.body_parts) or "unknown",
            "Paired slices": f"{outcome.slices}, from {outcome.exams} exam{'s' * (outcome.exams > 1)}",
            "Left out": f"{outcome.left_out}: {outcome.checked_on}",
            "Pixel size": " to ".join(dict.fromkeys(f"{mm:.2f}" for mm in (finest, coarsest))) + " mm",
            "Verdict": outcome.verdict,
        }
    )
    if sample is None:
        return
    curves = {entry.kernel: entry for entry in result.curves}
    soft, sharp = (curves[parse_kernel(name)] for name in (path.soft, path.sharp))
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw_responses(left, [soft, sharp])
    left.set_title("fitted responses")
    fitted = {
        f"to {target.kernel}": pair_gain(
            response(source.points), response(target.points), GAIN_CAPS["measured"]
        )
        for source, target in ((soft, sharp), (sharp, soft))
    }
    gains = measured_gains(path.soft, path.sharp, sample.left_out)
    draw_gains(right, fitted, FREQUENCIES[gains[0].weight > 0].max())
    for index, gain in enumerate(gains):
        seen = (gain.weight > 0) & (gain.value > 0.005)
        right.semilogy(FREQUENCIES[seen], gain.value[seen], ".", color=f"C{index}")
    page.figure(figure, "Lines are from the fitted responses. Dots are measured on the slices left out.")


def _add_curves(page: Page, result: Calibration) -> None:
    rows = [
        [
            str(entry.kernel),
            *(f"{frequency_at(entry.points, level):.1f}" for level in (0.5, 0.1)),
            f"{response(entry.points).max():.2f}",
            entry.source,
        ]
        for entry in result.curves
    ]
    page.heading("The fitted responses")
    note = "Pairs measure only the ratio of two responses, which is all that converting between them needs."
    page.table(Table(["kernel", "MTF50, lp/cm", "MTF10, lp/cm", "peak", "level from"], rows, note))
