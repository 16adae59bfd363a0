"""The file of logins, and the commands that change it."""

import pytest
from typer.testing import CliRunner

from dicomnode.cli import app
from dicomnode.console.logins import Logins, LoginsError, first_login, password_fits
from dicomnode.settings.console import Console
from tests.support.console import PASSWORD, cheap_hashes


def console(config, *arguments, typed=None):
    line = ["console", *arguments, "--config", str(config)]
    return CliRunner().invoke(app, line, input=typed, catch_exceptions=False).stdout


def test_the_first_login_is_private_hashed_and_made_once(tmp_path):
    name, password = first_login(tmp_path)
    file = tmp_path / "console-logins.json"
    assert first_login(tmp_path) is None
    assert file.stat().st_mode & 0o777 == 0o600
    assert password not in file.read_text()
    hashed = Logins(file).read().users[name]
    assert hashed.startswith("$argon2id$")
    assert password_fits(hashed, password)


def test_the_commands_work_while_another_setting_is_wrong(tmp_path):
    config = tmp_path / "node.yaml"
    config.write_text("console: {port: 8080}\nrules: [{nmae: x}]\n")
    logins = Logins(tmp_path / "console-logins.json")
    with cheap_hashes():
        console(config, "add-user", "Ann", typed=f"{PASSWORD}\n{PASSWORD}\n")
        secret = logins.read().secret
        console(config, "add-user", "bob", "--password-stdin", typed=PASSWORD)
        assert console(config, "users").split() == ["ann", "bob"]
        console(config, "set-password", "ann", "--password-stdin", typed="cafe\u0301 au lait 12\r\n")
        console(config, "remove-user", "bob")
    assert logins.names() == ["ann"]
    assert logins.read().secret == secret
    assert password_fits(logins.read().users["ann"], "caf\u00e9 au lait 12")
    assert not password_fits(logins.read().users["ann"], PASSWORD)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("add", ("bob", "short"), "expected 12 to"),
        ("add", ("ANN", PASSWORD), "has a login already"),
        ("add", ("two words", PASSWORD), "expected up to 64 letters"),
        ("set_password", ("bob", PASSWORD), "there are: ann"),
        ("remove", ("bob",), "there are: ann"),
    ],
)
def test_a_mistake_changes_nothing(tmp_path, method, arguments, message):
    logins = Logins(tmp_path / "logins.json")
    with cheap_hashes():
        logins.add("ann", PASSWORD)
        before = logins.read()
        with pytest.raises(LoginsError, match=message):
            getattr(logins, method)(*arguments)
    assert logins.read() == before


def test_a_secret_that_is_not_set_is_noted_before_anyone_tries_to_log_in(monkeypatch):
    console = Console.model_validate({"secret": {"env": "CONSOLE_SECRET"}})
    monkeypatch.delenv("CONSOLE_SECRET", raising=False)
    assert "CONSOLE_SECRET is empty or not set" in console.notes()[-1]
    monkeypatch.setenv("CONSOLE_SECRET", "set")
    assert "CONSOLE_SECRET" not in str(console.notes())
