"""The commands that write a configuration file and try it out. None of them needs a running node."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from dicomnode.cli.options import Config, Json
from dicomnode.resources import config_folder
from dicomnode.text import printable
from engine.errors import DicomnodeError

app = typer.Typer()
rules_app = typer.Typer(help="Check a configuration file, or try its rules on images.", no_args_is_help=True)
app.add_typer(rules_app, name="rules")


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it does not exist.")]) -> None:
    """Write DIR/node.yaml, with every setting explained, and a console login. Never overwrites it."""
    from dicomnode.console.logins import first_login
    from dicomnode.settings.schema import schema_text

    file = folder / "node.yaml"
    if folder.is_file() or folder.suffix in (".yaml", ".yml"):
        raise DicomnodeError(f"{folder} names a file; expected the folder to write node.yaml in")
    example = (config_folder() / "node.yaml").read_bytes()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with file.open("xb") as stream:
            stream.write(example)
    except FileExistsError:
        raise DicomnodeError(f"{file} exists already, and is left as it is; choose another folder") from None
    (folder / "node.schema.json").write_text(schema_text(), encoding="utf-8")
    config = f"--config {shlex.quote(str(file))}"
    print(f"Wrote {file}. Put your scanners under senders and your PACS under destinations, then:")
    print(f"  dicomnode doctor {config}\n  dicomnode serve {config}")
    if login := first_login(folder):
        name, password = login
        print(f"The console will be at http://127.0.0.1:8080. Log in as {name} with the password {password}")
        print(f"It is not shown again. To change it: dicomnode console set-password {name} {config}")


@app.command()
def schema() -> None:
    """Print the JSON Schema of the configuration, which gives editors completion."""
    from dicomnode.settings.schema import schema_text

    print(schema_text(), end="")


@rules_app.command()
def check(config: Config) -> None:
    """Find the mistakes in a configuration file, each with its line."""
    from dicomnode.settings import load_settings

    settings = load_settings(config)
    node = settings.node
    lines = [
        f"{config} is valid.",
        f"  node {node.ae_title} at {node.host} port {node.port}, with its data in {node.data_dir}",
        *(f"  sender {sender.ae_title} at {', '.join(sender.host)}" for sender in settings.senders),
        *(f"  destination {name}: {destination}" for name, destination in settings.destinations.items()),
        *(f"  rule {rule}" for rule in settings.rules),
        *(f"note: {note}" for note in settings.notes()),
    ]
    print("\n".join(map(printable, lines)))


@rules_app.command()
def explain(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="DICOM files, or folders of them.")],
    config: Config,
    calling_ae: Annotated[
        str | None,
        typer.Option(metavar="TITLE", help="Who sends them. By default the first of the senders."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Show why each rule matches these images or not, and what would be sent where. Nothing is sent."""
    from dicomnode.rules.explain import explain, explanation_lines
    from dicomnode.settings import load_settings

    settings = load_settings(config)
    titles = list(dict.fromkeys(sender.ae_title for sender in settings.senders))
    if calling_ae is None and titles:
        calling_ae = titles[0]
        asked = any(each.calling_ae for rule in settings.rules for each in (rule.when, *rule.unless))
        if asked and len(titles) > 1:
            print(f"note: as if sent by {calling_ae}; name another with --calling-ae", file=sys.stderr)
    elif calling_ae is not None and calling_ae not in titles:
        print(f"note: {calling_ae} is not among the senders, so the node would refuse it", file=sys.stderr)
    explanations = explain(settings, paths, calling_ae)
    for explanation in explanations:
        lines = (
            [json.dumps(explanation.as_json())]
            if as_json
            else [*explanation_lines(explanation, settings), ""]
        )
        print("\n".join(lines))
    if all(explanation.series_uid is None for explanation in explanations):
        raise DicomnodeError(f"found no readable DICOM file in {', '.join(map(str, paths))}")
