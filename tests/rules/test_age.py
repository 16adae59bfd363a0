"""A rule's limit on the age of a study."""

from datetime import UTC, datetime, timedelta

import pytest

from dicomnode.rules import decide
from tests.support.configs import header, with_rules

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def dated(hours, kind="Study"):
    moment = datetime.now() - timedelta(hours=hours)
    return {f"{kind}Date": f"{moment:%Y%m%d}", f"{kind}Time": f"{moment:%H%M%S.%f}"}


def in_zone(hours, zone):
    moment = (datetime.now(UTC) - timedelta(hours=hours)).astimezone(datetime.strptime(zone, "%z").tzinfo)
    return {"StudyDate": f"{moment:%Y%m%d}", "StudyTime": f"{moment:%H%M}", "TimezoneOffsetFromUTC": zone}


def test_the_limit_goes_by_the_first_date_that_the_header_has(tmp_path):
    settings = with_rules(tmp_path, {"max_age": "6h"}, {})
    young = [
        dated(4),
        dated(-30),  # a scanner's clock is wrong
        dated(1, "Acquisition"),
        dated(1, "Series") | {"StudyDate": "00000000"},
        {"StudyDate": f"{datetime.now():%Y.%m.%d}"},
        in_zone(5, "-1100"),
    ]
    old = [
        dated(8),
        dated(8) | dated(1, "Series"),
        {"StudyDate": "19990101", "StudyTime": "x"},
        in_zone(7, "+1300"),
    ]
    assert [decide(settings, header(**one), "CT1").reason for one in young] == [None] * len(young)
    for one in old:
        decision = decide(settings, header(**one), "CT1")
        assert (decision.rule, decision.conversions) == ("r0", ())  # and not the next rule
        assert "older than the rule's max_age of 6h" in decision.reason
        assert decide(settings, header(**one), "CT1", any_age=True).conversions
    assert "no date" in decide(settings, header(), "CT1").reason
