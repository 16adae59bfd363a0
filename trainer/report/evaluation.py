"""The page of an evaluation. It shows pixels and kernels, never who was scanned."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from datetime import date
from importlib.metadata import version
from pathlib import Path

from engine.models.info import ModelInfo
from trainer.evaluation.cases import TRUE
from trainer.evaluation.details import Details
from trainer.evaluation.paired import Evaluation, table
from trainer.report import measures, pictures, plots
from trainer.report.page import Page

METHODS = {
    "Versions": (
        "Unconverted is the source as it came. The linear filter is the frequency gain between the two "
        "kernels alone. Converted is the model's result, in whole HU. True is the scanner's own "
        "reconstruction of the same acquisition with the target kernel."
    ),
    "Grade": (
        "Measured: real pairs connect the two kernels. Published: their curves come from separate "
        "measurements. Estimated: a curve is inferred from the maker's naming."
    ),
    "RMSE": "Pooled over the pixels outside padding, with both images floored at -1024 HU.",
    "PSNR, SSIM": (
        "Means over slices, within -350 to 1150 HU for a sharp target and -10 to 110 HU for a soft one."
    ),
    "Tissues": (
        "Thresholds on the true soft-kernel image, eroded by 2 or 3 pixels; every version uses the same "
        "masks. Soft tissue is -100 to 200 HU, divided at -30 HU into fat and the rest. Bone is above 200"
        " HU. Lung is below -400 HU and inside the body. Makers' HU offsets between kernels are not "
        "reproduced."
    ),
    "Noise": (
        "The deviation and the radial power spectrum in the flattest quarter of the 12 mm squares in soft"
        " tissue (32 mm in a uniform phantom), each less its second-order trend. In patients it includes "
        "some anatomy. Missing noise is the root of the difference of the variances."
    ),
    "MTF": (
        "From the point spread of a wire, or the radial profile of a round edge, up to the Nyquist limit."
        " It is not corrected for the wire's thickness."
    ),
    "Emphysema": (
        "LAA-950 is the share of the lung mask below -950 HU, and Perc15 its 15th percentile. They "
        "compare versions of these slices, and are no clinical score."
    ),
    "Rim": (
        "The largest mean difference from the true image among 0.5 mm shells, 1.5 to 6 mm inside a skull."
    ),
    "Lesions": (
        "Discs of 3 to 10 mm and 10 to 100 HU are added to the soft tissue and lung of source slices."
        " The worst contrast is given, relative to what the linear filter passes."
    ),
    "Clipped pixels": "Those that the scanner clipped at -1024 HU stay clipped under an added lesion.",
    "60 mm away": "The largest move of a pixel that far from an added 10 mm disc of ±1000 HU.",
    "Water": "The mean, and the added noise, in the central 10 mm of a noiseless 200 mm disc.",
    "To itself": "The largest change on converting the source kernel to itself.",
    "0.4 against 0.9 mm": (
        "One object at both pixel sizes: the RMS difference of the two changes below 5 lp/cm, as a share "
        "of the change."
    ),
}


def write_report(
    out: Path, model: ModelInfo, evaluations: Sequence[Evaluation], refusals: Sequence[str]
) -> Path:
    """Write the page, and into a folder also the figures as results.jsonl. Returns the page's file."""
    page = Page(
        "Kernel conversion against the scanner's own images",
        f"Model {model.hash[:12]} · dicomnode {version('dicomnode')} · {date.today()} · "
        "Research software, not a cleared medical device",
    )
    for refusal in refusals:
        page.notice(refusal)
    add_evaluation(page, model, evaluations)
    file = page.write(out)
    if file != out:
        lines = (json.dumps(asdict(evaluation.result)) + "\n" for evaluation in evaluations)
        (out / "results.jsonl").write_text("".join(lines), encoding="utf-8")
    return file


def add_evaluation(page: Page, model: ModelInfo, evaluations: Sequence[Evaluation]) -> None:
    """Add a summary, a section for each evaluation that was made with ``detailed``, and the methods."""
    detailed = [(one, one.details) for one in evaluations if one.details]
    page.section("Summary")
    summary = table([evaluation.result for evaluation in evaluations])
    page.table(summary, emphasis=summary.header.index("model"))
    if detailed:
        page.heading("Checks")
        checks = [(measures.title(one), details.checks) for one, details in detailed]
        page.table(measures.checks(checks))
    for evaluation, details in detailed:
        _add_conversion(page, evaluation, details)
    page.section("Methods")
    page.facts({"Model": f"SHA-256 {model.hash}", **METHODS})


def _add_conversion(page: Page, evaluation: Evaluation, details: Details) -> None:
    result = evaluation.result
    page.section(measures.title(evaluation))
    pixels = " to ".join(dict.fromkeys(f"{mm:.2f}" for mm in evaluation.spacing_mm))
    page.text(
        f"{'Softening' if evaluation.to_soft else 'Sharpening'}, of grade {result.grade}. "
        f"{_counted(result.slices, 'slice')} of {_counted(evaluation.patients, 'subject')}, "
        f"with {pixels} mm pixels."
    )
    if caution := evaluation.conversion.caution:
        page.notice(f"The grade is {result.grade}: {caution}.")
    if failed := [check.name for check in details.checks if not check.met]:
        page.notice(f"Beyond the limit: {', '.join(failed)}.")
    pictures.add_slice(page, details)
    found = measures.measures(evaluation, details.resolution)
    page.table(found, emphasis=len(found.header) - 2)
    for remark in _remarks(evaluation, details):
        page.text(remark)
    if figure := plots.curves(evaluation.readings, details):
        page.figure(figure)
    if details.resolution:
        pictures.add_test_object(page, details.resolution)
    pictures.add_betas(page, details)


def _remarks(evaluation: Evaluation, details: Details) -> list[str]:
    result, remarks = evaluation.result, []
    if result.noise is None or not result.true_noise:
        remarks.append("The images hold no flat, noisy soft tissue, so noise is not compared.")
    else:
        regions = _counted(evaluation.readings[TRUE].noise.regions, "region")
        remarks.append(
            f"The noise is {result.noise / result.true_noise:.0%} of the true noise, in {regions}."
        )
        if not evaluation.to_soft and result.missing_noise:
            remarks[0] += (
                f" {result.missing_noise:.1f} HU of it is missing: sharpening cannot restore what the soft "
                "kernel removed, and no noise is added in its place."
            )
    if resolution := details.resolution:
        target = resolution.target
        what = "a wire" if target.kind == "wire" else f"the edge of a {2 * target.radius_mm:.0f} mm disc"
        slices = _counted(resolution.slices, "slice")
        remarks.append(
            f"The MTF is from {what}, with a contrast of {target.contrast_hu:.0f} HU, in {slices}."
        )
        if target.to_air:
            remarks[-1] += " It borders on air, where scanners clip undershoot, so sharp kernels read low."
    else:
        remarks.append(
            "The images hold no wire and no round edge, so there is no MTF. For one, add a phantom scan "
            "that is reconstructed with both kernels."
        )
    if result.true_laa_950 is None:
        remarks.append("The images hold no lung, so there is no emphysema index.")
    return remarks


def _counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'s' * (count != 1)}"
