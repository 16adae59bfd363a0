"""Seeded properties of rule matching, against a plain restatement of what the manual says."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from dicomnode.rules import Hours, decide
from dicomnode.rules.values import Pattern
from tests.support.configs import header, with_rules

KERNELS = {
    "STANDARD": ("ge", "soft"),
    "LUNG": ("ge", "sharp"),
    "B30f": ("siemens", "soft"),
    "B70f": ("siemens", "sharp"),
    "FC17": ("canon", "soft"),
}
PARTS, TITLES, THICKNESSES = ["head", "neck", "chest"], ["CT1", "010", "NO"], [0.625, 1, 2.5, 5]
WORDS = ["angio", "native", "low dose"]


def some(values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=3)


def in_any_case(values):
    return some([spell(value) for value in values for spell in (str, str.upper, str.lower, str.title)])


SERIES = st.fixed_dictionaries(
    {
        "kernel": st.sampled_from(list(KERNELS)),
        "part": st.sampled_from([*PARTS, ""]),
        "title": st.sampled_from(TITLES),
        "thickness": st.sampled_from(THICKNESSES),
        "words": st.lists(st.sampled_from(WORDS), max_size=2),
    }
)
CONDITIONS = {
    "body_part": in_any_case(PARTS),
    "kernel": in_any_case([*KERNELS, "soft", "sharp"]),
    "maker": in_any_case(["ge", "siemens", "canon"]),
    "calling_ae": some(TITLES),
    "slice_thickness": some(THICKNESSES).map(lambda values: {"min": min(values), "max": max(values)}),
    "description": in_any_case(WORDS),
}
WHEN = st.lists(st.sampled_from(list(CONDITIONS)), min_size=1, max_size=3, unique=True).flatmap(
    lambda keys: st.fixed_dictionaries({key: CONDITIONS[key] for key in keys})
)
RULES = st.lists(st.fixed_dictionaries({}, optional={"when": WHEN, "unless": WHEN}), max_size=4)


def holds(conditions, series):
    maker, kind = KERNELS[series["kernel"]]
    has = {
        "body_part": {series["part"]},
        "kernel": {series["kernel"].lower(), kind},
        "maker": {maker},
        "calling_ae": {series["title"].lower()},
        "description": set(series["words"]),
    }
    return all(
        wanted["min"] <= series["thickness"] <= wanted["max"]
        if key == "slice_thickness"
        else has[key] & {value.lower() for value in wanted}
        for key, wanted in conditions.items()
    )


def decision_for(settings, series):
    image = header(
        Manufacturer=KERNELS[series["kernel"]][0],
        ConvolutionKernel=series["kernel"],
        BodyPartExamined=series["part"].upper(),
        SliceThickness=series["thickness"],
        SeriesDescription=" ".join(series["words"]),
    )
    return decide(settings, image, series["title"])


@given(RULES, st.lists(SERIES, min_size=1, max_size=4))
def test_the_first_rule_whose_conditions_hold_wins(tmp_path_factory, rules, several):
    settings = with_rules(tmp_path_factory.getbasetemp(), *rules)
    for series in several:
        matching = [
            f"r{index}"
            for index, rule in enumerate(rules)
            if holds(rule.get("when", {}), series)
            and not ("unless" in rule and holds(rule["unless"], series))
        ]
        decision = decision_for(settings, series)
        assert decision.rule == next(iter(matching), None)
        assert [trial.rule for trial in decision.trials if trial.matched] == matching[:1]
        assert (decision.reason is None) == bool(decision.conversions)
        assert not any(f"rule {decision.rule} is never reached" in note for note in settings.notes())


@given(st.text("ab.[]+\\^ ", max_size=8), st.data())
def test_a_pattern_matches_the_text_that_it_was_cut_from_and_only_wildcards_are_special(middle, data):
    text = f"x{middle}y"
    start, end = sorted(data.draw(st.tuples(*[st.integers(1, len(text) - 1)] * 2)))
    for pattern in (text, f"{text[:start]}*{text[end:]}", text[:start] + "?" * (end - start) + text[end:]):
        assert Pattern.parse(pattern).matches(text.upper())
        assert not Pattern.parse(pattern).matches(f"{text}z")
    other = f"x{data.draw(st.text('ab.[]+', max_size=8))}y"
    assert Pattern.parse(text).matches(other) == (text == other)


@given(st.integers(0, 1439), st.integers(1, 1439), st.integers(0, 1439))
def test_hours_hold_from_their_start_for_their_length(start, length, minute):
    text = "-".join(f"{at // 60:02}:{at % 60:02}" for at in (start, (start + length) % 1440))
    hours, now = Hours.parse(text), datetime(2030, 6, 1) + timedelta(minutes=minute)
    inside = (minute - start) % 1440 < length
    assert hours.contains(now) == inside
    assert Hours.parse(str(hours)) == hours


def test_hours_are_in_local_time_whatever_zone_the_moment_is_given_in():
    hours, noon = Hours.parse("11:30-12:30"), datetime(2030, 6, 1, 12).astimezone()
    for zone in (UTC, ZoneInfo("Asia/Tokyo"), ZoneInfo("America/Lima")):
        assert hours.contains(noon.astimezone(zone))
        assert not hours.contains((noon - timedelta(hours=2)).astimezone(zone))
    assert Hours.parse("00:00-24:00").contains(noon)
