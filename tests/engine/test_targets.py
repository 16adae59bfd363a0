import shutil
from pathlib import Path

import pytest

from engine.errors import DicomnodeError, NotConvertible
from engine.kernels.body_parts import BodyPart
from engine.kernels.names import parse_kernel
from engine.kernels.repertoire import Repertoire
from engine.kernels.targets import parse_target
from engine.kernels.usual import FAMILIES, usual_kernel
from engine.models.info import SHIPPED_MODEL, KernelPath, ModelHeader, ModelInfo, read_model_info


def choose(source, target, part=None, model=None):
    model = model or read_model_info()
    return Repertoire(model).choose(parse_kernel(source), parse_target(target), part and BodyPart(part))


def site_model(**kernels):
    header = ModelHeader(paths=(KernelPath(**kernels),), architecture={}, provenance={})
    return ModelInfo(Path("site.safetensors"), "0" * 64, header)


@pytest.mark.parametrize(
    ("source", "target", "part", "expected"),
    [
        ("STANDARD", "sharp", "chest", "ge:LUNG"),
        ("STANDARD", "SHARP", None, "ge:LUNG"),
        ("STANDARD", "lung", "spine", "ge:LUNG"),
        ("LUNG", "soft", "spine", "ge:STANDARD"),
        ("B", "sharp", "chest", "philips:L"),
        ("B", "sharp", "spine", "philips:YB"),
        ("B", "YB", "chest", "philips:YB"),
        ("B", "philips:l", "spine", "philips:L"),
        ("YB", "soft", "chest", "philips:B"),
        ("UB", "sharp", "head", "philips:YA"),
        ("YA", "soft", "sinus", "philips:UB"),
        ("B70f", "soft", "chest", "siemens:B40f"),
        ("FC17", "sharp", "chest", "canon:FC56"),
        ("FC13", "sharp", "chest", "canon:FC51"),
        ("FC56", "soft", "chest", "canon:FC17"),
        ("STANDARD", "sharp", "spine", "ge:BONE"),
        ("STANDARD", "ge:SHARP", "chest", "ge:SHARP"),
        ("STANDARD", "siemens:B70f", "chest", "siemens:B70f"),
        ("L", "YB", "chest", "philips:YB"),
        ("B30s", "sharp", "neck", "siemens:B70s"),
        ("B50f", "sharp", "chest", "siemens:B70f"),
        ("B50f", "soft", "chest", "siemens:B40f"),
        ("J30s", "sharp", "head", "siemens:J70h"),
        ("Br44d", "sharp", None, "siemens:Bl57f"),
        ("Hr40", "Hr49", "head", "siemens:Hr49"),
        ("B40f", "B70", "chest", "siemens:B70f"),
        ("B_SOFT_B", "sharp", "chest", "uih:B_SHARP_C"),
    ],
)
def test_targets_of_the_shipped_model(source, target, part, expected):
    assert choose(source, target, part).target_kernel == expected


@pytest.mark.parametrize(
    ("source", "target", "part", "reason"),
    [
        ("STANDARD", "B77f", "chest", "no conversion from ge:STANDARD to ge:B77F; ask for LUNG"),
        ("B33s", "sharp", "neck", "no conversion from siemens:B33s.*--from.*calibrate"),
        ("T20s", "sharp", "neck", "no conversion from siemens:T20s"),
        ("B40s", "B40f", "chest", "in another form"),
        ("B80f", "sharp", "chest", "already is the target"),
        ("B30f", "soft", "chest", "already is the target"),
        ("Br40d", "soft", "chest", "already is the target"),
        ("LUNG", "sharp", "spine", "already is the target"),
        ("LUNG", "sharp", "chest", "already is the target"),
        ("YB", "sharp", "chest", "already is the target"),
        ("LUNG", "LUNG", None, "already is the target"),
        ("STANDARD", "soft", None, "already is the target"),
        ("STANDARD", {"beta": 1}, "neck", "already is the target"),
    ],
)
def test_skips_say_what_can_be_done(source, target, part, reason):
    with pytest.raises(NotConvertible, match=reason):
        choose(source, target, part)


def test_a_beta_lies_on_the_usual_path_or_else_on_the_models():
    assert choose("B", {"beta": 0.3}, "neck").path.sharp == "philips:YB"
    conversion = choose("STANDARD", {"beta": 0.3}, "neck")
    assert (conversion.path.sharp, conversion.alpha, conversion.beta) == ("ge:LUNG", 1, 0.3)


def test_a_copy_of_the_shipped_model_is_the_shipped_model(tmp_path):
    copy = read_model_info(shutil.copy(SHIPPED_MODEL, tmp_path))
    assert choose("STANDARD", "sharp", "spine", copy).target_kernel == "ge:BONE"


def test_with_a_sites_model_soft_and_sharp_are_its_ends():
    model = site_model(soft="ge:STANDARD", middle="ge:Own 1", sharp="ge:EDGE")
    assert choose("STANDARD", "sharp", "chest", model).target_kernel == "ge:EDGE"
    assert choose("ge:own 1", "soft", "chest", model).target_kernel == "ge:STANDARD"
    assert choose("EDGE", "own 1", None, model).beta == 0.5
    assert Repertoire(site_model(soft="acme:X", sharp="acme:Y")).kind(parse_kernel("acme:y")) == "sharp"


def test_a_typed_source_kernel_may_be_another_makers():
    assert str(Repertoire(read_model_info()).named("ub", "Picker International")) == "philips:UB"
    assert str(Repertoire(read_model_info()).named("B31f", "SIEMENS")) == "siemens:B31f"


@pytest.mark.parametrize("value", ["Soft", "b70F", "toshiba:fc17", {"beta": 0.3}, {"Beta": "1"}, "beta: 0"])
def test_targets_read_back(value):
    target = parse_target(value)
    assert parse_target(str(target)) == target


@pytest.mark.parametrize(
    "value", ["", 0.3, "0.3", {"beta": 2}, {"beta": "nan"}, {"beta": True}, {"b": 1}, "ge:"]
)
def test_bad_targets(value):
    with pytest.raises(DicomnodeError, match="expected"):
        parse_target(value)


def test_the_table_is_sound_and_documented():
    page = (Path(__file__).parents[2] / "docs/kernels.md").read_text()
    for row in FAMILIES:
        names = (row.soft, row.sharp_in_chest, row.sharp_elsewhere)
        assert [parse_kernel(name, row.maker).kind for name in names] == ["soft", "sharp", "sharp"]
        assert f"| {' | '.join((row.maker, row.family, *names))} |" in page
    assert usual_kernel(parse_kernel("J30s"), "sharp", BodyPart.HEAD).name == "J70h"
