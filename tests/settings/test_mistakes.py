"""A wrong file gives the file, the line, what was found and what was expected."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicomnode.settings import SettingsError, load_settings
from tests.support.configs import SAMPLE, edited, write

WHEN = "when: {body_part: chest, kernel: soft}"
SEND = "    send_to: [pacs]\n"

# What is replaced in the sample, by what; then the line and the words that the message must give.
MISTAKES = [
    ("quiet_seconds", "quite_seconds", 6, '"quite_seconds"', 'Did you mean "quiet_seconds"?'),
    ("  port: 11112", "  Port: 11112", 4, '"Port"', 'Did you mean "port"?'),
    ("destinations:", "destination:", 9, '"destination"', 'Did you mean "destinations"?'),
    ("convert_to: [sharp]", "convert-to: [sharp]", 15, '"convert-to"', 'Did you mean "convert_to"?'),
    ("ae_title: PACS", "aetitle: PACS", 10, '"aetitle"', 'Did you mean "ae_title"?'),
    ("body_part: chest", "bodypart: chest", 14, '"bodypart"', 'Did you mean "body_part"?'),
    ("body_part: chest", "BodyPart: chest", 14, '"BodyPart"', 'Did you mean "body_part"?'),
    ("  quiet_seconds", "quiet_seconds", 6, '"quiet_seconds"', "under node"),
    (WHEN, "body_part: chest", 14, '"body_part"', "under when"),
    (WHEN, "when:", 14, "no value", "key: value"),
    (WHEN, "when: chest", 14, '"chest"', "key: value"),
    (WHEN, "when: {body_part: }", 14, "no value", "a body part"),
    (WHEN, "when: {body_part: []}", 14, "an empty list", "at least one"),
    (WHEN, "when: {body_part: chest, neck}", 14, '"neck"', "[ ] around several"),
    (WHEN, "when: {SourceApplicationEntityTitle: CT1}", 14, "SourceApplicationEntityTitle", "calling_ae"),
    (WHEN, "unless: {}", 14, "{}", "at least one condition"),
    ("port: 11112", "port: 111120", 4, '"111120"', "65535"),
    ("port: 11112", "port: eleven", 4, '"eleven"', "a whole number"),
    ("port: 11112", "port:11112", 4, "port:11112", "a space after the colon"),
    ("port: 4242", "port:4242", 10, "port:4242", "a space after the colon"),
    ("port: 11112", "port = 11112", 4, "port = 11112", "a colon in place of ="),
    ("  port: 11112", "\tport: 11112", 4, "port: 11112", "tab"),
    ("  port: 11112", " port: 11112", 4, "port: 11112", "indented"),
    ("  port: 11112", "    port: 11112", 4, "port: 11112", "indented"),
    ("  port: 11112", "  port: 11112\n  port: 104", 5, '"port" again, after line 4', "each key once"),
    ("  - name: neck", "    name: neck", 17, '"name" again, after line 13', "dash"),
    ("  - name: neck", "  \u2013 name: neck", 17, "name: neck", "a plain -"),
    (", port: 4242", "", 10, "{ae_title: PACS, host: 127.0.0.1}", '"port"'),
    ("port: 4242}", "port: 4242", 10, "pacs:", "closed"),
    ("port: 4242}", "port: 4242, tls: }", 10, "no value", "key: value"),
    ("  port: 11112", "  tls:", 4, "no value", "key: value"),
    ("KERNELNODE", "KERNEL_CONVERSION_NODE", 2, '"KERNEL_CONVERSION_NODE"', "1 to 16"),
    ("KERNELNODE", "\u201cKERNELNODE\u201d", 2, "curly quotes", "straight"),
    ("  host: 127.0.0.1", "  host: 127.0.0.1:104", 3, '"127.0.0.1:104"', "no port"),
    ("  host: 127.0.0.1", "  host: 10.0.0.256", 3, '"10.0.0.256"', "IP address"),
    ("data_dir: data", 'data_dir: "C:\\data"', 5, "C:", "single quotes"),
    ("data_dir: data", 'data_dir: ""', 5, "no value", "name of a file or folder"),
    ("quiet_seconds: 10", "quiet_seconds: 2,5", 6, '"2,5"', "0.5"),
    ("quiet_seconds: 10", "quiet_seconds: -1", 6, '"-1"', "seconds"),
    ("quiet_seconds: 10", "retention: 7", 6, '"7"', "unit"),
    ("quiet_seconds: 10", "min_free_space: 5", 6, '"5"', "unit"),
    ("quiet_seconds: 10", "forward_to: archive", 6, '"archive"', "pacs"),
    ("port: 8080", "port: 0", 11, '"0"', "1"),
    ("body_part: chest", "body_part: chets", 14, '"chets"', 'Did you mean "chest"?'),
    ("kernel: soft", "kernel: sofft", 14, '"sofft"', 'Did you mean "soft"?'),
    ("kernel: soft", "kernel: B4*", 14, '"B4*"', "no wildcards"),
    ("kernel: soft", "maker: phillips", 14, '"phillips"', 'Did you mean "philips"?'),
    ("kernel: soft", "slice_thickness: [1, 3]", 14, "a list", "{min: 1, max: 3}"),
    ("kernel: soft", "slice_thickness: {min: 3, max: 1}", 14, "{min: 3, max: 1}", "3 is above 1"),
    ("kernel: soft", "slice_thickness: {max: 1,5}", 14, "{max: 1, 5}", "decimal point"),
    ("kernel: soft", "description: *lung*", 14, "*lung*", "in quotes"),
    ("kernel: soft", "description: lung|thorax", 14, '"lung|thorax"', "{regex: 'lung|thorax'}"),
    ("kernel: soft", "description: {regex: '(lung'}", 14, "regex", "valid regular expression"),
    ("kernel: soft", "StatoinName: CT01", 14, '"StatoinName"', 'Did you mean "StationName"?'),
    ("kernel: soft", "attributes: {PixelData: 0}", 14, '"PixelData"', "text or numbers"),
    ("kernel: soft", "attributes: {KVP: high}", 14, '"high"', "a number"),
    ("kernel: soft", "kernel: !LUNG ", 14, "!LUNG", "quotes"),
    ("[sharp]", "[shrap]", 15, '"shrap"', 'Did you mean "sharp"?'),
    ("[sharp]", "[B33f]", 15, '"B33f"', "dicomnode kernels"),
    ("[sharp]", "[0.3]", 15, '"0.3"', "{beta: B}"),
    ("[sharp]", "[]", 15, "an empty list", "at least one"),
    ("{beta: 0.6}", "{beta: 6}", 19, "{beta: 6}", "from 0 (sharp) to 1 (soft)"),
    ("{beta: 0.6}", "{beta: 0,6}", 19, "{beta: 0, 6}", "decimal point"),
    ("[pacs]", "[PACS]", 16, '"PACS"', 'Did you mean "pacs"?'),
    ("[pacs]", "\n      - pacs\n      - archive", 18, '"archive"', "pacs"),
    ("neck-cartilage", "chest-lung", 17, '"chest-lung"', "no earlier rule"),
    ("    convert_to: [sharp]\n", "", 13, "name: chest-lung", '"convert_to"'),
    (SEND, SEND + "    hours: 22:00\n", 17, '"22:00"', "22:00-06:00"),
    (SEND, SEND + "    hours: 10pm-6am\n", 17, '"10pm-6am"', "24-hour clock"),
    (SEND, SEND + "    priority: high\n", 17, '"high"', "a whole number"),
    (SEND, SEND + "    model: site.safetensors\n", 17, '"site.safetensors"', "No such file"),
    (SEND, SEND + "    model: node.yaml\n", 17, '"node.yaml"', "safetensors"),
    (SEND, SEND + "    from: B33f\n", 17, '"B33f"', "dicomnode kernels"),
    ("rules:", "body_part_words: {torso: [rumpf]}\nrules:", 12, '"torso"', "a body part"),
    ("rules:", "body_part_words:\n  chest: ldct, lcs\nrules:", 13, '"ldct, lcs"', "several in [ ]"),
    ("rules:", "---\nrules:", 12, "---", "one document"),
    ("node:", "```yaml\nnode:", 1, "```yaml", "Markdown"),
    (WHEN, "when: &loop {description: [*loop]}", 14, "contains itself", "alias"),
    (WHEN, "when: &loop {<<: *loop}", 14, "contains itself", "alias"),
]


def message_for(folder, content):
    with pytest.raises(SettingsError) as error:
        load_settings(write(folder, content))
    return str(error.value)


@pytest.mark.parametrize(("old", "new", "line", "found", "expected"), MISTAKES)
def test_one_mistake_gives_one_line(tmp_path, old, new, line, found, expected):
    message = message_for(tmp_path, edited(old, new))
    assert message.startswith(f"{tmp_path / 'node.yaml'}:{line}: ")
    assert "\n" not in message
    assert all(words in message for words in ("found", found, "expected", expected))


def test_several_mistakes_come_in_the_order_of_the_file(tmp_path):
    content = edited("chest,", "chets,").replace("11112", "0").replace("0.6", "six")
    lines = [line.split(":")[1] for line in message_for(tmp_path, content).splitlines()]
    assert lines == ["4", "14", "19"]


def test_a_file_saved_in_a_windows_code_page_names_the_line(tmp_path):
    message = message_for(tmp_path, edited("nobody else", "K\u00f6ln").encode("cp1252"))
    assert "node.yaml:7: " in message
    assert "UTF-8" in message


@pytest.mark.parametrize("content", ["", "# nothing yet\n", "---\n", "- a\n", "words"])
def test_a_file_with_no_settings_is_refused(tmp_path, content):
    assert "expected" in message_for(tmp_path, content)


@pytest.mark.parametrize("name", ["absent.yaml", "."])
def test_a_path_that_is_no_file_says_how_to_make_one(tmp_path, name):
    with pytest.raises(SettingsError, match="dicomnode init"):
        load_settings(tmp_path / name)


@given(
    st.integers(0, len(SAMPLE)),
    st.integers(0, 12),
    st.text(" \t\n:,-[]{}#&*!|>'\"%?~<\\0a\u00e9", max_size=4),
)
def test_a_slip_of_the_keyboard_never_gives_a_traceback(tmp_path_factory, at, removed, typed):
    file = write(tmp_path_factory.getbasetemp(), SAMPLE[:at] + typed + SAMPLE[at + removed :])
    message = f"{file}:"
    try:
        load_settings(file)
    except SettingsError as error:
        message = str(error)
    assert message.startswith(f"{file}:")
