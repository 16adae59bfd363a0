"""What follows from a match: conversions, stand-ins, models, and the reasons for a skip."""

import json

import pytest

from dicomnode.resources import config_folder
from dicomnode.rules import decide
from dicomnode.settings import load_settings
from engine.reading import read_dataset
from tests.support.configs import header, with_rules, write_model_header

ARCHIVE = {name: {"ae_title": name.upper(), "host": "127.0.0.1", "port": 104} for name in ("pacs", "archive")}


def siemens(kernel):
    return header(Manufacturer="SIEMENS", ConvolutionKernel=kernel)


def results(decision):
    return [each.conversion.target_kernel or each.conversion.beta for each in decision.conversions]


def test_a_rule_carries_its_targets_destinations_priority_and_hours(tmp_path):
    rule = {
        "convert_to": ["sharp", {"beta": 0.4}, "soft", "LUNG"],
        "send_to": ["pacs", "archive"],
        "priority": 7,
        "hours": "22:00-06:00",
    }
    decision = decide(with_rules(tmp_path, rule, destinations=ARCHIVE), header(), "CT1")
    assert results(decision) == ["ge:LUNG", 0.4]
    assert "already" in decision.outcomes[2].reason
    assert decision.outcomes[3].reason == "the same as sharp"
    assert (decision.reason, decision.send_to) == (None, ("pacs", "archive"))
    assert (decision.priority, str(decision.hours)) == (7, "22:00-06:00")


def test_the_first_match_wins_even_if_it_cannot_convert_and_whatever_the_priorities(tmp_path):
    settings = with_rules(tmp_path, {"convert_to": "soft"}, {"convert_to": "sharp", "priority": 9})
    decision = decide(settings, header(), "CT1")
    assert (decision.rule, decision.conversions) == ("r0", ())
    assert "already" in decision.reason
    assert decision.as_json()["send_to"] == []


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "localizer"),
        ({"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "DICOMNODE"]}, "own output"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, "coronal"),
        ({"ConvolutionKernel": None}, "no kernel is named"),
        ({"ConvolutionKernel": "MYSTERY"}, "MYSTERY"),
    ],
)
def test_a_rule_with_no_conditions_still_converts_only_what_it_can(tmp_path, attributes, reason):
    decision = decide(with_rules(tmp_path, {}), header(**attributes), "CT1")
    assert not decision.conversions
    assert reason in decision.reason


@pytest.mark.parametrize(
    ("image", "source", "stands_in"),
    [
        (siemens("Br40f"), "siemens:B40f", True),
        (siemens(None), "siemens:B40f", True),
        (siemens("B70f"), "siemens:B70f", False),
        (header(), "ge:STANDARD", False),
    ],
)
def test_a_stand_in_is_used_only_for_a_kernel_that_the_model_lacks(tmp_path, image, source, stands_in):
    decision = decide(with_rules(tmp_path, {"from": "b40f"}), image, "CT1")
    assert (str(decision.kernel), decision.stands_in) == (source, stands_in)
    assert decision.conversions[0].conversion.source_kernel == source


def test_a_sharp_series_is_never_sharpened_again_as_a_soft_stand_in(tmp_path):
    decision = decide(with_rules(tmp_path, {"from": "B40f", "convert_to": "sharp"}), siemens("B80f"), "CT1")
    assert not decision.conversions
    assert "cannot stand in" in decision.reason


def test_a_rules_own_model_gives_the_kernels_and_their_kinds(tmp_path):
    write_model_header(tmp_path / "site.safetensors", "acme:MILD", "acme:CRISP")
    own = {"when": {"kernel": "soft", "maker": "acme"}, "convert_to": "crisp", "model": "site.safetensors"}
    settings = with_rules(tmp_path, own, {})
    decision = decide(settings, header(Manufacturer="ACME", ConvolutionKernel="Mild"), "CT1")
    assert (results(decision), decision.model.file) == (["acme:CRISP"], tmp_path / "site.safetensors")
    assert decide(settings, header(), "CT1").model.hash != decision.model.hash


def test_what_goes_to_the_audit_quotes_no_free_text(tmp_path):
    settings = with_rules(tmp_path, {"when": {"PatientName": "x*", "description": "x*"}})
    decision = decide(settings, header(PatientName="Doe^Jane", StudyDescription="Doe, follow-up"), "CT1")
    assert "Doe" in str(decision.trials)
    assert "Doe" not in json.dumps(decision.as_json())


@pytest.mark.parametrize(
    ("rules", "note"),
    [
        ([{}, {"when": {"maker": "ge"}}], "r1 is never reached: r0"),
        ([{"when": {"maker": ["ge", "uih"]}}, {"when": {"maker": "ge", "KVP": 80}}], "r1 is never reached"),
        ([{"when": {"maker": "ge"}}, {"when": {"maker": ["ge", "uih"]}}, {}], None),
        ([{"unless": {"maker": "ge"}}, {}], None),
        ([{"when": {"calling_ae": "ct1"}}], "not among the senders"),
        ([{"when": {"kernel": "Br41f"}}], "will skip kernel Br41f"),
        ([{"when": {"kernel": "Br41f"}, "from": "B40f"}], None),
        ([{"unless": {"description": "angio, cta"}}], "put alternatives in [ ]"),
        ([{"when": {"description": {"regex": "a{1,2}"}}}], None),
        ([], "nothing is converted"),
    ],
)
def test_notes_on_rules_that_cannot_do_what_they_seem_to(tmp_path, rules, note):
    notes = with_rules(tmp_path, *rules).notes()
    assert [note in each for each in notes] == ([True] if note else [])


@pytest.fixture(scope="module")
def examples():
    settings = load_settings(config_folder() / "example-rules.yaml")
    assert not settings.notes()
    return settings


@pytest.mark.parametrize(
    ("part", "protocol", "kernel", "rule", "expected"),
    [
        ("HEAD", "Sinus low dose", "YA", "sinus-soft-tissue", ["philips:UB"]),
        ("HEAD", "Facial bones", "YA", "sinus-soft-tissue", ["philips:UB"]),
        ("HEAD", "Temporal bone", "YA", "temporal-bone-soft-tissue", ["philips:UB"]),
        ("HEAD", "Routine", "UB", "head-bone", ["philips:YA"]),
        ("NECK", "Routine", "B", "neck-cartilage", [0.3, 0.6]),
        ("HEAD", "Sinus low dose", "UB", None, []),
        ("ABDOMEN", "Routine", "B", None, []),
    ],
)
def test_the_example_rules_for_head_and_neck(examples, part, protocol, kernel, rule, expected):
    image = header(
        Manufacturer="Philips", BodyPartExamined=part, ProtocolName=protocol, ConvolutionKernel=kernel
    )
    decision = decide(examples, image, "CT1")
    assert (decision.rule, results(decision)) == (rule, expected)


@pytest.mark.parametrize(
    ("series", "rule", "expected"),
    [
        ("ge-e0005/STANDARD", "chest-lung", "ge:LUNG"),
        ("ge-e0005/LUNG", "chest-mediastinum", "ge:STANDARD"),
        ("philips-a0001/B", "chest-lung", "philips:L"),
        ("siemens-a0002/B40f", "chest-lung", "siemens:B70f"),
        ("toshiba-a042359/FC17", "chest-lung", "canon:FC56"),
        ("philips-head-phantom/UB", "head-bone", "philips:YA"),
    ],
)
def test_the_example_rules_on_real_ct(examples, ct, series, rule, expected):
    decision = decide(examples, read_dataset(min((ct / "test" / series).iterdir()), pixels=False), "CT1")
    assert (decision.rule, results(decision)) == (rule, [expected])


def test_an_earlier_decision_is_reused_only_while_all_that_the_rules_ask_is_the_same(tmp_path):
    settings = with_rules(tmp_path, {"when": {"description": "thin", "KVP": 120}})
    first = decide(settings, header(SeriesDescription="thick", KVP=120), "CT1")
    assert decide(settings, header(SeriesDescription="thick", InstanceNumber=2), "CT1", before=first) is first
    assert decide(settings, header(SeriesDescription="thin", KVP=120), "CT1", before=first).rule == "r0"
