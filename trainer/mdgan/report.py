"""An evaluation as tables and as a page."""

from pathlib import Path
from statistics import mean

from engine.mdgan.model import Model
from trainer.mdgan.evaluation import Evaluation
from trainer.mdgan.measures import Span
from trainer.report.page import Page
from trainer.tables import Table


def tables(results: Evaluation) -> dict[str, Table]:
    baselines = (
        f" Real {' against real '.join(one.domains)}: {one.fid:.0f}." for one in results.fid_baselines
    )
    every = {
        "Shape agreement": Table(
            ["domain", "label map", "real image", "generated", "deformed"],
            [
                [one.domain, one.subject, _number(one.real, ".3f"), _dice(one.generated), _dice(one.deformed)]
                for one in results.shapes
            ],
            "Dice between the labelled body and the thresholded image: the mean over seeds, and the worst.",
        ),
        "Organs": Table(
            ["domain", "label", "real", "generated", "deformed"],
            [
                [one.domain, one.label, *map(_span, (one.real, one.generated, one.deformed))]
                for one in results.organs
            ],
            "The mean inside each label, from the lowest volume to the highest; CT in HU. Real are the "
            "training subjects, or all of the domain where the folder holds none of those.",
        ),
        "Diversity": Table(
            ["domain", "two seeds", "two styles, same noise"],
            [[one.domain, f"{one.seeds:.3g}", f"{one.styles:.3g}"] for one in results.diversity],
            "The mean absolute difference inside the body; CT in HU.",
        ),
        "Clusters": Table(
            ["neighbours in the same cluster"],
            [[f"{one.separation:.2%}"] for one in results.clusters],
            "Of each style code's five nearest. Separate manifold networks score high even before training.",
        ),
        "FID": Table(
            ["domain", "fold", "slices", "gold standard: X1, X2", "MDGAN: X1', X2", "MDGAN: X1', X1"],
            [
                [one.domain, str(one.fold), "{} and {}".format(*one.slices)]
                + [f"{value:.0f}" for value in (one.gold_standard, one.generated, one.replica)]
                for one in results.fid
            ],
            "X1 is a third of the subjects, training ones included; X2 is the rest; X1' is generated from "
            "X1's labels. Few slices inflate FID, so compare within a row only." + "".join(baselines),
        ),
        "Digits": Table(
            ["digits", "read as their label", "difference between two of a kind"],
            [
                row
                for one in results.legibility
                for row in (
                    ["real", _number(one.real, ".1%"), f"{one.real_diversity:.1%}"],
                    [f"{one.count:,} generated", f"{one.generated:.1%}", f"{one.generated_diversity:.1%}"],
                )
            ],
            "The classifier learns from the real digits that MDGAN trained on, and is tested on the others.",
        ),
    }
    return {title: table for title, table in every.items() if table.rows}


def write_report(results: Evaluation, model: Model, out: Path) -> Path:
    page = Page(
        "MDGAN evaluation", f"Model {model.hash[:12]}, after {model.header.provenance.get('steps')} steps"
    )
    page.notice("Every image on this page is synthetic. A few subjects prove the method and no more.")
    page.section("Samples")
    for caption, pixels in results.samples.items():
        page.pictures([(caption, pixels)])
    for title, table in tables(results).items():
        page.section(title)
        page.table(table)
    return page.write(out)


def _number(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)


def _dice(scores: list[float]) -> str:
    return f"{mean(scores):.3f} ({min(scores):.3f})"


def _span(span: Span | None) -> str:
    return (
        " to ".join(format(end, ".0f" if max(map(abs, span)) >= 5 else ".2g") for end in span) if span else ""
    )
