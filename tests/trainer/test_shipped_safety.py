"""What the shipped model must show on real pairs that it never trained on, whatever its RMSE."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from engine.inference import Engine
from engine.kernels.names import parse_kernel
from engine.kernels.repertoire import Repertoire
from engine.models.info import read_model_info
from trainer.data.pairs import load_pairs
from trainer.data.store import SliceStore, evenly
from trainer.evaluation import probes
from trainer.evaluation.anatomy import SOFT_TISSUE
from trainer.evaluation.cases import CONVERTED, FILTER, TRUE, both_ways
from trainer.evaluation.readings import read

pytestmark = pytest.mark.xdist_group("shipped-safety")

PATIENTS = [
    ("ge:STANDARD", "ge:LUNG"),
    ("philips:B", "philips:L"),
    ("philips:B", "philips:YB"),
    ("siemens:B40f", "siemens:B70f"),
    ("canon:FC17", "canon:FC56"),
]
HEAD = ("philips:UB", "philips:YA")
PAIRS = [*PATIENTS, HEAD, ("canon:FC13", "canon:FC51")]
# Conversions by the catalogue's curves, each with the learned one whose source slices it is tried on.
CATALOGUE = {
    ("siemens:B70f", "siemens:B30f"): ("siemens:B70f", "siemens:B40f"),
    ("ge:STANDARD", "ge:BONE"): ("ge:STANDARD", "ge:LUNG"),
    ("philips:B", "siemens:B70f"): ("philips:B", "philips:L"),
    ("philips:YA", "siemens:J30s"): ("philips:YA", "philips:UB"),
}


def softening(pairs):
    return [pair[::-1] for pair in pairs]


def each(conversions, missed=None):
    """The model card states each miss; one that is mended fails here until the card says so."""
    known = pytest.mark.xfail(raises=AssertionError, strict=True, reason="a miss that the model card states")
    cases = [pytest.param(names, marks=[known] * (names == missed)) for names in conversions]
    return pytest.mark.parametrize("names", cases, ids=">".join)


LEARNED = [*PAIRS, *softening(PAIRS)]
ALL = [*LEARNED, *CATALOGUE]


@pytest.fixture(scope="module")
def cases(ct):
    engine = Engine(read_model_info(), "cpu")
    repertoire = Repertoire(engine.model)
    with SliceStore() as store:
        found = {
            (case.source, case.target): case
            for pair, items in load_pairs([ct / "test"], store, print).items()
            for case in both_ways(engine, repertoire, pair, items)
        }
        for names, like in CATALOGUE.items():
            found[names] = replace(found[like], conversion=repertoire.between(*map(parse_kernel, names)))
        yield found


@pytest.fixture(scope="module")
def readings(cases):
    @cache
    def of_pair(pair):
        ways = [pair, pair[::-1]]
        return dict(zip(ways, read([cases[names] for names in ways]), strict=True))

    return lambda names: of_pair(names if names in PAIRS else names[::-1])[names]


def middle(case):
    return evenly(case.pairs, 1)[0]


def test_every_learned_conversion_is_checked():
    assert {(path.soft, path.sharp) for path in read_model_info().paths} == set(PAIRS)


@each(LEARNED)
def test_soft_tissue_mean_is_within_3_hu(readings, names):
    found = readings(names)
    assert abs(found[CONVERTED].mean_hu(SOFT_TISSUE) - found[TRUE].mean_hu(SOFT_TISSUE)) <= 3


@each(softening(PAIRS), missed=HEAD[::-1])
def test_noise_is_within_15_percent_when_softening(readings, names):
    found = readings(names)
    assert found[CONVERTED].noise.deviation == pytest.approx(found[TRUE].noise.deviation, rel=0.15)


@each([*PATIENTS, *softening(PATIENTS)])
def test_emphysema_index_is_within_one_and_a_half_points(readings, names):
    found = readings(names)
    own, filtered = (abs(found[version].laa_950 - found[TRUE].laa_950) for version in (CONVERTED, FILTER))
    assert own <= (max(filtered, 1.5) if names == ("philips:B", "philips:L") else 1.5)


@each(ALL)
def test_lesions_keep_the_contrast_that_the_curves_predict(cases, names):
    found = probes.lesions(cases[names])
    assert {(3, 10), (10, 10)} <= {(lesion.diameter_mm, lesion.contrast_hu) for lesion in found}
    assert [lesion for lesion in found if not abs(lesion.error) <= 0.1] == []


@each(ALL)
def test_a_change_moves_no_pixel_60_mm_away(cases, names):
    assert probes.reach_hu(cases[names], middle(cases[names])) <= 1


@each(ALL)
def test_water_stays_water_and_gains_no_noise(cases, names):
    mean, deviation = probes.water(cases[names], middle(cases[names]).spacing_mm)
    assert abs(mean) <= 1
    assert deviation <= 1


@each(ALL)
def test_a_kernel_to_itself_changes_nothing(cases, names):
    assert probes.identity_hu(cases[names], middle(cases[names])) == 0


@each([HEAD, HEAD[::-1]], missed=HEAD)
def test_no_rim_inside_the_skull(cases, names):
    """Fresh blood is some 30 HU above brain."""
    assert abs(probes.rim_hu(cases[names])) <= 5


def test_where_it_misses_a_limit_it_is_still_much_nearer_than_the_filter(cases, readings):
    noise = {version: found.noise.deviation for version, found in readings(HEAD[::-1]).items()}
    assert 0 < noise[CONVERTED] - noise[TRUE] < 0.7 * (noise[FILTER] - noise[TRUE])
    sound = cases[HEAD]
    filter_alone = replace(sound, engine=Flawed(sound.engine, lambda hu, _: hu))
    assert abs(probes.rim_hu(sound)) < 0.6 * abs(probes.rim_hu(filter_alone))


@each(ALL)
def test_the_change_is_the_same_at_any_pixel_size(cases, names):
    assert probes.pixel_size_mismatch(cases[names], middle(cases[names])) <= 0.1


class Flawed:
    """An engine whose results are spoiled, to show that the probes notice."""

    def __init__(self, engine, spoil):
        self.model, self.filter, self._spoil = engine.model, engine.filter, spoil

    def convert(self, hu, padding, spacing_mm, conversion):
        return self._spoil(self.filter(hu, padding, spacing_mm, conversion), spacing_mm)


def test_the_probes_notice_flaws(cases):
    sound = cases[HEAD[::-1]]
    item = middle(sound)

    def flawed(spoil):
        return replace(sound, engine=Flawed(sound.engine, spoil))

    faded = probes.lesions(flawed(lambda hu, _: hu * 0.8))
    assert faded
    assert [lesion.error for lesion in faded] == pytest.approx([-0.2] * len(faded), abs=0.001)
    assert probes.reach_hu(flawed(lambda hu, _: hu + hu.mean()), item) > 1
    assert probes.identity_hu(flawed(lambda hu, _: hu + 1), item) == 1
    assert probes.water(flawed(lambda hu, _: hu + 2), item.spacing_mm)[0] == pytest.approx(2, abs=0.3)
    assert probes.rim_hu(flawed(lambda hu, _: np.maximum(hu, np.roll(hu, 5, -1)))) > 5
    assert probes.pixel_size_mismatch(flawed(lambda hu, _: hu), item) < 0.03
    assert probes.pixel_size_mismatch(flawed(lambda hu, mm: hu + 30 * mm[0]), item) > 0.1
