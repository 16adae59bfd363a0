"""The ``dicomnode`` command. Each command imports what it needs when it runs, so ``--help`` stays quick."""

import sys

import typer

from dicomnode.cli import (
    calibrate,
    configure,
    console,
    control,
    convert,
    demo,
    doctor,
    evaluate,
    fetch,
    kernels,
    mdgan,
    node,
    training,
)
from engine.errors import DicomnodeError

app = typer.Typer(
    help="Convert CT series from one reconstruction kernel to another. Research software.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # rich tracebacks can print variables that hold patient data
)
for module in (
    demo,
    convert,
    kernels,
    configure,
    doctor,
    node,
    control,
    fetch,
    console,
    calibrate,
    evaluate,
    training,
    mdgan,
):
    app.add_typer(module.app)


def main() -> None:
    try:
        app()
    except (DicomnodeError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
