"""What the commands that look after a node have in common."""

import sys
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from dicomnode.records.folder import DataFolder


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            f"found {text!r}; expected a date or time such as 2026-03-01 or '2026-03-01 14:30'"
        ) from None


def time_option(help_text: str) -> object:
    return typer.Option(parser=_moment, metavar="TIME", help=f"{help_text} Local time, unless it has a zone.")


CONFIG = typer.Option("--config", "-c", metavar="FILE", help="The node's configuration file.")
Config = Annotated[Path, CONFIG]
Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]

Since = Annotated[datetime | None, time_option("From this time on.")]
Until = Annotated[datetime | None, time_option("Up to this time.")]
Patient = Annotated[str | None, typer.Option(metavar="ID", help="A Patient ID.")]
Accession = Annotated[str | None, typer.Option(metavar="NUMBER", help="An Accession Number.")]
Study = Annotated[str | None, typer.Option(metavar="UID", help="A study.")]
Series = Annotated[str | None, typer.Option(metavar="UID", help="A source series.")]
RuleName = Annotated[str | None, typer.Option(metavar="NAME", help="A rule.")]
DestinationName = Annotated[str | None, typer.Option(metavar="NAME", help="A destination.")]
ModelHash = Annotated[str | None, typer.Option(metavar="HASH", help="A model's hash, or its start.")]
Scanner = Annotated[
    str | None, typer.Option(metavar="NAME", help="A scanner's StationName, or the AE title that sent.")
]


def folder_of(config: Path) -> "DataFolder":
    from dicomnode.records.folder import DataFolder
    from dicomnode.settings import data_dir_of

    return DataFolder(data_dir_of(config))


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)


def done(folder: "DataFolder", message: str) -> None:
    print(message if folder.claimant() else f"{message} The node is not running; it goes on when started.")
