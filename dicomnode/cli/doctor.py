"""The ``doctor`` command."""

import json
from collections import Counter
from dataclasses import asdict
from typing import Annotated

import typer

from dicomnode.cli.options import Config, Json, folder_of
from dicomnode.text import printable
from engine.errors import DicomnodeError

app = typer.Typer()


@app.command()
def doctor(
    config: Config,
    as_json: Json = False,
    alive: Annotated[
        bool, typer.Option("--alive", help="Only check that the node listens for images: a health check.")
    ] = False,
) -> None:
    """Check the configuration, ports, disk, codecs, GPU, models and destinations. Exits 1 if any fails."""
    if alive:
        from dicomnode.records.status import read_status

        if not read_status(folder_of(config))["ready"]:
            raise DicomnodeError("the node is not listening for images; see its log, or `dicomnode status`")
        return
    from dicomnode.doctor.examine import examine

    states: Counter[str] = Counter()
    for finding in examine(config):
        states[finding.state] += 1
        line = f"{finding.state:<8} {finding.check:<18} {finding.detail}"
        print(json.dumps(asdict(finding)) if as_json else printable(line), flush=True)
    if not as_json:
        print(f"\nPassed: {states['ok']}. Warnings: {states['warning']}. Failed: {states['failed']}.")
    if states["failed"]:
        raise typer.Exit(1)
