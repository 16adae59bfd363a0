"""The `console` command."""

import typer

app = typer.Typer()
