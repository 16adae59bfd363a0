"""The ``when`` and ``unless`` of a rule."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, TypeVar

from pydantic import AfterValidator, Field, PlainValidator, model_validator
from pydicom.datadict import dictionary_VR, keyword_dict

from dicomnode.rules.facts import BINARY_NUMBERS, Facts
from dicomnode.rules.values import Pattern, Range
from dicomnode.settings.base import AETitle, Mistake, OneOrMany, Section, closest, one_of
from engine.errors import DicomnodeError
from engine.kernels.body_parts import BodyPart, parse_body_part
from engine.kernels.names import parse_kernel, parse_maker
from engine.kernels.repertoire import Repertoire

T = TypeVar("T")

KINDS = ("soft", "sharp")
MAKERS = ("ge", "philips", "siemens", "canon", "uih")
_DESCRIPTIONS = {
    "series_description": ("SeriesDescription",),
    "study_description": ("StudyDescription",),
    "protocol_name": ("ProtocolName",),
    "description": ("SeriesDescription", "StudyDescription", "ProtocolName"),
}
_NUMBERS = {"DS", "IS", *BINARY_NUMBERS}
_NEITHER_TEXT_NOR_NUMBER = {"AT", "OB", "OD", "OF", "OL", "OV", "OW", "UN", "NO"}


def _body_part(written: object) -> BodyPart:
    try:
        return parse_body_part(str(written))
    except DicomnodeError:
        raise ValueError(one_of(str(written), BodyPart, "a body part")) from None


def kernel_name(written: str) -> str:
    """Check the form of a kernel's name. What it means depends on the image's maker, so it stays as text."""
    expected = "expected one kernel such as B40f or ge:STANDARD, with no wildcards; put several in [ ]"
    if set(written) & set("*?,;|"):
        raise ValueError(expected)
    try:
        parse_kernel(written)
    except DicomnodeError:
        raise ValueError(expected) from None
    return written


def _kernel(written: str) -> str:
    if written.lower() in KINDS:
        return written.lower()
    if ":" not in written and closest(written, KINDS) and parse_kernel(written).kind is None:
        raise ValueError(one_of(written, KINDS, "a kernel written as maker:NAME, or its kind"))
    return kernel_name(written)


def _maker(written: str) -> str:
    maker = parse_maker(written)
    if set(written) & set("*?,;|") or not written or (maker not in MAKERS and closest(maker, MAKERS)):
        raise ValueError(one_of(written, MAKERS, "one maker or a list, by the scanner's own name or as"))
    return maker


def _attribute_test(keywords: str, value: object) -> Pattern | Range:
    if dictionary_VR(keywords.rpartition(".")[2])[:2] in _NUMBERS and value not in ("", "*"):
        return Range.parse(value)
    return Pattern.parse(value)


def _check_keywords(keywords: str) -> None:
    names = keywords.split(".")
    for depth, name in enumerate(names, 1):
        if not name or name not in keyword_dict:
            meant = closest(name, keyword_dict)
            raise ValueError(
                f'found the unknown DICOM keyword "{name}"; expected one from PS3.6, such as StationName'
                + (f'. Did you mean "{meant}"?' if meant else "")
            )
        if keyword_dict[name] < 0x00080000:
            raise ValueError(
                f'found "{name}", which is about the file or its transfer; '
                "expected an attribute of the image (for the sender, use calling_ae)"
            )
        kind = dictionary_VR(name)[:2]
        if (kind == "SQ") != (depth < len(names)) or kind in _NEITHER_TEXT_NOR_NUMBER:
            raise ValueError(
                f'found "{keywords}"; expected an attribute that holds text or numbers, after any sequences '
                "that it is in, as in ProcedureCodeSequence.CodeValue"
            )


def _attributes(written: object) -> dict[str, tuple[Pattern | Range, ...]]:
    if not isinstance(written, dict):
        raise ValueError("expected DICOM keywords with their values, such as {StationName: CT01}")
    tests = {}
    for keywords, value in written.items():
        values = value if isinstance(value, list) and value else [value]
        try:
            _check_keywords(keywords)
            tests[keywords] = tuple(_attribute_test(keywords, each) for each in values)
        except ValueError as error:
            raise Mistake(str(error), keywords) from None
    return tests


AnyOf = Annotated[OneOrMany[T], Field(min_length=1)]
BodyPartName = Annotated[BodyPart, PlainValidator(_body_part)]
Words = Annotated[Pattern, PlainValidator(partial(Pattern.parse, anywhere=True))]


@dataclass(frozen=True)
class Check:
    """One condition, tried on one image."""

    condition: str
    wanted: str
    found: str
    holds: bool

    def __str__(self) -> str:
        return f"{self.condition} is {self.found}" + ("" if self.holds else f"; the rule wants {self.wanted}")


class Conditions(Section):
    """All of them must hold. A condition with several values holds if any does."""

    body_part: AnyOf[BodyPartName] = ()
    kernel: AnyOf[Annotated[str, AfterValidator(_kernel)]] = ()
    maker: AnyOf[Annotated[str, AfterValidator(_maker)]] = ()
    calling_ae: AnyOf[AETitle] = ()
    # One range and no list, since [1, 3] could mean either.
    slice_thickness: Annotated[Range | None, PlainValidator(Range.parse)] = None
    series_description: AnyOf[Words] = ()
    study_description: AnyOf[Words] = ()
    protocol_name: AnyOf[Words] = ()
    description: AnyOf[Words] = ()
    attributes: Annotated[dict[str, tuple[Pattern | Range, ...]], PlainValidator(_attributes)] = Field(
        default_factory=dict
    )

    @model_validator(mode="before")
    @classmethod
    def _keywords_beside_conditions(cls, data: object) -> object:
        """``StationName: CT01`` is short for ``attributes: {StationName: CT01}``."""
        if not isinstance(data, dict) or not isinstance(data.get("attributes", {}), dict):
            return data
        loose = {key: value for key, value in data.items() if _is_keyword(key, cls.model_fields)}
        rest = {key: value for key, value in data.items() if key not in loose}
        if repeated := loose.keys() & rest.get("attributes", {}):
            raise Mistake("expected this keyword once, and it is under attributes too", min(repeated))
        return rest | {"attributes": loose | rest.get("attributes", {})} if loose else data

    def __str__(self) -> str:
        conditions = {name: value for name, value in self if value and name != "attributes"} | self.attributes
        return " and ".join(f"{name} {_alternatives(value)}" for name, value in conditions.items())

    def lists_without_brackets(self) -> list[Pattern]:
        """Patterns such as ``angio, cta``, which YAML reads as one text."""
        tests = [*(getattr(self, condition) for condition in _DESCRIPTIONS), *self.attributes.values()]
        patterns = (test for some in tests for test in some if isinstance(test, Pattern))
        return [pattern for pattern in patterns if re.fullmatch(r'".*,.*"', pattern.text)]

    def covers(self, other: "Conditions") -> bool:
        """Whether these hold wherever the others do, as far as comparing what is written can show."""
        for condition in self.model_fields_set:
            mine, theirs = getattr(self, condition), getattr(other, condition)
            if mine != theirs and not (isinstance(mine, tuple) and theirs and set(theirs) <= set(mine)):
                return False
        return True

    def check(self, facts: Facts, known: Repertoire) -> Iterator[Check]:
        if self.body_part:
            parts = " and ".join(facts.body.parts)
            found = f"{parts} (from {facts.body.decided_by})" if parts else "unknown"
            yield _check("body_part", self.body_part, found, facts.body.parts.__contains__)
        if self.kernel:
            yield self._check_kernel(facts, known)
        if self.maker:
            yield _check("maker", self.maker, facts.maker, facts.maker.__eq__)
        if self.calling_ae:
            caller = facts.calling_ae
            yield _check("calling_ae", self.calling_ae, caller or "unknown", lambda title: title == caller)
        if self.slice_thickness:
            yield _check_values("slice_thickness", (self.slice_thickness,), facts.values("SliceThickness"))
        for condition, keywords in _DESCRIPTIONS.items():
            if patterns := getattr(self, condition):
                texts = ["\\".join(values) for values in map(facts.values, keywords) if values]
                yield _check_values(condition, patterns, texts, whole=False)
        for keyword, tests in self.attributes.items():
            yield _check_values(keyword, tests, facts.values(keyword))

    def _check_kernel(self, facts: Facts, known: Repertoire) -> Check:
        kernel = facts.kernel
        if kernel is None:
            return _check("kernel", self.kernel, "not named in the image", lambda _: False)
        kind, names = known.kind(kernel), (kernel, known.resolve(kernel))
        return _check(
            "kernel",
            self.kernel,
            f"{kernel} ({kind or 'neither soft nor sharp'})",
            lambda name: (
                name == kind if name in KINDS else any(parse_kernel(name, own.maker) == own for own in names)
            ),
        )


def _is_keyword(key: str, conditions: Iterable[str]) -> bool:
    """Whether a key is, or is meant as, a DICOM keyword rather than a condition in the wrong letter case."""
    miscased = any(key.lower().replace("_", "") == name.replace("_", "") for name in conditions)
    return key[:1].isupper() and (key in keyword_dict or not miscased)


def _alternatives(wanted: object) -> str:
    return " or ".join(map(str, wanted)) if isinstance(wanted, tuple) else str(wanted)


def _check(condition: str, wanted: tuple[T, ...], found: str, holds: Callable[[T], bool]) -> Check:
    return Check(condition, _alternatives(wanted), found, any(map(holds, wanted)))


def _check_values(
    condition: str, tests: tuple[Pattern | Range, ...], values: list[str], *, whole: bool = True
) -> Check:
    """With ``whole``, a test may also match all the values at once, with backslashes between them."""
    candidates = [*values, "\\".join(values)] if whole or not values else values
    found = ", ".join(f'"{value}"' for value in values) or "empty"
    return _check(condition, tests, found, lambda test: any(map(test.matches, candidates)))
