"""The commands for going live and for incidents: pause, resume, cancel, the model, and the self-check."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicomnode.cli.options import (
    CONFIG,
    Accession,
    Config,
    DestinationName,
    Json,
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
)
from dicomnode.records.words import counted
from dicomnode.text import printable
from engine.errors import DicomnodeError

if TYPE_CHECKING:
    from dicomnode.records.pauses import Kind

app = typer.Typer()
model_app = typer.Typer(invoke_without_command=True, subcommand_metavar="[use]")
app.add_typer(model_app, name="model")


def _one_of(context: typer.Context, rule: str | None, destination: str | None) -> tuple["Kind", str]:
    if (rule is None) == (destination is None):
        context.fail("Give --rule or --destination, and not both.")
    return ("destination", str(destination)) if rule is None else ("rule", rule)


@app.command()
def pause(
    context: typer.Context, config: Config, rule: RuleName = None, destination: DestinationName = None
) -> None:
    """Stop a rule, or all sending to a destination. Receiving goes on, and the work waits for `resume`."""
    kind, name = _one_of(context, rule, destination)
    from dicomnode.records import pauses
    from dicomnode.records.database import writing
    from dicomnode.settings import SettingsError, load_settings

    settings = None
    with suppress(SettingsError):  # a mistake in the file must not keep anyone from stopping the node's work
        settings = load_settings(config)
    with writing(folder_of(config)) as tx:
        changed = pauses.pause(tx, settings, kind, name)
    print(
        f"Paused {kind} {name}; its work waits for `resume`."
        if changed
        else f"The {kind} {name} is paused already."
    )


@app.command()
def resume(
    context: typer.Context, config: Config, rule: RuleName = None, destination: DestinationName = None
) -> None:
    """Let a paused rule or destination go on, with all that has waited."""
    kind, name = _one_of(context, rule, destination)
    from dicomnode.records import pauses
    from dicomnode.records.database import writing

    folder = folder_of(config)
    with writing(folder) as tx:
        changed = pauses.resume(tx, kind, name)
    done(folder, f"Resumed {kind} {name}." if changed else f"The {kind} {name} was not paused.")


@app.command()
def cancel(
    context: typer.Context,
    config: Config,
    model: ModelHash = None,
    rule: RuleName = None,
    scanner: Scanner = None,
    since: Since = None,
    until: Until = None,
    destination: DestinationName = None,
    patient: Patient = None,
    accession: Accession = None,
    study: Study = None,
    series: Series = None,
    everything: Annotated[bool, typer.Option("--all", help="Every unsent conversion.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be cancelled.")] = False,
) -> None:
    """Give up the conversions that match and are not sent yet. Forwarded objects are never cancelled."""
    from dicomnode.records import cancelling
    from dicomnode.records.database import writing
    from dicomnode.records.report import delivery_lines
    from dicomnode.records.search import Filters

    filters = Filters(
        model=model,
        rule=rule,
        scanner=scanner,
        since=since,
        until=until,
        peer=destination,
        patient_id=patient,
        accession=accession,
        study_uid=study,
        series_uid=series,
    )
    if any(value is not None and not value.strip() for value in (model, destination)):
        context.fail("--model and --destination cannot be empty.")  # an unset shell variable would match all
    if filters == Filters() and not everything:
        context.fail("Give a filter such as --rule or --model, or --all.")
    with writing(folder_of(config)) as tx:
        listed = cancelling.unsent(tx.connection, filters)
        changed = None if dry_run else cancelling.cancel(tx, filters)
    print_lines(delivery_lines(listed))
    if changed is None:
        print("Nothing was cancelled; leave out --dry-run to do it.")
    else:
        print(f"Cancelled {changed}. `dicomnode retry --rerun --series UID` converts a series anew.")


@model_app.callback()
def model(
    context: typer.Context, config: Annotated[Path | None, CONFIG] = None, as_json: Json = False
) -> None:
    """Show the node's model and its copies of others. `model use` switches."""
    if context.invoked_subcommand is not None:
        return
    if config is None:
        context.fail("Missing option '--config'.")
    from dicomnode.jobs.switching import known_models

    for one in known_models(folder_of(config)):
        marks = [
            text for key, text in (("in_use", "in use"), ("shipped", "shipped with this release")) if one[key]
        ]
        marks += [f"calibrated for {', '.join(one['calibrated'])}"] if one["calibrated"] else []
        print(json.dumps(one) if as_json else printable(f"{one['hash'][:12]}  {'; '.join(marks)}".rstrip()))


@model_app.command()
def use(
    which: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A model file, `shipped`, or the hash of one of the node's copies."
        ),
    ],
    config: Config,
) -> None:
    """Switch the node's model. Series that are under way keep theirs, as do rules that name their own."""
    from dicomnode.jobs.switching import switch_model

    folder = folder_of(config)
    chosen, settings = switch_model(config, folder, which)
    done(folder, f"The node's model is now {chosen.hash[:12]}.")
    if others := [rule.name for rule in settings.rules if rule.model.hash != chosen.hash]:
        print(f"These rules name their own model, and keep it: {', '.join(others)}")


@app.command("self-check")
def self_check(
    config: Config,
    scanner: Annotated[str | None, typer.Option(metavar="NAME", help="Only this scanner.")] = None,
    accept: Annotated[
        bool, typer.Option("--accept", help="Take each risen error as the new baseline.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show the latest error against the scanners' own images, by scanner and kernel pair."""
    from dicomnode.records.database import reading, writing
    from dicomnode.records.report import check_lines
    from dicomnode.selfcheck import history

    folder = folder_of(config)
    with reading(folder) as connection:
        checks = history.summary(connection)
    known = sorted({check["scanner"] for check in checks})
    if scanner is not None and scanner not in known:
        raise DicomnodeError(f"found the scanner {scanner!r}; expected one that has been checked: {known}")
    if accept:
        with writing(folder) as tx:
            count = history.accept(tx, scanner)
        print(f"Accepted {counted(count, 'risen error')} as the new baseline.")
    elif checks or as_json:
        shown = [check for check in checks if scanner in (None, check["scanner"])]
        print_lines(map(json.dumps, shown) if as_json else map(printable, check_lines(shown)))
    else:
        print("Nothing has been checked: no exam has arrived in two kernels that the model converts between.")
