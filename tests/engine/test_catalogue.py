"""The catalogue's curves and grades, and what every kernel in it can be converted to."""

import dataclasses
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import engine
from engine.errors import DicomnodeError, NotConvertible
from engine.kernels.body_parts import BodyPart
from engine.kernels.catalogue import catalogue_gain, shipped_catalogue, site_catalogue
from engine.kernels.curves import FREQUENCIES, GAIN_CAPS, frequency_at, response
from engine.kernels.listing import select, shown_gain
from engine.kernels.names import parse_kernel
from engine.kernels.repertoire import Repertoire
from engine.kernels.targets import parse_target
from engine.models.info import KernelPath, ModelHeader, ModelInfo, read_model_info
from engine.writing.plan import Plan, plan_series
from tests.support.configs import header
from tests.support.images import hounsfield, load

CATALOGUE = shipped_catalogue()
SHIPPED = Repertoire(read_model_info())
ACME = {"acme:MILD": {"mtf50": 3.5, "mtf10": 6}, "acme:CRISP": {"mtf": {4: 1.3, 7: 0.5, 10: 0.1}}}


def choose(source, target, part=None, known=SHIPPED):
    return known.choose(parse_kernel(source), parse_target(target), part and BodyPart(part))


def gain(conversion):
    return conversion.curves.gain(conversion.alpha, conversion.beta)


def plan(conversion, model=SHIPPED.model):
    return plan_series(header(SeriesNumber=2), model, conversion)


def with_paths(*paths, catalogue=True):
    described = ModelHeader(paths=paths, architecture={}, provenance={}, catalogue=catalogue)
    return Repertoire(ModelInfo(Path("site.safetensors"), "0" * 64, described))


def calibrated(soft, sharp, *parts):
    path = KernelPath(soft=soft, sharp=sharp, calibrated=True, body_parts=parts)
    return with_paths(*SHIPPED.model.paths, path)


def test_every_maker_has_kernels_for_every_use_spelled_as_headers_are_read():
    entries = CATALOGUE.entries.values()
    makers, uses = ("siemens", "ge", "philips", "canon", "uih"), ("head", "body", "lung", "bone")
    assert {(entry.kernel.maker, entry.use) for entry in entries} == set(product(makers, uses))
    assert all(parse_kernel(entry.kernel.name) == entry.kernel and entry.kind for entry in entries)
    papers = ("J30s", "J40s", "J70h", "Br44", "Hr40", "Hr49", "Hr68")
    assert set(map(parse_kernel, papers)) <= CATALOGUE.entries.keys()


def test_curves_start_flat_at_one_and_die_away():
    for entry in CATALOGUE.entries.values():
        curve = response(entry.points)
        assert curve[0] == 1
        assert abs(curve[1] - 1) < 0.03, entry.kernel
        assert 0 <= curve[-1] < 0.01, entry.kernel


@pytest.mark.parametrize(
    ("kernel", "mtf50", "mtf10", "peak"),
    [
        ("B30f", 3.5, 5.9, 1),
        ("B40f", 4.4, 7.2, 1),
        ("B70f", 7.5, 9.4, 1.42),
        ("D45f", 5.6, 9.4, 1),
        ("philips:D", 5.0, 9.1, 1),
        ("Hr68h", 11.5, 13.4, 1.45),
        ("H31s", 3.6, 6.6, 1),
    ],
)
def test_curves_agree_with_the_published_figures(kernel, mtf50, mtf10, peak):
    points = CATALOGUE.entry(parse_kernel(kernel)).points
    found = frequency_at(points, 0.5), frequency_at(points, 0.1), response(points).max()
    assert found == pytest.approx((mtf50, mtf10, peak), rel=0.08)


@pytest.mark.parametrize(
    ("source", "target", "grade"),
    [
        ("STANDARD", "LUNG", "measured"),
        ("L", "YB", "measured"),
        ("B30f", "B70f", "measured"),
        ("B10f", "B40f", "measured"),
        ("D45f", "B50f", "measured"),
        ("B", "UB", "published"),
        ("FC13", "FC56", "published"),
        ("STANDARD", "siemens:B70f", "published"),
        ("H31s", "Hr68h", "published"),
        ("B30s", "B70s", "published"),
        ("B40s", "B70f", "published"),
        ("B31f", "B70f", "estimated"),
        ("I30f", "B70f", "estimated"),
        ("FC13", "FC30", "estimated"),
        ("J30s", "J70h", "estimated"),
        ("STANDARD#", "LUNG", "estimated"),
        ("HDSTANDARD", "BONE2", "estimated"),
    ],
)
def test_grades_and_their_caps_hold_both_ways(source, target, grade):
    for conversion in (choose(source, target), choose(target, source)):
        assert conversion.grade == grade
        assert gain(conversion)[0] == 1
        assert 0 < gain(conversion).min() < gain(conversion).max() <= GAIN_CAPS[grade]
        assert (conversion.curves.gain(conversion.alpha, conversion.alpha) == 1).all()


def test_the_gain_is_the_ratio_of_the_responses_where_the_source_has_signal():
    soft, sharp = (response(CATALOGUE.entry(parse_kernel(name)).points) for name in ("STANDARD", "B70f"))
    band = FREQUENCIES < 5
    assert gain(choose("STANDARD", "B70f"))[band] == pytest.approx((sharp / soft)[band], rel=0.01)
    assert gain(choose("J30s", "J70h")).max() == GAIN_CAPS["estimated"] < GAIN_CAPS["published"]
    path = KernelPath(soft="ge:STANDARD", sharp="ge:LUNG")
    assert (catalogue_gain(path, 1, 0) == gain(choose("STANDARD", "LUNG"))).all()
    assert catalogue_gain(KernelPath(soft="acme:A", sharp="ge:LUNG"), 1, 0) is None


@pytest.mark.parametrize("part", ["chest", "head"])
def test_soft_sharp_and_beta_mean_something_for_every_kernel(part):
    for kernel, entry in CATALOGUE.entries.items():
        to_soft = entry.kind == "sharp"
        other = choose(str(kernel), "soft" if to_soft else "sharp", part)
        assert parse_kernel(other.target_kernel).maker == kernel.maker
        assert other.sharpens != to_soft
        assert (gain(other)[25] < 1) == to_soft, kernel
        assert choose(str(kernel), {"beta": 0.4005}, part).source_kernel == str(kernel)


def test_a_source_between_the_usual_kernels_is_the_middle_of_their_path():
    betas = [choose("B50f", {"beta": beta}, "chest") for beta in (0, 0.2, 0.8, 1)]
    assert (betas[0], betas[-1]) == (choose("B50f", "B70f"), choose("B50f", "soft", "chest"))
    at_4_lp_cm = [gain(conversion)[20] for conversion in betas]
    assert at_4_lp_cm[0] > at_4_lp_cm[1] > 1 > at_4_lp_cm[2] > at_4_lp_cm[3]


def test_a_source_beyond_a_usual_kernel_takes_its_place():
    half = choose("B30f", {"beta": 0.5}, "chest")
    assert (half.path.soft, half.path.sharp, half.grade) == ("siemens:B30f", "siemens:B70f", "measured")
    assert gain(half) ** 2 == pytest.approx(gain(choose("B30f", "sharp", "chest")))


@pytest.mark.parametrize("source", ["ge:STANDARD", "philips:B", "siemens:B50f", "siemens:Br40d"])
def test_each_target_of_a_series_has_its_own_number_and_uid(source):
    conversions = set()
    for target in (*map(str, CATALOGUE.entries), *({"beta": tenth / 10} for tenth in range(11))):
        try:
            conversions.add(choose(source, target, "chest"))
        except NotConvertible as error:
            assert "already" in str(error)  # noqa: PT017
    plans = list(map(plan, conversions))
    assert len({each.series_number for each in plans}) == len({each.series_uid for each in plans})
    assert len({each.series_uid for each in plans}) == len(plans) > len(CATALOGUE.entries)


@pytest.mark.parametrize(
    ("source", "target", "number"),
    [
        ("STANDARD", "LUNG", 2000),
        ("STANDARD", "BONE", 2200),
        ("B", "YB", 2200),
        ("B70f", "soft", 2100),
        ("B30f", "sharp", 2000),
        ("B50f", {"beta": 0.3}, 2030),
        ("STANDARD", "siemens:B70f", 2105),
        ("STANDARD", "uih:H_VSHARP_D", 2555),
    ],
)
def test_series_numbers_stay_as_they_are(source, target, number):
    assert plan(choose(source, target)).series_number == number


def test_a_plan_of_the_first_release_opens_and_is_made_again_with_the_same_uid():
    stored = Plan.from_json(
        '{"conversion":{"path":{"soft":"ge:STANDARD","sharp":"ge:LUNG","middle":null,"middle_position":0.5,'
        f'"grade":"paired","spacing_mm":null}},"alpha":1.0,"beta":0.3}},"model_hash":"{"0" * 64}",'
        '"source_key":"f80a4204168fee3c5eaa2b9e5408743911aa29ca8736e49ff7b34354fab6d0cb",'
        '"series_uid":"2.25.118742080377719076939366149704269323754","series_number":2030,'
        '"body_part":null,"run":0,"software_version":"0.1.0"}'
    )
    known = with_paths(stored.conversion.path, catalogue=False)
    again = plan_series(
        header(PatientID="1", SeriesNumber=2), known.model, choose("STANDARD", {"beta": 0.3}, known=known)
    )
    assert (again.series_uid, again.series_number) == (stored.series_uid, stored.series_number)
    assert dataclasses.replace(again.conversion, curves=None, number=None) == stored.conversion


def test_a_plan_keeps_its_curves_and_its_uid_follows_them():
    first = plan(choose("J30s", "J70h"))
    assert Plan.from_json(first.to_json()) == first
    site = Repertoire(SHIPPED.model, site_catalogue({"J70h": {"mtf50": 10, "mtf10": 13}}))
    assert plan(choose("J30s", "J70h", known=site)).series_uid != first.series_uid


def test_a_model_without_the_catalogue_keeps_to_its_paths_and_unpaired_is_never_measured():
    unpaired = [
        KernelPath(soft=soft, sharp=sharp, grade="unpaired")
        for soft, sharp in (("ge:STANDARD", "ge:LUNG"), ("acme:A", "acme:B"))
    ]
    known = with_paths(*unpaired, catalogue=False)
    assert [choose(path.soft, "sharp", known=known).grade for path in unpaired] == ["published", "estimated"]
    with pytest.raises(NotConvertible, match="ask for LUNG"):
        choose("STANDARD", "BONE", known=known)


def test_a_calibrated_pair_is_what_soft_sharp_and_beta_mean_and_changes_no_other():
    site = calibrated("siemens:B31f", "siemens:B60f", "abdomen")
    for source, target in (("B31f", "sharp"), ("B60f", "soft"), ("B31f", {"beta": 0.3})):
        conversion = choose(source, target, "chest", site)
        assert (conversion.path.calibrated, conversion.grade) == (True, "measured")
    with pytest.raises(NotConvertible, match="already"):
        choose("B60f", "sharp", "chest", site)
    assert choose("B31s", "sharp", "chest", site) == choose("B31s", "sharp", "chest")
    assert choose("B31f", "B80f", "chest", site) == choose("B31f", "B80f", "chest")


@pytest.mark.parametrize(
    ("sharp", "parts", "in_chest", "in_spine"),
    [
        ("BONEPLUS", ["head"], "LUNG", "BONEPLUS"),
        ("BONE", ["chest"], "BONE", "BONE"),
        ("BONE", [], "LUNG", "BONE"),
        ("EDGE", [], "EDGE", "EDGE"),
    ],
)
def test_calibrating_bone_leaves_the_lung_alone(sharp, parts, in_chest, in_spine):
    site = calibrated("ge:STANDARD", f"ge:{sharp}", *parts)
    found = [choose("STANDARD", "sharp", part, site).target_kernel for part in ("chest", "spine")]
    assert found == [f"ge:{in_chest}", f"ge:{in_spine}"]


def test_calibrating_heads_leaves_an_unknown_body_part_alone():
    on_heads, on_phantoms = (calibrated("ge:STANDARD", "ge:BONE", *parts) for parts in (["head"], []))
    assert choose("STANDARD", "sharp", None, on_heads).target_kernel == "ge:LUNG"
    assert choose("STANDARD", "sharp", None, on_phantoms).target_kernel == "ge:BONE"


@pytest.mark.parametrize(("one", "other", "target"), [("B30f", "B40f", "sharp"), ("B50f", "B70f", "soft")])
def test_calibrating_two_kernels_of_a_kind_serves_them_by_name_alone(one, other, target):
    site = calibrated(f"siemens:{one}", f"siemens:{other}", "chest")
    assert choose(one, other, "chest", site).path.calibrated
    for source, to, part in product((one, other), (target, {"beta": 0.3}), ("chest", None)):
        assert choose(source, to, part, site).path == choose(source, to, part).path


def test_a_kernel_with_its_maker_selects_that_kernel_alone():
    named = select(SHIPPED, ["ge:STANDARD", "siemens:B70f"])
    assert [str(entry.kernel) for entry in named] == ["ge:STANDARD", "siemens:B70f"]
    assert select(SHIPPED, ["ge:"]) == select(SHIPPED, ["GE"])


def test_an_estimated_gain_is_not_shown_as_that_of_a_calibrated_pair():
    site = calibrated("siemens:J30s", "siemens:J70h")
    assert shown_gain(site, choose("J30s", "J70h", known=site)) is None
    for conversion in (choose("J30s", "J70h"), choose("STANDARD", "LUNG")):
        assert (shown_gain(SHIPPED, conversion) == gain(conversion)).all()


def test_a_sites_names_and_curves():
    added = ACME | {"ge:My Std": {"same_as": "standard"}, "siemens:Own": {"mtf50": 3.55, "mtf10": 6.5}}
    site = Repertoire(SHIPPED.model, site_catalogue(added | {"B30f": {"mtf50": 3, "mtf10": 6}}))
    assert choose("ge:MY STD", "sharp", "chest", site) == choose("STANDARD", "sharp", "chest")
    conversion = choose("acme:mild", "sharp", "chest", site)
    assert (conversion.target_kernel, conversion.grade) == ("acme:CRISP", "published")
    assert choose("siemens:OWN", "sharp", "head", site).target_kernel.startswith("siemens:")
    assert choose("B30f", "B70f", known=site).grade == "published"


def test_a_sites_rough_curve_neither_changes_nor_fails_a_learned_pair():
    hu, rough = np.random.default_rng(0).normal(40, 10, (64, 64)), {"philips:L": {"mtf50": 6, "mtf10": 8}}
    plain, with_curve = (engine.convert_array(hu, 0.8, source="B", to="L", kernels=k) for k in (None, rough))
    assert np.array_equal(plain, with_curve)


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"mtf50": 0.35, "mtf10": 0.6}, "lp/mm"),
        ({"mtf": [[0.3, 0.5], [0.6, 0.1]]}, "lp/mm"),
        ({"mtf": [[3, 50], [6, 10]]}, "not 100 %"),
        ({"mtf50": 6, "mtf10": 3.5}, "above mtf50"),
        ({"mtf50": 6}, "mtf50 and mtf10"),
        ({"mtf": [[2, 0.9], [4, 0.6]]}, "add mtf10"),
        ({"same_as": "LUNG", "mtf50": 4}, "not both"),
        ({"same_as": "nobody's"}, "with its maker"),
    ],
)
def test_a_wrong_curve_is_named(given, complaint):
    with pytest.raises(DicomnodeError, match=f"kernels.acme:X.*{complaint}"):
        site_catalogue({"acme:X": given})


def test_the_api_applies_the_gain_of_a_sites_curves_and_warns_of_an_estimate():
    wave = np.tile(100 * np.cos(2 * np.pi * 0.4 * 0.5 * np.arange(96)), (96, 1))  # 4 lp/cm at 0.5 mm
    result = engine.convert_array(wave, 0.5, source="acme:MILD", to="sharp", kernels=ACME)
    due = 1.3 / response(site_catalogue(ACME).entry(parse_kernel("acme:MILD")).points)[20]
    assert result[32:64, 30:70].std() / wave.std() == pytest.approx(due, rel=0.03)
    assert engine.conversion_grade(source="acme:MILD", to="sharp", kernels=ACME) == "published"
    with pytest.warns(UserWarning, match="estimated"):
        engine.convert_array(wave, 0.5, source="J30s", to="sharp")


def test_the_derived_image_shows_its_grade_and_a_window_for_its_target(ct):
    (source,) = load(ct)
    estimated, softer = (next(engine.convert_datasets(source, to=to)) for to in ("BONE", "DETAIL"))
    assert "kernel curves: estimated" in estimated.DerivationDescription
    assert estimated.SeriesDescription.startswith("SYNTHETIC BONE (estimated)")
    assert softer.WindowCenterWidthExplanation[0] == "SOFT TISSUE"
    assert np.diff(hounsfield(estimated)).std() > np.diff(hounsfield(source)).std()
