"""The `fetch` command."""

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicomnode.records.words import counted
from engine.errors import DicomnodeError

if TYPE_CHECKING:
    from dicomnode.fetching.command import Progress

app = typer.Typer()


def _day(text: str) -> date:
    from dicomnode.settings.pacs import first_day

    try:
        return first_day(text, date.today())
    except ValueError as error:
        raise typer.BadParameter(f"found {text!r}; {error}") from None


def _hours(text: str) -> str:
    from dicomnode.rules.hours import Hours

    try:
        return str(Hours.parse(text))
    except ValueError as error:
        raise typer.BadParameter(f"found {text!r}; {error}") from None


def _rate(text: str) -> float:
    if not 0 < float(text) < 1e6:
        raise typer.BadParameter(f"found {text}; expected a number of images a second above 0")
    return float(text)


@app.command()
def fetch(
    context: typer.Context,
    config: Annotated[
        Path, typer.Option("--config", "-c", metavar="FILE", help="The node's configuration file.")
    ],
    source: Annotated[str, typer.Option(metavar="NAME", help="The destination that has the studies.")],
    accession: Annotated[str | None, typer.Option(metavar="NUMBER", help="One Accession Number.")] = None,
    study: Annotated[str | None, typer.Option(metavar="UID", help="One Study Instance UID.")] = None,
    since: Annotated[
        date | None,
        typer.Option(parser=_day, metavar="DATE", help="Every CT study from this day on: 2026-03-01, or 7d."),
    ] = None,
    until: Annotated[
        date | None, typer.Option(parser=_day, metavar="DATE", help="The last day of --since.")
    ] = None,
    rate: Annotated[
        float | None, typer.Option(parser=_rate, metavar="N", help="At most this many images a second.")
    ] = None,
    hours: Annotated[
        str | None,
        typer.Option(
            parser=_hours, metavar="FROM-TO", help="Fetch only at these times, such as 22:00-06:00."
        ),
    ] = None,
    wait: Annotated[bool, typer.Option(help="Follow the fetch to its end.")] = True,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the studies, and fetch nothing.")] = False,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Give up all that is queued for this source.")
    ] = False,
) -> None:
    """Take earlier studies from an archive into the rules, whatever their age. The node does the fetching."""
    if sum(one is not None for one in (accession, study, since)) + cancel != 1:
        context.fail("Give exactly one of --accession, --study, --since and --cancel.")
    if (until and not since) or (since and since > (until or date.today())):
        context.fail("Expected --since, with a day that is not after --until or today.")
    if cancel and dry_run:
        context.fail("Give --cancel or --dry-run, not both.")
    from dicomnode.fetching import command, search
    from dicomnode.records.folder import DataFolder
    from dicomnode.settings import load_settings

    settings = load_settings(config)
    folder = DataFolder(settings.node.data_dir)
    if cancel:
        count = command.cancel(folder, source)
        if not count:
            command.source_of(settings, source)
        print(f"Gave up {count} queued or failed studies and series.")
        return
    studies = command.find(settings, source, search.choose(accession, study, since, until))
    if not studies and since is None:
        raise DicomnodeError(
            f"{source} has no such study; expected the exact number or UID, as the archive has it"
        )
    print(f"{source} has {counted(len(studies), 'matching study')}.", flush=True)
    for one in studies if dry_run else ():
        print(one.date or "no date ", one.uid, counted(one.images, "object") if one.images else "")
    if dry_run or not studies:
        return
    progress = command.Progress(folder, command.enqueue(folder, source, studies, hours, rate))
    if not folder.claimant():
        print("Queued. The node is not running; it fetches them when `dicomnode serve` starts it.")
    elif hours or not wait:
        print("Queued. `dicomnode status` shows what is left.")
    else:
        _follow(progress)


def _follow(progress: "Progress") -> None:
    print("The node is fetching. It goes on after Ctrl-C; --cancel stops it.", flush=True)
    for line in progress.lines():
        print(line, flush=True)
    print(progress.summary())
    raise typer.Exit(1 if progress.waiting or progress.totals["failed"] else 0)
