"""The `mdgan` command."""

import typer

app = typer.Typer()
