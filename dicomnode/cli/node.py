"""The commands that run the node and look after it. All but ``serve`` work whether or not it is running."""

import json
import sys
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicomnode.records.events import Event
from dicomnode.records.words import counted
from engine.errors import DicomnodeError

if TYPE_CHECKING:
    from dicomnode.records.folder import DataFolder

app = typer.Typer()
audit_app = typer.Typer(invoke_without_command=True, subcommand_metavar="[verify | purge]")
app.add_typer(audit_app, name="audit")

_CONFIG = typer.Option("--config", "-c", metavar="FILE", help="The node's configuration file.")
Config = Annotated[Path, _CONFIG]
Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]

_DEFAULT_ROWS = 5000


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            f"found {text!r}; expected a date or time such as 2026-03-01 or '2026-03-01 14:30'"
        ) from None


def _time(help_text: str) -> object:
    return typer.Option(parser=_moment, metavar="TIME", help=f"{help_text} Local time, unless it has a zone.")


def _folder(config: Path) -> "DataFolder":
    from dicomnode.records.folder import DataFolder
    from dicomnode.settings import data_dir_of

    return DataFolder(data_dir_of(config))


def _print(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)


def _done(folder: "DataFolder", message: str) -> None:
    print(message if folder.claimant() else f"{message} The node is not running; it goes on when started.")


@app.command()
def serve(config: Config) -> None:
    """Run the node: receive, convert and send until SIGTERM or Ctrl-C."""
    from dicomnode.service.running import serve

    serve(config)


@app.command()
def status(config: Config, as_json: Json = False) -> None:
    """Show what the node is doing, its outboxes, and the series that need a person."""
    from dicomnode.records.report import status_lines
    from dicomnode.records.status import read_status

    state = read_status(_folder(config))
    _print([json.dumps(state)] if as_json else status_lines(state))


@app.command()
def echo(
    config: Config,
    destination: Annotated[str | None, typer.Option(metavar="NAME", help="Only this destination.")] = None,
) -> None:
    """Send a C-ECHO to each destination, with the node's own AE title and certificates."""
    from dicomnode.network import scu
    from dicomnode.network.errors import NetworkError
    from dicomnode.settings import load_settings

    settings = load_settings(config)
    known = sorted(settings.destinations)
    if destination is not None and destination not in known:
        raise DicomnodeError(f"found the destination {destination!r}; expected one of {known}")
    if not known:
        raise DicomnodeError(f"{config} has no `destinations`; expected at least one")
    failed = False
    for name in known if destination is None else [destination]:
        try:
            scu.echo(settings.destinations[name], settings.node.ae_title)
            print(f"{name}: {settings.destinations[name]} answers")
        except NetworkError as error:
            print(f"{name}: {error}")
            failed = True
    raise typer.Exit(int(failed))


@audit_app.callback()
def audit(
    context: typer.Context,
    config: Annotated[Path | None, _CONFIG] = None,
    event: Annotated[
        list[Event] | None,
        typer.Option(case_sensitive=False, metavar="NAME", help=f"Can be repeated: {', '.join(Event)}."),
    ] = None,
    since: Annotated[datetime | None, _time("From this time on.")] = None,
    until: Annotated[datetime | None, _time("Up to this time.")] = None,
    patient: Annotated[str | None, typer.Option(metavar="ID", help="A Patient ID.")] = None,
    accession: Annotated[str | None, typer.Option(metavar="NUMBER", help="An Accession Number.")] = None,
    study: Annotated[str | None, typer.Option(metavar="UID", help="A study.")] = None,
    series: Annotated[str | None, typer.Option(metavar="UID", help="A source series.")] = None,
    image: Annotated[str | None, typer.Option(metavar="UID", help="A source or derived image.")] = None,
    peer: Annotated[
        str | None, typer.Option(metavar="NAME", help="A sender's AE title, or a destination.")
    ] = None,
    rule: Annotated[str | None, typer.Option(metavar="NAME", help="A rule.")] = None,
    model: Annotated[str | None, typer.Option(metavar="HASH", help="A model's hash, or its start.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many of the newest rows to show.")] = _DEFAULT_ROWS,
    everything: Annotated[bool, typer.Option("--all", help="Show every row that matches.")] = False,
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Show the audit trail, oldest first. `audit verify` checks it; `audit purge` removes identifiers."""
    if context.invoked_subcommand is not None:
        return
    if config is None:
        context.fail("Missing option '--config'.")
    if as_json and as_csv:
        context.fail("Give --json or --csv, not both.")
    from dicomnode.records.database import reading
    from dicomnode.records.report import audit_lines, write_csv
    from dicomnode.records.search import Filters, search

    filters = Filters(
        events=tuple(event or ()),
        since=since,
        until=until,
        patient_id=patient,
        accession=accession,
        study_uid=study,
        series_uid=series,
        image_uid=image,
        peer=peer,
        rule=rule,
        model=model,
    )
    with reading(_folder(config)) as connection:
        found = search(connection, filters, None if everything else limit)
        if as_csv:
            write_csv(found.rows, sys.stdout)
        else:
            _print(map(json.dumps, found.rows) if as_json else audit_lines(found.rows))
    if found.more:
        print(
            f"These are the newest {limit} rows that match; --all shows the older ones too.", file=sys.stderr
        )


@audit_app.command()
def verify(
    config: Config,
    expect: Annotated[
        str | None,
        typer.Option(metavar="HASH", help="A hash noted down earlier, which must be in the chain."),
    ] = None,
) -> None:
    """Check that no audit row was changed or removed."""
    from dicomnode.records.audit import verify
    from dicomnode.records.database import reading

    with reading(_folder(config), required=True) as connection:
        end = verify(connection, expect and expect.strip().lower())
    print(f"The audit is intact: {end.rows} rows, ending in the hash {end.hash}")


@audit_app.command()
def purge(
    context: typer.Context,
    config: Config,
    patient: Annotated[
        str | None, typer.Option(metavar="ID", help="The studies with this Patient ID.")
    ] = None,
    before: Annotated[datetime | None, _time("The studies last received before this time.")] = None,
) -> None:
    """Remove patient identifiers, and the images that hold them. The audit rows stay."""
    if patient is None and before is None:
        context.fail("Give --patient or --before, or both.")
    from dicomnode.records.actions import purge
    from dicomnode.records.database import writing

    folder = _folder(config)
    with writing(folder, scrub=True) as tx:
        purged = purge(tx, folder, patient, before)
    print(f"Purged {counted(purged.studies, 'study')}.")
    if purged.unfinished:
        print(
            f"Left {counted(purged.unfinished, 'study')} with undelivered work. Purge again when it is "
            "delivered or dismissed.",
            file=sys.stderr,
        )
        raise typer.Exit(1)


@app.command()
def retry(
    context: typer.Context,
    config: Config,
    series: Annotated[str | None, typer.Option(metavar="UID", help="Only this source series.")] = None,
    destination: Annotated[str | None, typer.Option(metavar="NAME", help="Only this outbox.")] = None,
    rerun: Annotated[
        bool, typer.Option("--rerun", help="Convert --series again under today's rules, as a new series.")
    ] = False,
    held: Annotated[
        bool, typer.Option("--held", help="Also send what --series has on hold for a corrected patient.")
    ] = False,
) -> None:
    """Try failed conversions and parked deliveries again, and end each destination's back-off."""
    if (rerun or held) and (series is None or destination is not None or (rerun and held)):
        context.fail("--rerun and --held each go with --series UID, and with no other option.")
    from dicomnode.records import actions
    from dicomnode.records.database import writing

    folder = _folder(config)
    with writing(folder) as tx:
        if rerun and series is not None:
            actions.request_rerun(tx, series)
            message = "The series will be converted again; `dicomnode audit` shows what the rules decide."
        else:
            changed = actions.retry(tx, series, destination, held=held)
            message = f"Trying {changed} again."
    _done(folder, message)


@app.command()
def dismiss(
    config: Config, series: Annotated[str, typer.Option(metavar="UID", help="The source series.")]
) -> None:
    """Give up what is failed, held or parked in a series, and clear its flags from `status`."""
    from dicomnode.records import actions
    from dicomnode.records.database import writing

    with writing(_folder(config)) as tx:
        changed = actions.dismiss(tx, series)
    print(f"Gave up {changed}, and cleared the flags.")
