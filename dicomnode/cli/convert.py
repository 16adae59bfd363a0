"""``dicomnode convert``."""

import signal
import sys
import warnings
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from dicomnode.cli.kernels import KernelsOption, ModelOption
from dicomnode.cluster.address import checked_address, require_ray
from engine.errors import DicomnodeError

app = typer.Typer()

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
    site: KernelsOption = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda (every GPU) or cuda:N.")] = "auto",
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=256, help="Processes; default: as the cores or GPUs suggest."),
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Convert on this Ray cluster, such as head:6379.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Convert the CT series in a folder to another kernel.

    Lists what it skipped and why. Exits with 1 if anything failed or nothing was converted.
    An interrupted run resumes when it is started again.
    """
    if (to is None) == (beta is None):
        raise typer.BadParameter(
            "give one of them, as in --to sharp or --beta 0.3", param_hint="--to, --beta"
        )
    if out.exists() and not out.is_dir():
        raise DicomnodeError(f"{out} is a file; expected a folder to write the derived series into")
    warnings.filterwarnings("ignore", module="pydicom")  # they quote values, such as names
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that we end the workers

    from dicomnode.folders.worker import warm_up

    if cluster is None:
        warm_up()  # first, so that torch loads while the headers are read
    else:
        cluster = _usable_cluster(cluster, device)

    from dicomnode.folders.pools import ClusterPool, LocalPool, Pool
    from dicomnode.folders.report import Report
    from dicomnode.folders.run import convert_folder
    from dicomnode.settings.kernels import load_catalogue
    from engine.models.info import read_model_info
    from engine.request import Request

    request = Request.parse(read_model_info(model), to, beta, source, body_part, load_catalogue(site))
    report = Report(as_json)
    with ExitStack() as pools:
        here = LocalPool(None, "cpu", workers) if cluster else LocalPool(request.model.file, device, workers)
        converters: Pool = pools.enter_context(closing(here))
        if cluster:
            converters = pools.enter_context(closing(ClusterPool(cluster, device, report.waiting)))
        convert_folder(src, out, request, here, converters, report)
    if not report.succeeded:
        raise typer.Exit(1)


def _usable_cluster(address: str, device: str) -> str:
    try:
        address = checked_address(address)
    except ValueError as error:
        raise DicomnodeError(f"--cluster is {address!r}; {error}") from error
    if device not in ("auto", "cpu", "cuda"):
        raise DicomnodeError(f"found the device {device!r}; expected auto, cpu or cuda, as Ray picks the GPU")
    require_ray(address)
    return address
