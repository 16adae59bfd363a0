"""Trying pasted rules: what would change, and what the text must not be able to do."""

import shutil

import pytest
import yaml

from dicomnode.console.dry_run import dry_run, dry_run_apart, editable_text
from dicomnode.console.messages import Orders
from dicomnode.rules.rule import Rule
from dicomnode.settings import SettingsError, load_settings
from engine.errors import DicomnodeError
from engine.models.info import SHIPPED_MODEL

pytestmark = pytest.mark.xdist_group("console")


@pytest.fixture
def tried(site, chest, tmp_path):
    def tried(text, orders=site.orders):
        (tmp_path / "pasted").write_text(text)
        return dry_run(orders, tmp_path / "pasted")

    return tried


def test_a_dry_run_shows_what_would_change_and_changes_nothing(alice, node, chest):
    before = node.config.read_bytes(), node.status()["totals"]["converted"]
    text = alice.get("/api/rules").json()["text"].replace("- sharp", "- {beta: 0.5}")
    result = alice.post("/api/rules/dry-run", json={"text": text}).json()
    [one] = [one for one in result["series"] if one["accession"] == "ACC-CHEST"]
    assert one["changed"]
    assert (one["now"]["targets"], one["edited"]["targets"]) == (
        ["ge:LUNG (measured)"],
        ["beta 0.5 (measured)"],
    )
    assert (node.config.read_bytes(), node.status()["totals"]["converted"]) == before
    assert node.audit("dry_run")[-1]["detail"]["user"] == "alice"


def test_the_rules_as_they_are_change_nothing(node, tried):
    result = tried(editable_text(node.config))
    assert result.series
    assert not any(one.changed for one in result.series)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: found no settings"),
        ("- name: a\n", "line 1: found no `rules:`"),
        ("rules:\n- name: a\n\tconvert_to: soft\n", "line 3: .*indented with a tab"),
        ("rules:\n- name: a\n  convert_to: soft\n  send_to: pcas\n", 'line 4: .*Did you mean "pacs"'),
        ("rules: !!python/object/apply:os.getcwd []\nx: !include a", "line 2: found the YAML tag"),
    ],
)
def test_a_mistake_is_named_with_its_line(tried, text, message):
    with pytest.raises(SettingsError, match=f"^{message}"):
        tried(text)


@pytest.mark.parametrize(
    "rules", ["[{name: a, convert_to: soft, model: %s}]", "{<<: {model: %s}, name: a, convert_to: soft}"]
)
def test_a_model_path_tells_nothing_about_the_servers_files(node, tried, rules):
    messages = set()
    for path in (node.home / "console-logins.json", node.home / "absent", SHIPPED_MODEL):
        with pytest.raises(SettingsError, match="opens no other file") as refusal:
            tried(f"rules: {rules % path}")
        messages.add(str(refusal.value))
    assert len(messages) == 1


def test_model_is_the_only_key_of_a_rule_that_names_a_file():
    """Whoever adds a key must see that the dry run cannot open a file with it, and then list it here."""
    harmless = (
        "name when unless convert_to send_to allow_estimated skip_existing max_age priority hours stand_in"
    )
    assert set(Rule.model_fields) == {"model", *harmless.split()}


def test_other_sections_are_neither_read_nor_shown(node, tried, tmp_path):
    shutil.copy(SHIPPED_MODEL, tmp_path / "own.safetensors")
    rule = "rules:\n- {name: a, convert_to: sharp, model: own.safetensors, hours: '22:00-06:00'}\n"
    webhook = {"webhook": {"url": "http://127.0.0.1:1/hunter2"}, "node": {"data_dir": str(node.folder.root)}}
    config = tmp_path / "node.yaml"
    config.write_text(f"{yaml.safe_dump(webhook)}{rule}# the old password is hunter2\n")
    assert "hunter2" not in editable_text(config)
    others = "node: {tls: {certificate: absent.pem}}\nconsole: {secret: {file: absent}}\n"
    result = tried(others + editable_text(config), Orders(config, load_settings(config)))
    assert "left out: node, console" in result.notes[-1]
    assert not any(one.changed for one in result.series)


def test_a_pattern_that_never_finishes_is_stopped(site, chest):
    endless = "rules: {name: a, convert_to: soft, when: {StudyInstanceUID: {regex: '(.*)*x'}}}"
    with pytest.raises(DicomnodeError, match="broke off or took over 2 s"):
        dry_run_apart(site.orders, endless, cpu_seconds=2)
