"""The command that shows the whole round trip."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def demo(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Your own CT files. By default a simulated chest.")
    ] = None,
) -> None:
    """Push CT through a real node into a small PACS, all on this machine, and draw before and after."""
    from dicomnode.demo.round_trip import round_trip

    # Unwind on SIGTERM and a closed terminal too, so that neither a node nor a copy of the images is left.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    round_trip(folder)
