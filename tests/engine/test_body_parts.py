import pytest

from engine.errors import DicomnodeError
from engine.kernels.body_parts import BodyPart, find_body_part, parse_body_part
from tests.support.images import item


def found(**attributes):
    finding = find_body_part(item(SpecificCharacterSet="ISO_IR 192", **attributes))
    return " ".join(finding.parts), finding.decided_by


@pytest.mark.parametrize(
    ("tag", "parts"),
    [
        ("THORAX", "chest"),
        ("KOPF", "head"),
        ("CHEST_TO_PELVIS", "chest abdomen pelvis"),
        ("TH CT CHEST WO C", "chest"),
        ("ABDOMENPELVIS", "abdomen pelvis"),
        ("HEADNECK", "head neck"),
        ("LSPINE", "spine"),
        ("IAC", "temporal_bone"),
        ("ORBIT", "facial_bone"),
        ("KNEE", "extremity"),
    ],
)
def test_the_tag_decides_first(tag, parts):
    assert found(BodyPartExamined=tag, StudyDescription="Neck") == (parts, "BodyPartExamined")


@pytest.mark.parametrize(
    ("protocol", "parts"),
    [
        ("AThoraxRoutine", "chest"),
        ("Thorax+abdo", "chest abdomen"),
        ("5.87 Routine Chest C-/C+", "chest"),
        ("Thoracic spine", "spine"),
        ("Thoracic and lumbar spine", "spine"),
        ("Spine^Thoracic", "spine"),
        ("Thoracic and abdominal aorta", "chest abdomen"),
        ("HRCT", "chest"),
        ("HRCT Temporal Bone", "temporal_bone"),
        ("Neck of femur", "extremity"),
        ("Knee cap", "extremity"),
        ("Pancreatic head", "abdomen"),
        ("Coronary sinus", "chest"),
        ("Schädel nativ", "head"),
        ("Femoral head", "extremity"),
        ("Abdomen head first", "abdomen"),
        ("胸部CT", "chest"),
        ("Headache research", ""),
    ],
)
def test_an_unhelpful_tag_falls_back_on_the_protocol(protocol, parts):
    assert found(BodyPartExamined="PARTIALBODY", ProtocolName=protocol) == (
        parts,
        (parts and "ProtocolName") or None,
    )


def test_region_codes_come_before_descriptions():
    code = item(CodeValue="51185008", CodingSchemeDesignator="SCT", CodeMeaning="Brustkorb")
    assert found(AnatomicRegionSequence=[code], ProtocolName="Neck") == ("chest", "AnatomicRegionSequence")


@pytest.mark.parametrize(
    ("tag", "protocol", "expected"),
    [
        ("HEAD", "Head^Sinus (Adult)", ("sinus", "ProtocolName")),
        ("BRAIN", "Felsenbein", ("temporal_bone", "ProtocolName")),
        ("HEAD", "Facial bones", ("facial_bone", "ProtocolName")),
        ("NECK", "C-Spine", ("spine", "ProtocolName")),
        ("HEAD", "C-Spine", ("spine", "ProtocolName")),
        ("CHEST", "Thoracic/Lumbar Spine", ("spine", "ProtocolName")),
        ("HEAD", "Venous sinus CTV", ("head", "BodyPartExamined")),
        ("HEAD", "Temporal lobe", ("head", "BodyPartExamined")),
        ("CHEST", "Trauma chest and T-spine", ("chest", "BodyPartExamined")),
        ("CHEST", "Sinus rhythm", ("chest", "BodyPartExamined")),
    ],
)
def test_a_specific_word_refines_a_general_tag(tag, protocol, expected):
    assert found(BodyPartExamined=tag, ProtocolName=protocol) == expected


def test_the_studys_words_refine_only_a_series_that_says_nothing():
    study = {"BodyPartExamined": "HEAD", "StudyDescription": "CT head and facial bones"}
    assert found(**study, SeriesDescription="Brain 5 mm") == ("head", "BodyPartExamined")
    assert found(**study, SeriesDescription="Axial 1 mm") == ("facial_bone", "StudyDescription")


@pytest.mark.parametrize(
    ("protocol", "series", "expected"),
    [
        ("Trauma head neck chest abd pelvis", "Brain 5 mm", ("head", "SeriesDescription")),
        ("Head + C-spine", "C-spine 1 mm", ("spine", "SeriesDescription")),
        ("Chest abd pelvis", "Venous 5 mm", ("chest abdomen pelvis", "ProtocolName")),
        ("Head^Sinus", "Head 1.0 H70h", ("sinus", "ProtocolName")),
        ("Abdomen pelvis", "Lung bases", ("abdomen pelvis", "ProtocolName")),
    ],
)
def test_a_series_picks_its_region_from_a_protocol_of_several(protocol, series, expected):
    assert found(ProtocolName=protocol, SeriesDescription=series) == expected


def test_a_site_adds_words():
    header = item(BodyPartExamined="HEAD", ProtocolName="BIHULER_T2 lav dose")
    assert find_body_part(header, {BodyPart.SINUS: ["Bihuler t2"]}).parts == (BodyPart.SINUS,)


def test_typed_body_parts():
    assert parse_body_part(" Temporal Bone") == BodyPart.TEMPORAL_BONE
    with pytest.raises(DicomnodeError, match="expected one of head, sinus"):
        parse_body_part("torso")
