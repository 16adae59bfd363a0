"""The tables of a comparison."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from statistics import mean

import numpy as np
from scipy import stats

from engine.models.info import SHARP, SOFT
from trainer.comparison.plan import CLAIMS, Plan, Study
from trainer.comparison.trial import Leg, Material, Outcome
from trainer.evaluation.interpolation import BETAS, evenness
from trainer.tables import Table
from trainer.training.recipe import DEFAULT_MINUTES

TO_SOFT, TO_SHARP = (SHARP, SOFT), (SOFT, SHARP)
SIGNIFICANCE = 0.05
PAPER_WIDTH = 64


def heading(plan: Plan, device: str, jobs: int) -> str:
    limits = [f"{plan.steps} steps"] if plan.steps else []
    limits += [f"{plan.minutes or DEFAULT_MINUTES:g} min"] if plan.minutes or not plan.steps else []
    return (
        "# Comparison of methods\n\n"
        f"Each method had {' or '.join(limits)} on {device}, {jobs} at a time, seed {plan.seed}. "
        f"The paper's network has width {plan.width} here, and {PAPER_WIDTH} in the paper. "
        "RMSE is in HU; PSNR (dB) and SSIM are windowed as in the paper, and averaged over slices.\n"
    )


def section(study: Study, material: Material, outcomes: Sequence[Outcome]) -> str:
    scored = [outcome for outcome in outcomes if not outcome.failure]
    kernels = ", ".join(f"{name} at beta {at:g}" for name, at in material.unpaired.paths[0].positions.items())
    tables = {
        "Soft and sharp": _scores(scored),
        "Orderings": _claims(scored),
        "The middle kernel": _middle(material, scored),
        "Evenness in beta": _evenness(scored),
        "Feature-domain and image-domain interpolation": _interpolation(material, scored),
    }
    text = f"\n## {study.name}: {kernels}\n\n{len(material.tests[TO_SHARP])} test pairs of soft and sharp.\n"
    text += "".join(
        f"\n{outcome.contender.name}: {outcome.failure}.\n" for outcome in outcomes if outcome.failure
    )
    return text + "".join(
        f"\n### {name}\n\n{table.markdown()}" for name, table in tables.items() if table.rows
    )


def json_lines(outcomes: Sequence[Outcome]) -> str:
    return "".join(
        json.dumps({"method": outcome.contender.name, "alpha": alpha, "beta": beta, **asdict(scores)}) + "\n"
        for outcome in outcomes
        for (alpha, beta), scores in outcome.scores.items()
    )


def _scores(outcomes: Sequence[Outcome]) -> Table:
    def cells(outcome: Outcome, leg: Leg) -> list[str]:
        scores = outcome.scores[leg]
        return [f"{scores.rmse:.1f}", f"{mean(scores.psnr):.1f}", f"{mean(scores.ssim):.3f}"]

    return Table(
        ["method", "weights", "steps", "to soft: RMSE", "PSNR", "SSIM", "to sharp: RMSE", "PSNR", "SSIM"],
        [
            [
                o.contender.name + " †" * _undertrained(o, outcomes),
                f"{o.parameters:,}" if o.steps else "",
                f"{o.steps:,}" if o.steps else "",
                *cells(o, TO_SOFT),
                *cells(o, TO_SHARP),
            ]
            for o in outcomes
        ],
        "† Undertrained: in one direction or both, it has not caught up with the untrained spectral start.",
    )


def _undertrained(outcome: Outcome, outcomes: Sequence[Outcome]) -> bool:
    starts = [other for other in outcomes if other.contender.kind == "start"]
    papers = outcome.steps > 0 and outcome.contender.preset == "paper"
    return papers and any(
        outcome.scores[leg].rmse > start.scores[leg].rmse for start in starts for leg in (TO_SOFT, TO_SHARP)
    )


def _claims(outcomes: Sequence[Outcome]) -> Table:
    by_contender = {outcome.contender: outcome for outcome in outcomes}
    rows = []
    for better, worse in CLAIMS:
        for target, leg in (("soft", TO_SOFT), ("sharp", TO_SHARP)):
            if better in by_contender and worse in by_contender:
                one, other = by_contender[better].scores[leg], by_contender[worse].scores[leg]
                tests = [
                    paired_test(one.slice_rmse, other.slice_rmse, -1, 1),
                    paired_test(one.psnr, other.psnr, 1, 2),
                    paired_test(one.ssim, other.ssim, 1, 3),
                ]
                verdicts = {verdict for _, verdict in tests} - {0}
                holds = (
                    "mixed" if len(verdicts) > 1 else {1: "yes", 0: "no difference", -1: "no"}[sum(verdicts)]
                )
                rows.append([better.name, worse.name, target, *(text for text, _ in tests), holds])
    return Table(
        ["expected better", "than", "to", "RMSE", "PSNR", "SSIM", "holds"],
        rows,
        f"Mean difference, with p from a paired t-test over slices; it counts below {SIGNIFICANCE}. "
        "Slices of one patient are not independent and there is one seed, so p is optimistic.",
    )


def paired_test(one: Sequence[float], other: Sequence[float], good: int, decimals: int) -> tuple[str, int]:
    """The cell, and 1, 0 or -1 for better, no significant difference, or worse."""
    differences = np.subtract(one, other)
    p = float(stats.ttest_rel(one, other).pvalue) if differences.std() > 0 else 1.0
    verdict = good * int(np.sign(differences.mean())) * (p < SIGNIFICANCE)
    return f"{differences.mean():+.{decimals}f} (p {'< 0.001' if p < 0.001 else f'{p:.3f}'})", verdict


def _middle(material: Material, outcomes: Sequence[Outcome]) -> Table:
    legs = [way for leg in material.tests if leg != TO_SHARP for way in (leg, leg[::-1])]
    names = {SHARP: "sharp", SOFT: "soft"}
    estimated = material.estimated | {leg[::-1] for leg in material.estimated}
    return Table(
        [
            "method",
            *(" to ".join(names.get(at, "middle") for at in leg) + " *" * (leg in estimated) for leg in legs),
        ],
        [
            [o.contender.name, *(f"{o.scores[leg].rmse:.1f}" for leg in legs)]
            for o in outcomes
            if legs and legs[0] in o.scores
        ],
        "RMSE."
        + " * No exam has both real kernels, so the sharp image is the fitted filter's, from the soft one."
        * bool(estimated),
    )


def _evenness(outcomes: Sequence[Outcome]) -> Table:
    def cell(values: Sequence[float]) -> str:
        falls, largest = evenness(values)
        return f"{values[0]:.1f} to {values[-1]:.1f}; {largest:.0%}" + ("" if falls else "; not monotonic")

    return Table(
        ["method", "interpolation", "sharpness", "noise"],
        [
            [outcome.contender.name, name, cell(sweep.sharpness), cell(sweep.noise)]
            for outcome in outcomes
            for name, sweep in outcome.sweeps.items()
            if sweep.noise
        ],
        "From beta 0 to beta 1, then the largest share of the change, on a log scale, in any tenth. "
        "Sharpness is the gradient on strong edges in HU a pixel; noise is that of flat soft tissue in HU.",
    )


def _interpolation(material: Material, outcomes: Sequence[Outcome]) -> Table:
    position = material.unpaired.paths[0].middle_position
    return Table(
        ["method", "interpolation", f"at beta {position:g}", "at the best beta"],
        [
            [
                outcome.contender.name,
                name,
                f"{np.interp(position, BETAS, errors):.1f}",
                f"{min(errors):.1f} at {BETAS[int(np.argmin(errors))]:g}",
            ]
            for outcome in outcomes
            for name, errors in outcome.middle_rmse.items()
        ],
        "RMSE from the soft kernel against the real middle one. Two-domain methods never saw that kernel.",
    )
