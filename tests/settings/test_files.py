"""A file as people really save and type it means the same as a clean one."""

import subprocess
import sys

import pytest

from dicomnode.settings import SettingsError, data_dir_of, load_settings
from engine.kernels.targets import Target
from tests.support.configs import SAMPLE, edited, write

SAME = {
    "bom": SAMPLE.encode("utf-8-sig"),
    "utf-16": SAMPLE.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big endian": ("\ufeff" + SAMPLE).encode("utf-16-be"),
    "crlf": SAMPLE.replace("\n", "\r\n"),
    "no last newline": SAMPLE.rstrip(),
    "document marks": f"---\n{SAMPLE}...\n",
    "spaces at line ends": SAMPLE.replace("\n", "  \n"),
    "tabs at line ends": SAMPLE.replace("\n", "\t\n"),
    "tab after a colon": edited("port: 11112", "port:\t11112\t# DICOM"),
    "tab on an empty line": edited("senders:", "\t\n\t# who may send\nsenders:"),
    "no-break spaces": SAMPLE.replace(" ", "\u00a0"),
    "accents in a comment": edited("nobody else", "K\u00f6ln \u653e\u5c04\u7dda\u79d1"),
    "letter case": SAMPLE.replace(": chest,", ": CHEST,").replace("soft", "Soft").replace("sharp", "SHARP"),
    "one value for a list": SAMPLE.replace("[pacs]", "pacs").replace("[sharp]", "sharp"),
    "one sender for a list": edited("  - {ae_title: CT1", "  {ae_title: CT1"),
    "a list for one value": edited("body_part: chest", "body_part: [chest]"),
    "a value twice": edited("[pacs]", "[pacs, pacs]"),
    "quoted numbers": SAMPLE.replace("11112", '"11112"').replace("0.3", "'0.3'"),
    "a leading zero": edited("port: 4242", "port: 04242"),
    "a bare point": edited("0.3", ".30"),
    "a beta with no braces": edited("[{beta: 0.3}, {beta: 0.6}]", "[beta: 0.3, beta: 0.6]"),
    "seconds with a unit": edited("quiet_seconds: 10", "quiet_seconds: 10 s"),
    "a padded title": edited("KERNELNODE", '"KERNELNODE  "'),
    "a merge": edited("{ae_title: CT1,", "&near {ae_title: CT1,").replace(
        "PACS, host: 127.0.0.1", "PACS, <<: *near"
    ),
    "an empty section": SAMPLE + "body_part_words:\n#  chest: [ldct]\n",
}


def test_the_sample_means_what_it_says(tmp_path):
    settings = load_settings(write(tmp_path, SAMPLE))
    assert (settings.node.ae_title, settings.node.port, settings.node.quiet_seconds) == (
        "KERNELNODE",
        11112,
        10,
    )
    assert settings.node.data_dir == tmp_path / "data"
    assert [sender.ae_title for sender in settings.senders] == ["CT1"]
    assert settings.destinations["pacs"].port == 4242
    assert [rule.name for rule in settings.rules] == ["chest-lung", "neck-cartilage"]
    assert settings.rules[1].convert_to == (Target(beta=0.3), Target(beta=0.6))
    (note,) = settings.notes()
    assert "the console has no logins" in note


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_means_the_same_as_the_sample(tmp_path, content):
    assert load_settings(write(tmp_path, content)) == load_settings(write(tmp_path, SAMPLE))


@pytest.mark.parametrize(
    "title", ["12345", "010", "1_000", "0x1F", "1e3", "1.10", "NO", "on", "22:00", "2020-01-01"]
)
def test_an_ae_title_is_what_was_typed_whatever_yaml_would_make_of_it(tmp_path, title):
    assert load_settings(write(tmp_path, edited("KERNELNODE", title))).node.ae_title == title


def test_a_destination_may_be_named_by_a_number(tmp_path):
    settings = load_settings(write(tmp_path, SAMPLE.replace("pacs", "01")))
    assert settings.rules[0].send_to == tuple(settings.destinations) == ("01",)


@pytest.mark.parametrize("hours", ["22:00-06:00", "22:00 - 6:00", "22:00\u201306:00", "22.00 to 06.00"])
def test_hours_need_no_quotes(tmp_path, hours):
    assert (
        str(load_settings(write(tmp_path, f"{SAMPLE}    hours: {hours}\n")).rules[1].hours) == "22:00-06:00"
    )


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("retention: 36 Hours", "retention", 36 * 3600),
        ("retention: 0", "retention", 0),
        ("min_free_space: 1.5 GB", "min_free_space", 1_500_000_000),
        ("min_free_space: 64MiB", "min_free_space", 64 * 2**20),
        ("quiet_seconds: 2min", "quiet_seconds", 120),
    ],
)
def test_units(tmp_path, line, key, value):
    assert getattr(load_settings(write(tmp_path, edited("quiet_seconds: 10", line))).node, key) == value


@pytest.mark.parametrize("content", [SAMPLE, "senders:\n", "node:\n", "node: {port: 104}\n"])
def test_the_data_folder_is_beside_the_file_wherever_the_command_runs(tmp_path, monkeypatch, content):
    write(tmp_path, content)
    monkeypatch.chdir(tmp_path.parent)
    file = tmp_path.relative_to(tmp_path.parent) / "node.yaml"
    assert load_settings(file).node.data_dir == data_dir_of(file) == tmp_path / "data"


def test_the_data_folder_is_found_while_a_rule_is_wrong_and_without_loading_dicom(tmp_path):
    file = write(tmp_path, edited("chest,", "chets,").replace("data_dir: data", "data_dir: spool"))
    with pytest.raises(SettingsError):
        load_settings(file)
    script = (
        "import pathlib, sys; from dicomnode.settings import data_dir_of;"
        "print(data_dir_of(pathlib.Path(sys.argv[1])), {'pydicom', 'numpy', 'torch'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, file], text=True)
    assert printed == f"{tmp_path / 'spool'} set()\n"
