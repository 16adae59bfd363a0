"""The commands that manage the console's logins. A running console notices a change at once."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicomnode.cli.options import Config
from engine.errors import DicomnodeError

if TYPE_CHECKING:
    from dicomnode.console.logins import Logins

app = typer.Typer()
console_app = typer.Typer(help="Manage who can log in to the web console.", no_args_is_help=True)
app.add_typer(console_app, name="console")

Name = Annotated[str, typer.Argument(metavar="NAME", help="What the user logs in as, and the audit shows.")]
FromStdin = Annotated[
    bool, typer.Option("--password-stdin", help="Read the password from standard input instead of asking.")
]


@console_app.command()
def add_user(name: Name, config: Config, from_stdin: FromStdin = False) -> None:
    """Give a person a login."""
    _logins(config).add(name, _password(from_stdin))
    _done(config, name, "added")


@console_app.command()
def set_password(name: Name, config: Config, from_stdin: FromStdin = False) -> None:
    """Change a password, which ends that user's sessions."""
    _logins(config).set_password(name, _password(from_stdin))
    _done(config, name, "given a new password")


@console_app.command()
def remove_user(name: Name, config: Config) -> None:
    """Take a login away, which ends its sessions."""
    _logins(config).remove(name)
    _done(config, name, "removed")


@console_app.command()
def users(config: Config) -> None:
    """List the logins."""
    print("\n".join(_logins(config).names()) or "There are none; `dicomnode console add-user` makes one.")


def _logins(config: Path) -> "Logins":
    from dicomnode.console.logins import Logins
    from dicomnode.settings.console import console_of

    if (console := console_of(config)) is None:
        raise DicomnodeError(
            f"{config} has no `console` section, so there is nothing to log in to; "
            "add `console: {host: 127.0.0.1, port: 8080}` first"
        )
    return Logins(console.logins)


def _password(from_stdin: bool) -> str:
    if from_stdin:
        return sys.stdin.readline().rstrip("\r\n")
    return str(typer.prompt("Password (12 characters or more)", hide_input=True, confirmation_prompt=True))


def _done(config: Path, name: str, change: str) -> None:
    from dicomnode.console.logins import user_name
    from dicomnode.records.database import writing
    from dicomnode.records.events import Event
    from dicomnode.records.folder import DataFolder
    from dicomnode.settings import data_dir_of

    print(f"{user_name(name)} was {change}.")
    folder = DataFolder(data_dir_of(config))
    if folder.database.exists():  # before the first start there is no audit yet
        with writing(folder) as tx:
            tx.audit(Event.USERS, user=tx.user, login=user_name(name), change=change)
