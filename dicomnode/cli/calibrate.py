"""The `calibrate` command."""

import typer

app = typer.Typer()
