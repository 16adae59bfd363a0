import shutil
from pathlib import Path

import pytest

from engine.errors import DicomnodeError, NotConvertible
from engine.kernels.body_parts import BodyPart
from engine.kernels.names import parse_kernel
from engine.kernels.targets import choose_conversion, kernel_kind, named_kernel, parse_target
from engine.kernels.usual import FAMILIES, usual_kernel
from engine.models.info import SHIPPED_MODEL, KernelPath, ModelHeader, ModelInfo, read_model_info


def choose(source, target, part=None, model=None):
    model = model or read_model_info()
    return choose_conversion(model, parse_kernel(source), parse_target(target), part and BodyPart(part))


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
    ],
)
def test_targets_of_the_shipped_model(source, target, part, expected):
    assert choose(source, target, part).target_kernel == expected


@pytest.mark.parametrize(
    ("source", "target", "part", "reason"),
    [
        ("STANDARD", "sharp", "spine", "means BONE.*ask for LUNG"),
        ("STANDARD", "ge:SHARP", "chest", "to ge:SHARP; ask for LUNG"),
        ("STANDARD", "siemens:B70f", "chest", "no conversion from ge:STANDARD to siemens:B70f"),
        ("L", "YB", "chest", "ask for B"),
        ("B30s", "sharp", "neck", "no conversion from siemens:B30s.*--from"),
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
    with pytest.raises(NotConvertible, match="BONE"):
        choose("STANDARD", "sharp", "spine", read_model_info(shutil.copy(SHIPPED_MODEL, tmp_path)))


def test_with_a_sites_model_soft_and_sharp_are_its_ends():
    model = site_model(soft="ge:STANDARD", middle="ge:Own 1", sharp="ge:EDGE")
    assert choose("STANDARD", "sharp", "chest", model).target_kernel == "ge:EDGE"
    assert choose("ge:own 1", "soft", "chest", model).target_kernel == "ge:STANDARD"
    assert choose("EDGE", "own 1", None, model).beta == 0.5
    assert kernel_kind(site_model(soft="acme:X", sharp="acme:Y"), parse_kernel("acme:y")) == "sharp"


def test_a_typed_source_kernel_may_be_another_makers():
    assert str(named_kernel(read_model_info(), "ub", "Picker International")) == "philips:UB"
    assert str(named_kernel(read_model_info(), "B31f", "SIEMENS")) == "siemens:B31f"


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
    page = (Path(__file__).parents[2] / "docs/converting.md").read_text()
    for row in FAMILIES:
        names = (row.soft, row.sharp_in_chest, row.sharp_elsewhere)
        assert [parse_kernel(name, row.maker).kind for name in names] == ["soft", "sharp", "sharp"]
        assert f"| {' | '.join((row.maker, row.family, *names))} |" in page
    assert usual_kernel(parse_kernel("J30s"), "sharp", BodyPart.HEAD).name == "J70h"
