"""Grades in the node's decisions, a site's kernels in its configuration, and ``dicomnode kernels``."""

import json

import pytest
from typer.testing import CliRunner

from dicomnode.cli import app
from dicomnode.rules import decide
from dicomnode.rules.explain import explain, explanation_lines
from dicomnode.settings import load_settings
from dicomnode.settings.document import SettingsError
from engine.errors import DicomnodeError
from tests.support.configs import SAMPLE, header, with_rules, write

SITE = """\
kernels:
  ge:My Standard: {same_as: ge:STANDARD}
  acme:MILD: {mtf50: 3.5, mtf10: 6}
  acme:CRISP:
    mtf: [[4, 1.3], [7, 0.5], [10, 0.1]]
    source: acceptance test
"""


def kernels(*arguments):
    result = CliRunner().invoke(app, ["kernels", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def rows(*arguments):
    return [json.loads(line) for line in kernels("--json", *arguments).splitlines()]


@pytest.mark.parametrize(
    ("rule", "held"),
    [({}, True), ({"allow_estimated": True}, False), ({"send_to": []}, False)],
)
def test_only_an_estimated_conversion_that_would_be_sent_is_held(tmp_path, rule, held):
    settings = with_rules(tmp_path, {"convert_to": ["LUNG", "siemens:B70f", "BONE"]} | rule)
    targets = decide(settings, header(), "CT1").as_json()["targets"]
    assert [target["grade"] for target in targets] == ["measured", "published", "estimated"]
    assert [bool(target["held"]) for target in targets] == [False, False, held]


def test_explain_gives_the_grade_and_the_ways_out_of_a_hold(tmp_path):
    header(BodyPartExamined="SPINE").save_as(tmp_path / "spine.dcm", implicit_vr=True)
    settings = with_rules(tmp_path, {"convert_to": "sharp"})
    (found,) = explain(settings, [tmp_path / "spine.dcm"], "CT1")
    text = "\n".join(explanation_lines(found, settings))
    assert all(
        words in text for words in ("grade: estimated", "dicomnode calibrate", "allow_estimated: true")
    )
    assert "send to" not in text


def test_rules_take_a_sites_names_and_curves(tmp_path):
    settings = load_settings(write(tmp_path, SAMPLE.replace("[sharp]", "[sharp, crisp]") + SITE))
    alias = decide(settings, header(ConvolutionKernel="MY STANDARD"), "CT1").conversions
    assert [(each.conversion.target_kernel, each.conversion.grade) for each in alias] == [
        ("ge:LUNG", "measured"),
        ("acme:CRISP", "published"),
    ]
    (own,) = decide(settings, header(Manufacturer="Acme", ConvolutionKernel="Mild"), "CT1").conversions
    assert own.conversion.target_kernel == "acme:CRISP"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("mtf10: 6", "mtf10: 0.6", r":3: .*lp/mm"),
        ("mtf10: 6", "mtf_10: 6", r':3: .*Did you mean "mtf10"'),
        ("acme:MILD", "MILD", r":3: .*with its maker"),
        ("acme:MILD", "ACME:crisp", r":4: .*once"),
        ("ge:STANDARD", "ge:my standard", r":2: .*own name"),
        ("[4, 1.3]", "[4, 130]", r":5: .*not 100 %"),
    ],
)
def test_a_mistake_in_a_sites_kernels_is_given_with_its_line(tmp_path, old, new, complaint):
    with pytest.raises(SettingsError, match=complaint):
        load_settings(write(tmp_path, SITE.replace(old, new)))


def test_a_name_for_a_kernel_that_nothing_knows_is_noted(tmp_path):
    settings = load_settings(write(tmp_path, SITE.replace("ge:STANDARD", "ge:STANDART")))
    assert any("ge:STANDART" in note for note in settings.notes())


def test_the_listing_has_paths_the_usual_table_and_every_curve_with_its_source(tmp_path):
    listed = rows("--config", write(tmp_path, SAMPLE + SITE))
    path = {"kind": "path", "soft": "ge:STANDARD", "middle": None, "sharp": "ge:LUNG", "grade": "paired"}
    assert any(path.items() <= row.items() for row in listed)
    assert any(row["kind"] == "usual" and row["sharp_in_chest"] == "LUNG" for row in listed)
    assert {"kind": "alias", "kernel": "ge:MY STANDARD", "same_as": "ge:STANDARD"} in listed
    curves = {row["kernel"]: row for row in listed if row["kind"] == "kernel"}
    assert all(row["source"] and row["response"][0] == 1 for row in curves.values())
    crisp = curves["acme:CRISP"]
    assert (crisp["mtf50"], crisp["mtf10"], crisp["peak"], crisp["source"]) == (7, 10, 1.3, "acceptance test")


def test_two_kernels_show_their_conversion_and_are_plotted(tmp_path):
    text = kernels("b30f", "B70F", "--plot", tmp_path / "plots/two.svg")
    assert "measured" in text.partition("Conversions")[2]
    assert "<svg" in (tmp_path / "plots/two.svg").read_text()
    assert {row["maker"] for row in rows("toshiba")} == {"canon"}
    with pytest.raises(DicomnodeError, match="no curve for 'B33f'"):
        kernels("B33f")
