"""The commands that run the node and look after it. All but ``serve`` work whether or not it is running."""

import json
import sys
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from dicomnode.cli.options import (
    CONFIG,
    Accession,
    DestinationName,
    ModelHash,
    Patient,
    RuleName,
    Scanner,
    Series,
    Since,
    Study,
    Until,
    done,
    folder_of,
    print_lines,
    time_option,
)
from dicomnode.cli.options import Config as Config
from dicomnode.cli.options import Json as Json
from dicomnode.records.events import Event
from dicomnode.records.words import counted
from engine.errors import DicomnodeError

app = typer.Typer()
audit_app = typer.Typer(invoke_without_command=True, subcommand_metavar="[verify | purge]")
app.add_typer(audit_app, name="audit")

_DEFAULT_ROWS = 5000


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

    state = read_status(folder_of(config))
    print_lines([json.dumps(state)] if as_json else status_lines(state))


@app.command()
def echo(
    config: Config,
    destination: Annotated[str | None, typer.Option(metavar="NAME", help="Only this destination.")] = None,
) -> None:
    """Try each destination (a DICOM one with a C-ECHO), with the node's own AE title and certificates."""
    from dicomnode.sending.checks import check_destination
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
            print(f"{name}: {check_destination(settings.destinations[name], settings.node.ae_title)}")
        except DicomnodeError as error:
            print(f"{name}: {error}")
            failed = True
    raise typer.Exit(int(failed))


@audit_app.callback()
def audit(
    context: typer.Context,
    config: Annotated[Path | None, CONFIG] = None,
    event: Annotated[
        list[Event] | None,
        typer.Option(case_sensitive=False, metavar="NAME", help=f"Can be repeated: {', '.join(Event)}."),
    ] = None,
    since: Since = None,
    until: Until = None,
    patient: Patient = None,
    accession: Accession = None,
    study: Study = None,
    series: Series = None,
    image: Annotated[str | None, typer.Option(metavar="UID", help="A source or derived image.")] = None,
    peer: Annotated[
        str | None, typer.Option(metavar="NAME", help="A sender's AE title, or a destination.")
    ] = None,
    destination: DestinationName = None,
    rule: RuleName = None,
    model: ModelHash = None,
    scanner: Scanner = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Who acted or looked.")] = None,
    deliveries: Annotated[
        bool, typer.Option("--deliveries", help="List derived series, sent and unsent, instead of events.")
    ] = False,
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
    if peer is not None and destination is not None:
        context.fail("Give --peer or --destination, not both.")
    if deliveries and (event or image or user):
        context.fail("--deliveries goes with neither --event, --image nor --user.")
    from dicomnode.records import cancelling
    from dicomnode.records.database import reading
    from dicomnode.records.report import audit_lines, delivery_lines, write_csv
    from dicomnode.records.search import COLUMNS, Filters, search

    filters = Filters(
        events=tuple(event or ()),
        since=since,
        until=until,
        patient_id=patient,
        accession=accession,
        study_uid=study,
        series_uid=series,
        image_uid=image,
        peer=peer or destination,
        scanner=scanner,
        user=user,
        rule=rule,
        model=model,
    )
    with reading(folder_of(config)) as connection:
        rows: Iterable[dict[str, Any]]
        if deliveries:
            rows, more = cancelling.sent(connection, filters) + cancelling.unsent(connection, filters), False
        else:
            found = search(connection, filters, None if everything else limit)
            rows, more = found.rows, found.more
        if as_csv:
            write_csv(cancelling.COLUMNS if deliveries else COLUMNS, rows, sys.stdout)
        else:
            print_lines(
                map(json.dumps, rows) if as_json else (delivery_lines if deliveries else audit_lines)(rows)
            )
    if more:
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

    with reading(folder_of(config), required=True) as connection:
        end = verify(connection, expect and expect.strip().lower())
    print(f"The audit is intact: {end.rows} rows, ending in the hash {end.hash}")


@audit_app.command()
def purge(
    context: typer.Context,
    config: Config,
    patient: Annotated[
        str | None, typer.Option(metavar="ID", help="The studies with this Patient ID.")
    ] = None,
    before: Annotated[datetime | None, time_option("The studies last received before this time.")] = None,
) -> None:
    """Remove patient identifiers, and the images that hold them. The audit rows stay."""
    if patient is None and before is None:
        context.fail("Give --patient or --before, or both.")
    from dicomnode.records.actions import purge
    from dicomnode.records.database import writing

    folder = folder_of(config)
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

    folder = folder_of(config)
    with writing(folder) as tx:
        if rerun and series is not None:
            actions.request_rerun(tx, series)
            message = "The series will be converted again; `dicomnode audit` shows what the rules decide."
        else:
            changed = actions.retry(tx, series, destination, held=held)
            message = f"Trying {changed} again."
    done(folder, message)


@app.command()
def dismiss(
    config: Config, series: Annotated[str, typer.Option(metavar="UID", help="The source series.")]
) -> None:
    """Give up what is failed, held or parked in a series, and clear its flags from `status`."""
    from dicomnode.records import actions
    from dicomnode.records.database import writing

    with writing(folder_of(config)) as tx:
        changed = actions.dismiss(tx, series)
    print(f"Gave up {changed}, and cleared the flags.")
