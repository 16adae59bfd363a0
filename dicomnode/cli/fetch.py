"""The `fetch` command."""

import typer

app = typer.Typer()
