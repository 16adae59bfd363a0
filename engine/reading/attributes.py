"""Attribute values, read tolerantly and without changing the dataset.

``dataset.PatientID`` validates the element, warns with its value and replaces its bytes by the decoded text.
These functions leave the bytes in place, so they can be copied exactly, and are several times quicker.
"""

import math
import struct
from collections.abc import Sequence
from functools import cache

from pydicom.charset import convert_encodings, decode_bytes
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag, Tag
from pydicom.valuerep import TEXT_VR_DELIMS
from pydicom.values import convert_SQ

from engine.errors import UnreadableImage

Element = DataElement | RawDataElement

# What pydicom and its codecs raise on damaged input.
DAMAGE = (
    ArithmeticError,
    AttributeError,
    BytesLengthException,
    EOFError,
    InvalidDicomError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
)


@cache
def tag_of(keyword: str) -> BaseTag:
    return Tag(keyword)


def element(dataset: Dataset, keyword: str) -> Element | None:
    found: Element | None = dataset.get_item(tag_of(keyword), keep_deferred=True)
    if isinstance(found, RawDataElement) and found.value is None and found.length:
        return dataset[found.tag]  # the caller had pydicom defer reading it
    return found


def encodings(dataset: Dataset) -> list[str]:
    """The Python codecs of the dataset's character set."""
    declared = texts(dataset, "SpecificCharacterSet")
    return convert_encodings(declared or None)


def texts(dataset: Dataset, keyword: str) -> list[str]:
    """The values of a string attribute, without their padding; none if it is absent or empty."""
    found = element(dataset, keyword)
    value = None if found is None else found.value
    if value is None:
        return []
    if isinstance(value, bytes):
        plain = keyword == "SpecificCharacterSet" or (value.isascii() and b"\x1b" not in value)
        value = value.decode("latin-1") if plain else decode_bytes(value, encodings(dataset), TEXT_VR_DELIMS)
    parts = value if isinstance(value, MultiValue) else str(value).split("\\")
    values = [str(part).strip(" \0") for part in parts]
    return values if any(values) else []


def text(dataset: Dataset, keyword: str) -> str:
    return "\\".join(texts(dataset, keyword))


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    """The values of a decimal or integer string; none unless every one is a finite number."""
    try:
        values = [float(value) for value in texts(dataset, keyword)]
    except ValueError:
        return []
    return values if all(map(math.isfinite, values)) else []


def integer(dataset: Dataset, keyword: str, default: int) -> int:
    values = numbers(dataset, keyword)
    return int(values[0]) if values else default


def short(dataset: Dataset, keyword: str, *, signed: bool = False) -> int | None:
    """A 16-bit value, read as ``signed`` says: files often label a negative padding value as unsigned."""
    found = element(dataset, keyword)
    value = None if found is None else found.value
    if isinstance(value, bytes) and len(value) == 2:
        big_endian = isinstance(found, RawDataElement) and not found.is_little_endian
        value = int.from_bytes(value, "big" if big_endian else "little")
    if not isinstance(value, int):
        return None
    return (value + 0x8000) % 0x10000 - 0x8000 if signed else value % 0x10000


@cache
def standard_vr(tag: int) -> str:
    """The dictionary's VR, or ``UN`` for a tag that it lacks."""
    try:
        return dictionary_VR(tag)
    except KeyError:
        return "UN"


def items_of(found: Element | None) -> Sequence[Dataset]:
    """The items of a sequence; none if the element is anything else."""
    if found is None or not found.value or standard_vr(int(found.tag)) != "SQ":
        return []
    if not isinstance(found.value, bytes):
        return found.value if found.VR == "SQ" else []
    # A sequence that a relay relabelled UN is in Implicit VR Little Endian (PS3.5 6.2.2).
    explicit = isinstance(found, RawDataElement) and found.VR == "SQ"
    big_endian = isinstance(found, RawDataElement) and explicit and not found.is_little_endian
    try:
        return list(convert_SQ(found.value, not explicit, not big_endian))
    except DAMAGE as error:
        raise UnreadableImage(f"the sequence {found.tag} is damaged; export the image again") from error


def items(dataset: Dataset, keyword: str) -> Sequence[Dataset]:
    return items_of(element(dataset, keyword))
