"""Data elements as Explicit VR Little Endian bytes (PS3.5 7.1.2).

A value that came from a file is copied as it is, under a new header. That keeps names exact in every
character set, lets values that break the standard through, and is far quicker than decoding each one.
"""

import struct
from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from engine.reading.attributes import Element, items_of, standard_vr, tag_of

Encoded = dict[int, bytes]  # whole elements, by tag
Value = str | int | bytes | list[Encoded]

_WORD_SIZES = {"AT": 2, "OW": 2, "SS": 2, "US": 2, "FL": 4, "OF": 4, "OL": 4, "SL": 4, "UL": 4}
_WORD_SIZES |= {"FD": 8, "OD": 8, "OV": 8, "SV": 8, "UV": 8}
_LONG_VRS = frozenset(map(str, EXPLICIT_VR_LENGTH_32))
_SHORT_HEADER, _LONG_HEADER = struct.Struct("<HH2sH"), struct.Struct("<HH2s2xI")
_ITEM_HEADER = struct.Struct("<4sI")


def header(tag: int, vr: str, length: int) -> bytes:
    if vr in _LONG_VRS or length > 0xFFFF:
        vr = vr if vr in _LONG_VRS else "UN"  # as PS3.5 6.2.2 prescribes for an overlong value
        return _LONG_HEADER.pack(tag >> 16, tag & 0xFFFF, vr.encode(), length)
    return _SHORT_HEADER.pack(tag >> 16, tag & 0xFFFF, vr.encode(), length)


def pack(tag: int, vr: str, value: bytes) -> bytes:
    if len(value) % 2:
        value += b"\0" if vr in ("UI", "OB", "UN") else b" "
    return header(tag, vr, len(value)) + value


def join(elements: Mapping[int, bytes]) -> bytes:
    return b"".join([elements[tag] for tag in sorted(elements)])


def new(**values: Value) -> Encoded:
    """Encode our own values, by keyword: ASCII text, unsigned shorts, ready bytes or sequence items."""
    encoded = {}
    for keyword, value in values.items():
        tag, vr = _entry(keyword)
        if isinstance(value, list):
            value = _sequence(value)
        elif isinstance(value, int) and vr == "US":
            value = value.to_bytes(2, "little")
        elif not isinstance(value, bytes):
            value = str(value).encode("ascii", "replace")
        encoded[tag] = pack(tag, vr, value)
    return encoded


@cache
def _entry(keyword: str) -> tuple[int, str]:
    tag = int(tag_of(keyword))
    return tag, standard_vr(tag)


def copied(elements: Iterable[Element], codecs: list[str]) -> Encoded:
    """Encode a source's elements, leaving out private ones and group lengths at any depth."""
    encoded = {}
    for found in elements:
        tag = int(found.tag)
        if not tag & 0x10000 and tag & 0xFFFF:
            encoded[tag] = _copy(tag, found, codecs)
    return encoded


class Copier:
    """``copied`` for the images of a series, most of whose values are those of the image before."""

    def __init__(self) -> None:
        self._last: dict[int, tuple[object, bytes]] = {}

    def copy(self, by_tag: Mapping[int, Element], tags: frozenset[int], codecs: list[str]) -> Encoded:
        encoded = {}
        for tag in tags & by_tag.keys():
            found = by_tag[tag]
            if not isinstance(found, RawDataElement):
                encoded[tag] = _copy(tag, found, codecs)
                continue
            written, last = (found.value, found.VR, found.is_little_endian, codecs), self._last.get(tag)
            if last is None or last[0] != written:
                last = self._last[tag] = written, _copy(tag, found, codecs)
            encoded[tag] = last[1]
        return encoded


def copied_items(items: Iterable[Dataset], codecs: list[str]) -> list[Encoded]:
    return [copied(item.values(), codecs) for item in items]


def _copy(tag: int, found: Element, codecs: list[str]) -> bytes:
    vr = standard_vr(tag)
    if vr == "SQ":
        return pack(tag, vr, _sequence(copied_items(items_of(found), codecs)))
    if found.VR not in (None, "UN") and len(str(found.VR)) == 2:
        vr = str(found.VR)
    elif len(vr) != 2:  # the dictionary allows several
        vr = "UN"
    if isinstance(found, DataElement) and not isinstance(found.value, bytes):
        return _encode_decoded(found, codecs)
    value = found.value or b""
    if isinstance(found, RawDataElement) and not found.is_little_endian and found.VR in _WORD_SIZES:
        size = _WORD_SIZES[vr]
        value = np.frombuffer(value, f"u{size}", len(value) // size).byteswap().tobytes()
    return pack(tag, vr, value)


def _encode_decoded(found: DataElement, codecs: list[str]) -> bytes:
    buffer = DicomBytesIO()
    buffer.is_implicit_VR, buffer.is_little_endian = False, True
    write_data_element(buffer, found, codecs)
    return buffer.getvalue()


def _sequence(items: Iterable[Encoded]) -> bytes:
    return b"".join(_ITEM_HEADER.pack(b"\xfe\xff\x00\xe0", len(item)) + item for item in map(join, items))
