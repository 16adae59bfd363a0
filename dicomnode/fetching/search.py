"""Which studies and series an archive has. Every match is checked again, as an archive may ignore a key."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial

from dicomnode.network.archive import Finder, Match
from dicomnode.network.part10 import is_uid
from engine.errors import DicomnodeError

# Archives cut long answers short, often without saying so. A span of days with this many is asked in halves.
_FULL_ANSWER = 50
STUDY_KEYS = dict.fromkeys(
    (
        "StudyInstanceUID",
        "StudyDate",
        "AccessionNumber",
        "PatientID",
        "IssuerOfPatientID",
        "ModalitiesInStudy",
        "NumberOfStudyRelatedInstances",
    ),
    "",
)
SERIES_KEYS = dict.fromkeys(
    (
        "StudyInstanceUID",
        "SeriesInstanceUID",
        "Modality",
        "SeriesDescription",
        "NumberOfSeriesRelatedInstances",
    ),
    "",
)


class UnsafeSearch(DicomnodeError):
    """A search that could bring other patients than the one meant."""


@dataclass(frozen=True)
class Study:
    uid: str
    date: str
    images: int | None


@dataclass(frozen=True)
class Series:
    uid: str
    modality: str
    description: str
    images: int | None


def choose(
    accession: str | None, study_uid: str | None, since: date | None, until: date | None
) -> Callable[[Finder], list[Study]]:
    """The search for whichever is given. An empty key or a wildcard would match other patients."""
    if since is not None:
        return partial(by_date, first=since, last=until or date.today())
    if study_uid is not None:
        if not is_uid(uid := study_uid.strip()):
            raise UnsafeSearch(
                f"found the study {uid!r}; expected one Study Instance UID, of digits and dots"
            )
        return lambda finder: _studies(_exactly(finder, "StudyInstanceUID", uid))
    number = (accession or "").strip()
    if not 0 < len(number) <= 64 or set(number) & set("*?\\") or not number.isprintable():
        raise UnsafeSearch(
            f"found the accession number {number!r}; expected one whole number, with no *, ? or \\, which "
            "would match other patients"
        )
    return partial(_by_accession, number=number)


def _by_accession(finder: Finder, number: str) -> list[Study]:
    matches = _exactly(finder, "AccessionNumber", number)
    if len({(match.get("PatientID"), match.get("IssuerOfPatientID")) for match in matches}) > 1:
        listed = ", ".join(f"{study.uid} of {study.date or 'no date'}" for study in _studies(matches))
        raise UnsafeSearch(
            f"found that accession number under several patients; choose one with --study: {listed}"
        )
    return _studies(matches)


def by_date(finder: Finder, first: date, last: date) -> list[Study]:
    """The CT studies of these days, newest first."""
    start, end = f"{first:%Y%m%d}", f"{last:%Y%m%d}"

    def in_span(match: Match) -> bool:
        return start <= _day(match) <= end

    keys = STUDY_KEYS | {"StudyDate": f"{start}-{end}", "ModalitiesInStudy": "CT"}
    matches = finder.find("STUDY", keys, in_span, _FULL_ANSWER if first < last else None)
    if len(matches) == _FULL_ANSWER and first < last:
        middle = first + (last - first) // 2
        return by_date(finder, middle + timedelta(days=1), last) + by_date(finder, first, middle)
    with_ct = [match for match in matches if "CT" in match.get("ModalitiesInStudy", "CT")]
    return sorted(_studies(with_ct), key=lambda study: study.date, reverse=True)


def series_of(finder: Finder, study_uid: str) -> list[Series]:
    keys = SERIES_KEYS | {"StudyInstanceUID": study_uid}
    matches = finder.find("SERIES", keys, lambda match: match.get("StudyInstanceUID") == study_uid)
    return [
        Series(uid, match.get("Modality", ""), match.get("SeriesDescription", ""), _count(match, "Series"))
        for uid, match in _unique(matches, "SeriesInstanceUID").items()
    ]


def _exactly(finder: Finder, keyword: str, value: str) -> list[Match]:
    return finder.find("STUDY", STUDY_KEYS | {keyword: value}, lambda match: match.get(keyword) == value)


def _studies(matches: list[Match]) -> list[Study]:
    unique = _unique(matches, "StudyInstanceUID")
    return [Study(uid, _day(match), _count(match, "Study")) for uid, match in unique.items()]


def _unique(matches: list[Match], keyword: str) -> dict[str, Match]:
    return {match[keyword]: match for match in matches if is_uid(str(match.get(keyword)))}


def _day(match: Match) -> str:
    day = str(match.get("StudyDate", "")).replace(".", "")
    return day if len(day) == 8 and day.isdecimal() else ""


def _count(match: Match, level: str) -> int | None:
    text = str(match.get(f"NumberOf{level}RelatedInstances"))
    return int(text) if text.isdecimal() and len(text) < 10 else None
