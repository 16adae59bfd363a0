"""``rules check`` and ``rules explain``, as they are typed."""

import json

import pytest

from dicomnode.text import csv_cell, printable
from tests.support.configs import SAMPLE, dicomnode, edited, header, write


def save(folder, name, **attributes):
    folder.mkdir(exist_ok=True)
    header(**attributes).save_as(folder / name, implicit_vr=True)


def explained(*arguments):
    result = dicomnode("rules", "explain", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_check_names_the_line_and_fails_without_a_traceback(tmp_path):
    file = write(tmp_path, edited("chest,", "chets,"))
    result = dicomnode("rules", "check", "--config", file)
    assert result.returncode == 1
    assert result.stderr.startswith(f"error: {file}:14: ")


def test_check_says_that_the_console_has_no_effect_and_makes_no_data_folder(tmp_path):
    result = dicomnode("rules", "check", "--config", write(tmp_path, SAMPLE))
    assert result.returncode == 0
    assert "note: the console has no logins" in result.stdout
    assert not (tmp_path / "data").exists()


def test_explain_says_why_and_where_for_real_series(tmp_path, ct):
    result = dicomnode("rules", "explain", ct / "test/ge-e0005", "--config", write(tmp_path, SAMPLE))
    lung, standard = result.stdout.strip().split("\n\n")
    assert "NO   kernel is ge:LUNG (sharp); the rule wants soft" in lung
    assert "=> skipped: no rule matches" in lung
    assert "and 17 more" in standard
    assert "rule chest-lung matches" in standard
    assert "not tried, since the first match wins: neck-cartilage" in standard
    assert "=> convert ge:STANDARD to sharp (ge:LUNG)" in standard
    assert "=> send to pacs (PACS at 127.0.0.1 port 4242)" in standard


def test_explain_accounts_for_every_odd_file(tmp_path, ct):
    rows = explained(ct / "odd", "--config", write(tmp_path, SAMPLE))
    assert sum(row["files"] for row in rows) == sum(path.is_file() for path in (ct / "odd").rglob("*"))
    assert all(bool(row["reason"]) != bool(row["send_to"]) for row in rows)


def test_explain_takes_whole_series_as_the_node_does_and_leaves_out_the_localizer(tmp_path):
    config = write(tmp_path, edited("body_part: chest", "InstanceNumber: 2, calling_ae: CT2"))
    for number in (1, 2, 3):
        save(tmp_path / "cd", f"IM{number}", InstanceNumber=number)
    save(tmp_path / "cd", "IM4", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    (tmp_path / "cd" / "readme.txt").write_text("Open the viewer")
    series, localizer, readme = explained(tmp_path / "cd", "--config", config, "--calling-ae", "CT2")
    assert (series["files"], series["rule"], series["send_to"]) == (3, "chest-lung", ["pacs"])
    assert {"condition": "InstanceNumber", "wanted": "2", "found": '"2"', "holds": True} in series["rules"][
        0
    ]["when"]
    assert "localizer" in localizer["reason"]
    assert readme["reason"] == "not a DICOM file"
    assert explained(tmp_path / "cd", "--config", config)[0]["rule"] is None


def test_explain_prints_a_files_text_as_text(tmp_path):
    save(tmp_path / "in", "a", SeriesDescription="[red]\x07one\ntwo")
    result = dicomnode("rules", "explain", tmp_path / "in", "--config", write(tmp_path, SAMPLE))
    assert r'"[red]\x07one\ntwo"' in result.stdout


@pytest.mark.parametrize(("path", "message"), [("absent", "does not exist"), (".", "no readable DICOM file")])
def test_explain_fails_when_there_is_nothing_to_explain(tmp_path, path, message):
    result = dicomnode("rules", "explain", tmp_path / path, "--config", write(tmp_path, SAMPLE))
    assert result.returncode == 1
    assert message in result.stderr


def test_text_from_a_peer_stays_text():
    assert printable("M\u00fcller^\u5c71\u7530 \\") == "M\u00fcller^\u5c71\u7530 \\"
    assert printable("a\r\n\x1b[2J\u202e\x9b\udc80") == r"a\r\n\x1b[2J\u202e\x9b\udc80"
    cells = [csv_cell(value) for value in ("=1+1", " @SUM(A1)", "-2", "\t=1", -2, None, "a=b")]
    assert cells == ["'=1+1", "' @SUM(A1)", "'-2", r"\t=1", "-2", "", "a=b"]
