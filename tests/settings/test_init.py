"""``dicomnode init``, and the example file and manual that must keep up with the settings."""

import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator
from typer.testing import CliRunner

from dicomnode.cli import app
from dicomnode.console.logins import Logins
from dicomnode.resources import config_folder
from dicomnode.settings import Settings, load_settings
from dicomnode.settings.network import Commitment
from dicomnode.settings.node import RESTART_KEYS
from dicomnode.settings.validation import setting_keys
from tests.support.configs import dicomnode, write

EXAMPLE = (config_folder() / "node.yaml").read_text()
DOCS = Path(__file__).parents[2] / "docs"
# The keys of `unless` are those of `when`, and every secret and web login has the same keys.
SECRETS = {"password", "token", "secret", "url"}
KEYS = [keys for keys in setting_keys(Settings) if not {"unless", *SECRETS} & set(keys[:-1])]
IN_PROSE = {"user", "password", "token", "tls"}


def uncommented():
    """The example with the # removed before every setting."""
    setting = r" *(?:- \{|(?:[a-z_0-9]+|StationName|KVP|[a-z]+:[A-Z][\w ]+):(?: |$))"
    return yaml.safe_load(re.sub(rf"(?m)^( *)# (?={setting})", r"\1", EXAMPLE))


def has(data, keys):
    """Looks into every item of a list, and under every name that the user chose."""
    if not keys:
        return True
    if isinstance(data, list):
        return any(has(item, keys) for item in data)
    if not isinstance(data, dict) or keys[0] not in data:
        return False
    inner = data[keys[0]]
    return has(list(inner.values()) if keys[0] in ("destinations", "kernels") else inner, keys[1:])


def test_init_writes_a_file_that_passes_its_check_and_never_overwrites(tmp_path):
    file = tmp_path / "new" / "my site" / "node.yaml"
    password = re.search(r"as admin with the password (\S+)", dicomnode("init", file.parent).stdout)[1]
    logins = file.with_name("console-logins.json")
    assert list(Logins(logins).names()) == ["admin"]
    assert password not in logins.read_text()
    named = re.match(r"# yaml-language-server: \$schema=(\S+)", file.read_text())[1]
    assert "rules" in json.loads(file.with_name(named).read_text())["properties"]
    checked = dicomnode("rules", "check", "--config", file)
    assert checked.returncode == 0
    assert "rule chest-lung: body_part chest and kernel soft => sharp => pacs" in checked.stdout
    assert "note:" not in checked.stdout

    file.write_text("mine")
    again = dicomnode("init", file.parent)
    assert (again.returncode, file.read_text()) == (1, "mine")
    assert "exists already" in again.stderr


def test_init_given_a_file_name_makes_no_folder_of_that_name(tmp_path):
    assert "expected the folder" in dicomnode("init", tmp_path / "node.yaml").stderr
    assert not any(tmp_path.iterdir())


def test_the_example_talks_to_this_machine_only():
    settings = load_settings(config_folder() / "node.yaml")
    peers = [
        *(host for sender in settings.senders for host in sender.host),
        settings.destinations["pacs"].host,
    ]
    assert {settings.node.host, settings.console.host, *peers} == {"127.0.0.1"}


def test_the_example_has_every_key_in_its_place():
    data = uncommented()
    logins = [keys for keys in KEYS if keys[0] == "webhook" and IN_PROSE & set(keys)]
    logins += [("destinations", "user"), ("destinations", "password")]
    assert [keys for keys in KEYS if not has(data, keys) and keys not in logins] == []


def test_the_commented_settings_are_valid_and_show_the_true_defaults(tmp_path):
    data = uncommented()
    for section in (data["node"], data["destinations"]["pacs"], data["console"]):
        del section["tls"]  # these name files
    del data["rules"][0]["model"]
    full = load_settings(write(tmp_path, yaml.safe_dump(data)))
    plain = load_settings(write(tmp_path, EXAMPLE))
    examples = {"aborted_quiet_seconds", "forward_to", "workers", "cluster", "proxies", "secret"}
    examples |= {"calling_ae_title", "transfer_syntax", "commitment"}

    def defaults(settings):
        sections = settings.node, settings.destinations["pacs"], settings.console, settings.self_check
        return [section.model_dump(exclude=examples) for section in sections]

    assert defaults(full) == defaults(plain)
    assert full.node.resend_wait == plain.node.resend_wait
    assert full.destinations["pacs"].commitment == Commitment()


@pytest.fixture(scope="module")
def schema():
    schema = json.loads(CliRunner().invoke(app, ["schema"]).stdout)
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_schema_accepts_the_examples(schema):
    files = [*config_folder().glob("*.yaml"), DOCS.parent / "deploy/site/node.yaml"]
    terse = {
        "senders": {"ae_title": 10, "host": ["a", "b"]},
        "destinations": {
            "pacs": {"ae_title": "P", "host": "p", "port": 104, "tls": True, "commitment": False}
        },
        "webhook": {"url": "https://example.org"},
        "rules": None,
    }
    for data in (uncommented(), terse, *(yaml.safe_load(file.read_text()) for file in files)):
        schema.validate(data)


@pytest.mark.parametrize(
    "mistake",
    [
        "node: {prot: 104}",
        "node: {port: 70000}",
        "destinations: {pacs: {ae_title: PACS}}",
        "rules: [{name: a, convert_to: soft, when: {bodypart: chest}}]",
        "rules: [{name: a}]",
    ],
)
def test_the_schema_marks_mistakes(schema, mistake):
    assert not schema.is_valid(yaml.safe_load(mistake))


def test_the_example_marks_the_keys_that_need_a_restart():
    assert set(re.findall(r"\(restart\)\n +(?:# )?(\w+):", EXAMPLE)) == set(RESTART_KEYS)


@pytest.mark.parametrize("page", ["configuration.md", "rules.md", "console.md"])
def test_the_manual_has_every_key(page):
    text = (DOCS / page).read_text()
    pages = {"rules": "rules.md", "body_part_words": "rules.md", "console": "console.md"}
    mine = [keys[-1] for keys in KEYS if pages.get(keys[0], "configuration.md") == page]
    assert [key for key in mine if not re.search(rf"[`.{{ ]{key}[`:]", text)] == []
