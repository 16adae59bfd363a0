"""The ``evaluate`` command."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dicomnode.cli.kernels import KernelsOption
from dicomnode.cli.training import Device
from dicomnode.text import printable
from engine.errors import DicomnodeError

app = typer.Typer()


@app.command()
def evaluate(
    folder: Annotated[Path, Argument(metavar="DIR", help="Exams reconstructed with two kernels.")],
    model: Annotated[Path | None, Option(metavar="FILE", show_default="the shipped model")] = None,
    report: Annotated[
        Path | None, Option(metavar="OUT", help="Also write a page: OUT/report.html, or OUT if it is *.html.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="One JSON line for each conversion.")] = False,
    slices: Annotated[
        int | None, Option(metavar="N", min=1, help="At most N of each kernel pair.", show_default="all")
    ] = None,
    kernels: KernelsOption = None,
    device: Device = "auto",
) -> None:
    """Measure a model against the real other kernel."""
    from dicomnode.settings.kernels import load_catalogue
    from engine.models.info import read_model_info
    from trainer.evaluation import paired

    def say(note: str) -> None:
        typer.echo(printable(note), err=True)

    if report:
        _prepare(report)
    info = read_model_info(model)
    refusals: list[str] = []

    def refused(reason: str) -> None:
        refusals.append(reason)
        say(reason)

    evaluations = paired.evaluate(
        folder,
        info,
        device,
        say,
        catalogue=load_catalogue(kernels),
        most_slices=slices,
        detailed=bool(report),
        on_refusal=refused,
    )
    results = [evaluation.result for evaluation in evaluations]
    lines = (
        [json.dumps(asdict(r)) for r in results] if as_json else paired.table(results).markdown().splitlines()
    )
    for line in lines:
        typer.echo(printable(line))
    if report:
        from trainer.report.evaluation import write_report

        say(f"Wrote {write_report(report, info, evaluations, refusals)}")
    if refusals:
        raise typer.Exit(1)


def _prepare(report: Path) -> None:
    """Find out before the work that its page has nowhere to go."""
    from trainer.report.page import page_file

    file = page_file(report)
    if file.parent.is_file() or file.is_dir():
        raise DicomnodeError(f"cannot write {file}; expected --report to be a folder, or a file named *.html")
    file.parent.mkdir(parents=True, exist_ok=True)
