"""The `kernels` command."""

import typer

app = typer.Typer()
