"""``dicomnode convert`` and ``dicomnode kernels``."""

import json
import signal
import sys
import warnings
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from dicomnode.text import printable
from engine.errors import DicomnodeError

app = typer.Typer()

ModelOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A model file; default: the shipped one.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]


@app.command()
def convert(
    src: Annotated[Path, typer.Argument(metavar="SRC", help="A DICOM file, or a folder to search.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="Gets one folder for each derived series.")],
    to: Annotated[
        str | None, typer.Option(metavar="TARGET", help="soft, sharp, or a kernel such as LUNG or B70f.")
    ] = None,
    beta: Annotated[
        float | None, typer.Option(metavar="B", help="A point between sharp (0) and soft (1).")
    ] = None,
    source: Annotated[
        str | None, typer.Option("--from", metavar="KERNEL", help="Take this as every image's kernel.")
    ] = None,
    body_part: Annotated[
        str | None, typer.Option(metavar="PART", help="Take this as every image's body part, such as chest.")
    ] = None,
    model: ModelOption = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    as_json: JsonOption = False,
) -> None:
    """Convert the CT series in a folder to another kernel.

    Lists what it skipped and why. Exits with 1 if anything failed or nothing was converted.
    """
    if (to is None) == (beta is None):
        raise typer.BadParameter(
            "give one of them, as in --to sharp or --beta 0.3", param_hint="--to, --beta"
        )
    if out.exists() and not out.is_dir():
        raise DicomnodeError(f"{out} is a file; expected a folder to write the derived series into")
    warnings.filterwarnings("ignore", module="pydicom")  # they quote values, such as names
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that we tidy up

    from dicomnode.folders.worker import Worker

    with closing(Worker(model, device)) as worker:  # first, so that it loads torch meanwhile
        from dicomnode.folders.report import Report
        from dicomnode.folders.run import convert_folder
        from engine.models.info import read_model_info
        from engine.request import Request

        request = Request.parse(read_model_info(model), to, beta, source, body_part)
        convert_folder(src, out, request, worker, report := Report(as_json))
    if not report.succeeded:
        raise typer.Exit(1)


@app.command()
def kernels(model: ModelOption = None, as_json: JsonOption = False) -> None:
    """List the kernels that a model converts between, and what soft and sharp mean."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from engine.kernels.targets import is_shipped
    from engine.kernels.usual import FAMILIES
    from engine.models.info import read_model_info

    info = read_model_info(model)
    paths = [{"soft": p.soft, "middle": p.middle, "sharp": p.sharp, "grade": p.grade} for p in info.paths]
    columns = ("maker", "family", "soft", "sharp_in_chest", "sharp_elsewhere")
    usual = [{column: getattr(row, column) for column in columns} for row in FAMILIES if is_shipped(info)]
    if as_json:
        for kind, rows in (("path", paths), ("usual", usual)):
            for row in rows:
                print(json.dumps({"kind": kind, **row}))
        return

    def show(title: str, rows: list[dict[str, str | None]]) -> None:
        keys = [key for key in rows[0] if any(row[key] for row in rows)]
        table = Table(*(key.replace("_", " ") for key in keys), box=box.SIMPLE_HEAD)
        for row in rows:
            table.add_row(*(Text(printable(row[key] or "")) for key in keys))
        print(title)
        Console().print(table)

    show(f"The model {info.hash[:12]} converts within each row: both ways, and to any beta.", paths)
    if usual:
        show("`soft` and `sharp` mean these usual kernels. One that the model lacks is skipped.", usual)
    else:
        print("`soft` and `sharp` mean the ends of the row that the source's kernel is in.")
