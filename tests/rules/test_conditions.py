"""Each condition of a rule, on headers that it should and should not match."""

import pytest
from pydicom import Dataset, dcmread
from pydicom.uid import EnhancedCTImageStorage

from dicomnode.rules import decide
from tests.support.configs import header, with_rules

SIEMENS = {"Manufacturer": "SIEMENS"}
THORAX = {"SeriesDescription": "Thorax 1.0 [C+]"}


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


CASES = [
    ({"body_part": "chest"}, {"BodyPartExamined": "THORAX"}, True),
    ({"body_part": "chest"}, {"BodyPartExamined": None}, False),
    ({"body_part": "chest"}, {"BodyPartExamined": None, "StudyDescription": "TH CT CHEST WO C"}, True),
    ({"body_part": "abdomen"}, {"BodyPartExamined": "CHEST_TO_PELVIS"}, True),
    ({"body_part": ["neck", "Head"]}, {"BodyPartExamined": "KOPF"}, True),
    ({"body_part": "Temporal Bone"}, {"BodyPartExamined": "HEAD", "ProtocolName": "Temporal bones"}, True),
    ({"body_part": "head"}, {"BodyPartExamined": "HEAD", "ProtocolName": "Sinus"}, False),
    ({"kernel": "soft"}, {}, True),
    ({"kernel": "sharp"}, {}, False),
    ({"kernel": "SOFT"}, {}, True),
    ({"kernel": "ge:SOFT"}, {}, False),
    ({"kernel": "ge:soft"}, {"ConvolutionKernel": "SOFT"}, True),
    ({"kernel": "standard"}, {"ConvolutionKernel": "BODY FILTER/STANDARD"}, True),
    ({"kernel": ["b30F", "br38f"]}, SIEMENS | {"ConvolutionKernel": ["Br38f", "3"]}, True),
    ({"kernel": "B40f"}, SIEMENS | {"ConvolutionKernel": "B40s"}, False),
    ({"kernel": "toshiba:FC13"}, {"Manufacturer": "", "ConvolutionKernel": "fc13-h "}, True),
    ({"kernel": "siemens:B"}, {"Manufacturer": "Philips", "ConvolutionKernel": "B"}, False),
    ({"kernel": ["soft", "sharp"]}, {"ConvolutionKernel": "MYSTERY"}, False),
    ({"kernel": "soft"}, {"ConvolutionKernel": None}, False),
    ({"maker": "GE"}, {}, True),
    ({"maker": "Canon"}, {"Manufacturer": "TOSHIBA"}, True),
    ({"maker": ["siemens", "philips"]}, {}, False),
    ({"maker": "siemens"}, {"Manufacturer": "", "ConvolutionKernel": "B40f"}, True),
    ({"maker": "Hitachi Medical"}, {"Manufacturer": "HITACHI MEDICAL", "ConvolutionKernel": None}, True),
    ({"calling_ae": ["CT1", "CT2"]}, {}, True),
    ({"calling_ae": "CT"}, {}, False),
    ({"slice_thickness": {"min": 1, "max": 2.5}}, {}, True),
    ({"slice_thickness": {"max": "2 mm"}}, {}, False),
    ({"slice_thickness": {"min": 3}}, {}, False),
    ({"slice_thickness": 0.625}, {"SliceThickness": "0.624999"}, True),
    ({"slice_thickness": {"max": 5}}, {"SliceThickness": None}, False),
    ({"series_description": "thorax"}, THORAX, True),
    ({"series_description": "[c+]"}, THORAX, True),
    ({"series_description": "[x]"}, THORAX, False),
    ({"series_description": "THORAX ?.0*"}, THORAX, True),
    ({"series_description": "1.0*"}, THORAX, False),
    ({"series_description": {"regex": r"^thorax \d"}}, THORAX, True),
    ({"series_description": "\u00fcbersicht"}, {"SeriesDescription": "\u00dcBERSICHT"}, True),
    ({"series_description": ""}, {}, True),
    ({"series_description": ""}, THORAX, False),
    ({"study_description": "thorax"}, THORAX, False),
    ({"protocol_name": "Thorax^Routine"}, {"ProtocolName": "Thorax^Routine (Adult)"}, True),
    ({"description": ["angio", "thorax*"]}, THORAX | {"StudyDescription": "CT"}, True),
    ({"description": "*"}, {}, False),
    ({"StationName": "ct1"}, {"StationName": "CT1"}, True),
    ({"StationName": "CT1"}, {"StationName": "CT10"}, False),
    ({"attributes": {"StationName": ["CT1?", "MR*"]}}, {"StationName": "CT10"}, True),
    ({"KVP": 120}, {"KVP": "120.0"}, True),
    ({"KVP": [80, {"min": 130}]}, {"KVP": "120"}, False),
    ({"Rows": {"min": 768}}, {"Rows": 1024}, True),
    ({"Rows": {"min": 768}}, {"Rows": 512}, False),
    ({"PixelRepresentation": 0}, {}, True),
    ({"CTDIvol": {"max": 3}}, {"CTDIvol": 2.4}, True),
    ({"CTDIvol": {"max": 3}}, {}, False),
    ({"ImageType": "ORIGINAL"}, {}, True),
    ({"ImageType": "ORIGINAL\\PRIMARY\\*"}, {}, True),
    ({"ContrastBolusAgent": "*"}, {"ContrastBolusAgent": "Iohexol"}, True),
    ({"ContrastBolusAgent": "*"}, {"ContrastBolusAgent": ""}, False),
    ({"ContrastBolusAgent": ""}, {}, True),
    (
        {"ProcedureCodeSequence.CodeValue": "B"},
        {"ProcedureCodeSequence": [item(), item(CodeValue="B")]},
        True,
    ),
    ({"CodeValue": "B"}, {"ProcedureCodeSequence": [item(CodeValue="B")]}, False),
    ({"body_part": "chest", "kernel": "soft", "maker": "siemens"}, {}, False),
]


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
@pytest.mark.parametrize(("when", "attributes", "matches"), CASES)
def test_condition_in_memory_and_as_read_from_a_file(tmp_path, when, attributes, matches):
    settings = with_rules(tmp_path, {"when": when})
    made = header(SpecificCharacterSet="ISO_IR 192", **attributes)
    made.save_as(tmp_path / "image", implicit_vr=True)
    for image in (made, dcmread(tmp_path / "image", force=True)):
        assert decide(settings, image, "CT1").rule == ("r0" if matches else None)


def test_enhanced_ct_is_matched_by_its_functional_groups(tmp_path):
    groups = item(
        PixelMeasuresSequence=[item(PixelSpacing=[0.5, 0.5], SliceThickness=1)],
        CTReconstructionSequence=[item(ConvolutionKernel="LUNG")],
        CTXRayDetailsSequence=[item(KVP=100)],
    )
    image = header(
        SOPClassUID=EnhancedCTImageStorage,
        SliceThickness=None,
        ConvolutionKernel=None,
        SharedFunctionalGroupsSequence=[groups],
    )
    settings = with_rules(tmp_path, {"when": {"slice_thickness": 1, "kernel": "sharp", "KVP": 100}})
    assert decide(settings, image, "CT1").conversions


def test_an_exception_holds_only_when_all_of_it_does(tmp_path):
    settings = with_rules(
        tmp_path, {"unless": [{"description": "angio", "calling_ae": "CT1"}, {"KVP": 80}]}, {}
    )
    angio = header(StudyDescription="CT ANGIO")
    assert decide(settings, angio, "CT1").rule == "r1"
    assert decide(settings, angio, "CT2").rule == "r0"
    assert decide(settings, header(KVP=80), "CT2").rule == "r1"


def test_a_sites_own_words_name_a_body_part(tmp_path):
    image, rule = (
        header(BodyPartExamined=None, ProtocolName="5.1 Quietly_Screened"),
        {"when": {"body_part": "chest"}},
    )
    assert decide(with_rules(tmp_path, rule), image, "CT1").rule is None
    decision = decide(with_rules(tmp_path, rule, body_part_words={"Chest": "quietly screened"}), image, "CT1")
    assert (decision.rule, decision.body_part, decision.body_part_evidence) == ("r0", "chest", "ProtocolName")
