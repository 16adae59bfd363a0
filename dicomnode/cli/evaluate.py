"""The ``evaluate`` command."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dicomnode.cli.training import Device
from dicomnode.text import printable

app = typer.Typer()


@app.command()
def evaluate(
    folder: Annotated[Path, Argument(metavar="DIR", help="Exams reconstructed with two kernels.")],
    model: Annotated[Path | None, Option(metavar="FILE", show_default="the shipped model")] = None,
    report: Annotated[
        Path | None, Option(metavar="DIR", file_okay=False, help="Also write a table and pictures here.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="One JSON line for each conversion.")] = False,
    device: Device = "auto",
) -> None:
    """Measure a model against the real other kernel."""
    from engine.models.info import read_model_info
    from trainer.evaluation import paired

    results = paired.evaluate(
        folder, read_model_info(model), device, report, lambda note: typer.echo(printable(note), err=True)
    )
    lines = (
        [json.dumps(asdict(r)) for r in results] if as_json else paired.table(results).markdown().splitlines()
    )
    for line in lines:
        typer.echo(printable(line))
