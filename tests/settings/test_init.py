"""``dicomnode init``, and the example file and manual that must keep up with the settings."""

import re
from pathlib import Path

import pytest
import yaml

from dicomnode.resources import config_folder
from dicomnode.settings import Settings, load_settings
from dicomnode.settings.node import RESTART_KEYS
from dicomnode.settings.validation import setting_keys
from tests.support.configs import dicomnode, write

EXAMPLE = (config_folder() / "node.yaml").read_text()
DOCS = Path(__file__).parents[2] / "docs"
KEYS = [keys for keys in setting_keys(Settings) if "unless" not in keys[:-1]]  # those are the keys of `when`


def uncommented():
    """The example with the # removed before every setting."""
    return yaml.safe_load(re.sub(r"(?m)^( *)# (?= *(?:[a-z_]+|StationName|KVP):(?: |$))", r"\1", EXAMPLE))


def value_at(data, keys):
    for key in keys:
        data = data[0] if isinstance(data, list) else data.get("pacs", data)
        data = data[key]
    return data


def test_init_writes_a_file_that_passes_its_check_and_never_overwrites(tmp_path):
    file = tmp_path / "new" / "my site" / "node.yaml"
    assert dicomnode("init", file.parent).returncode == 0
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
    assert {settings.node.host, *peers} == {"127.0.0.1"}
    assert settings.console is None


def test_the_example_has_every_key_in_its_place():
    data, missing = uncommented(), []
    for keys in KEYS:
        try:
            value_at(data, keys)
        except KeyError:
            missing.append(".".join(keys))
    assert not missing


def test_the_commented_settings_are_valid_and_show_the_true_defaults(tmp_path):
    data = uncommented()
    del (
        data["node"]["tls"],
        data["destinations"]["pacs"]["tls"],
        data["rules"][0]["model"],
    )  # these name files
    full = load_settings(write(tmp_path, yaml.safe_dump(data)))
    plain = load_settings(write(tmp_path, EXAMPLE))
    examples = {"aborted_quiet_seconds", "forward_to", "calling_ae_title"}
    assert full.node.model_dump(exclude=examples) == plain.node.model_dump(exclude=examples)
    assert full.node.resend_wait == plain.node.resend_wait
    pacs = [settings.destinations["pacs"].model_dump(exclude=examples) for settings in (full, plain)]
    assert pacs[0] == pacs[1]


def test_the_example_marks_the_keys_that_need_a_restart():
    assert set(re.findall(r"\(restart\)\n +(?:# )?(\w+):", EXAMPLE)) == set(RESTART_KEYS)


@pytest.mark.parametrize("page", ["configuration.md", "rules.md"])
def test_the_manual_has_every_key(page):
    text = (DOCS / page).read_text()
    mine = [keys[-1] for keys in KEYS if (keys[0] in ("rules", "body_part_words")) == (page == "rules.md")]
    assert [key for key in mine if not re.search(rf"[`.]{key}`", text)] == []
