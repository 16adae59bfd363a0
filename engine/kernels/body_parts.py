"""Which part of the body a series shows, from its tags, codes and descriptions."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

from pydicom.dataset import Dataset

from engine.errors import DicomnodeError
from engine.kernels import anatomy_words
from engine.reading.attributes import items, text
from engine.reading.frames import frame_headers


class BodyPart(StrEnum):
    HEAD = "head"
    SINUS = "sinus"
    FACIAL_BONE = "facial_bone"
    TEMPORAL_BONE = "temporal_bone"
    NECK = "neck"
    CHEST = "chest"
    ABDOMEN = "abdomen"
    PELVIS = "pelvis"
    SPINE = "spine"
    EXTREMITY = "extremity"


@dataclass(frozen=True)
class BodyPartFinding:
    parts: tuple[BodyPart, ...] = ()  # several for a scan such as chest to pelvis; none if unknown
    decided_by: str | None = None  # the keyword of the attribute

    @property
    def primary(self) -> BodyPart | None:
        """The part that picks the usual kernel: the chest if it is among them, else the first."""
        return BodyPart.CHEST if BodyPart.CHEST in self.parts else next(iter(self.parts), None)


ExtraWords = Mapping[BodyPart, Iterable[str]]
_SiteWords = tuple[tuple[str, BodyPart], ...]

_HEAD_PARTS = (BodyPart.HEAD, BodyPart.SINUS, BodyPart.FACIAL_BONE, BodyPart.TEMPORAL_BONE)
_TOP_DOWN = (BodyPart.HEAD, BodyPart.NECK, BodyPart.CHEST, BodyPart.ABDOMEN, BodyPart.PELVIS)
_BONY_PARTS = frozenset(BodyPart) - frozenset(_TOP_DOWN)
_STUDY_TEXTS = ("StudyDescription", "PerformedProcedureStepDescription", "RequestedProcedureDescription")


def parse_body_part(written: str) -> BodyPart:
    """Understand ``chest``, ``Temporal Bone`` or ``facial-bone``."""
    try:
        return BodyPart(re.sub(r"[\s-]+", "_", written.strip().lower()))
    except ValueError:
        raise DicomnodeError(
            f"unknown body part {written!r}; expected one of {', '.join(BodyPart)}"
        ) from None


def find_body_part(dataset: Dataset, extra_words: ExtraWords | None = None) -> BodyPartFinding:
    """Take the first attribute that names a part, then let a more specific word in a later one refine it.

    ``extra_words`` are a site's own words for each part. They win over the built-in ones.
    """
    site = tuple((word, BodyPart(part)) for part, words in (extra_words or {}).items() for word in words)
    findings = (finding for finding in _findings(frame_headers(dataset)[0], site) if finding.parts)
    general = next(findings, BodyPartFinding())
    for finding in (general, *findings):
        if specific := _refinement(general.parts, finding.parts):
            return BodyPartFinding(specific, finding.decided_by)
    return general


def _refinement(general: tuple[BodyPart, ...], named: tuple[BodyPart, ...]) -> tuple[BodyPart, ...]:
    # A cervical spine arrives as NECK, but a trauma protocol that names the chest too is still a chest.
    if named == (BodyPart.SPINE,) and len(general) == 1 and general[0] in _TOP_DOWN:
        return named
    if BodyPart.HEAD in general and set(general) <= set(_HEAD_PARTS):
        return tuple(part for part in named if part in _HEAD_PARTS[1:])
    return ()


def _findings(header: Dataset, site: _SiteWords) -> Iterator[BodyPartFinding]:
    yield BodyPartFinding(_parts_in(text(header, "BodyPartExamined"), site), "BodyPartExamined")
    for code in items(header, "AnatomicRegionSequence"):
        meaning = anatomy_words.REGION_CODES.get(text(code, "CodeValue"), text(code, "CodeMeaning"))
        yield BodyPartFinding(_parts_in(meaning, site), "AnatomicRegionSequence")
    protocol = _parts_in(text(header, "ProtocolName"), site)
    series = _parts_in(text(header, "SeriesDescription"), site)
    if not _picks_from(protocol, series):
        yield BodyPartFinding(protocol, "ProtocolName")
    yield BodyPartFinding(series, "SeriesDescription")
    # A trauma study named for the spine holds a brain series too, so the series' own words hide the study's.
    for keyword in () if protocol or series else _STUDY_TEXTS:
        yield BodyPartFinding(_parts_in(text(header, keyword), site), keyword)


def _picks_from(protocol: tuple[BodyPart, ...], series: tuple[BodyPart, ...]) -> bool:
    """Whether the series names some of the regions of its protocol, as the brain of a trauma scan does."""
    whole, own = ({BodyPart.HEAD if p in _HEAD_PARTS else p for p in parts} for parts in (protocol, series))
    return bool(own) and own < whole


@lru_cache(maxsize=256)
def _parts_in(written: str, site: _SiteWords) -> tuple[BodyPart, ...]:
    pattern, meanings = _vocabulary(site)
    plain = _plain(written[:256])
    parts: list[BodyPart] = []
    end = 0
    words = list(pattern.finditer(plain))
    bony = any(_BONY_PARTS.intersection(meanings[found[0]]) for found in words)
    for found in words:
        named = meanings[found[0]]
        if bony and found[0] in anatomy_words.QUALIFIERS and named == (BodyPart.CHEST,):
            named = ()
        if parts and named and plain[end : found.start()].strip() in ("TO", "THROUGH", "THRU"):
            parts += _between(parts[-1], named[0])
        parts += named
        end = found.end()
    return tuple(dict.fromkeys(parts))


def _between(first: BodyPart, last: BodyPart) -> tuple[BodyPart, ...]:
    if first not in _TOP_DOWN or last not in _TOP_DOWN:
        return ()
    top, bottom = sorted((_TOP_DOWN.index(first), _TOP_DOWN.index(last)))
    return _TOP_DOWN[top:bottom]


@lru_cache(maxsize=8)
def _vocabulary(site: _SiteWords) -> tuple[re.Pattern[str], dict[str, tuple[BodyPart, ...]]]:
    meanings = {
        phrase.strip(): tuple(map(BodyPart, parts.split()))
        for parts, phrases in anatomy_words.PHRASES.items()
        for phrase in phrases.split(",")
    }
    for word, part in site:
        meanings |= {phrase: (part,) for phrase in (_plain(word), _plain(word.upper())) if phrase}
    # Longest first, so that FEMORAL HEAD is not a head. Scripts without spaces match anywhere.
    phrases = sorted(meanings, key=len, reverse=True)
    spaced = "|".join(re.escape(phrase) for phrase in phrases if phrase[0] < "\u0e00")
    unspaced = "".join(f"|{re.escape(phrase)}" for phrase in phrases if phrase[0] >= "\u0e00")
    return re.compile(rf"(?<![A-Z0-9])(?:{spaced})(?![A-Z0-9]){unspaced}"), meanings


def _plain(written: str) -> str:
    """Capital words without accents, split as in ``AThoraxRoutine``, ``CHEST_5mm`` and ``CTChest``."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", written) if not unicodedata.combining(c))
    split = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", letters)
    return " ".join(re.findall(r"[^\W\d_]+|\d+", split.upper()))
