"""``dicomnode calibrate``."""

import json
import time
import warnings
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dicomnode.cli.kernels import KernelsOption
from dicomnode.cli.training import Device, progress
from dicomnode.text import printable

app = typer.Typer()


@app.command()
def calibrate(
    folder: Annotated[Path, Argument(metavar="DIR", help="DICOM files, with exams in two or more kernels.")],
    out: Annotated[Path, Option(metavar="FILE", help="The model file to write.")],
    model: Annotated[
        Path | None, Option(metavar="FILE", help="The model to start from; default: the shipped one.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="The HTML report; default: beside the model file.")
    ] = None,
    minutes: Annotated[float, Option(min=0.05, max=1440, help="The time for the whole command.")] = 2.25,
    fine_tune: Annotated[bool, Option(help="Without it, only the curves are fitted.")] = True,
    site: KernelsOption = None,
    device: Device = "auto",
    as_json: Annotated[bool, Option("--json", help="Print JSON Lines.")] = False,
) -> None:
    """Teach a model your scanners' kernels, from exams that were reconstructed with two of them."""
    deadline = time.monotonic() + 60 * minutes
    warnings.filterwarnings("ignore", module="pydicom")  # they quote values, such as names

    from dicomnode.settings.kernels import load_catalogue
    from engine.models.info import read_model_info
    from trainer.calibration import run
    from trainer.report.page import page_file

    parent, page = read_model_info(model), page_file(report) if report else out.parent / f"{out.stem}.html"
    run.check_files(out, page, parent)
    with progress("Calibrating") as observer:
        job = run.Job(folder, out, page, parent, load_catalogue(site), deadline, fine_tune, device, observer)
        result = run.calibrate(job)
    if as_json:
        for outcome in result.outcomes:
            print(json.dumps({**outcome.as_json(), "model": result.model.hash, "report": str(page)}))
        return
    lines = result.table().markdown().splitlines()
    lines += [f"{each.path.soft} / {each.path.sharp}: {each.verdict}" for each in result.outcomes]
    print(*map(printable, lines), sep="\n")
    print(f"Wrote {out} (model {result.model.hash[:12]}) and the report {page}.")
    print("Use it with `convert --model`, a rule's `model`, or `dicomnode model use`.")
