"""The preamble and file meta information that make a dataset a DICOM file (PS3.10 section 7.1)."""

import re
import struct
import zlib
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from typing import BinaryIO

from pydicom import uid
from pydicom.filereader import data_element_generator

from dicomnode.network.commands import decode_text, encode_text
from dicomnode.network.errors import Unsendable

IMPLEMENTATION_UID = "2.25.269313205691795914659733457000058724616"
IMPLEMENTATION_NAME = "DICOMNODE"

_HEAD_SIZE = 32 * 1024
_PREAMBLE = bytes(128) + b"DICM"
_ELEMENT = struct.Struct("<HH2sH")  # group, element, VR, length
_VERSION = b"\x02\x00\x01\x00OB\x00\x00\x02\x00\x00\x00\x00\x01"
_SOP_CLASS, _SOP_INSTANCE, _SYNTAX, _IMPLEMENTATION = 0x0002, 0x0003, 0x0010, 0x0012
_META_UIDS = tuple(0x00020000 + element for element in (_SOP_CLASS, _SOP_INSTANCE, _SYNTAX))
_OWN_UIDS, _STUDY_AND_SERIES = (0x00080016, 0x00080018), (0x0020000D, 0x0020000E)


@dataclass(frozen=True)
class FileMeta:
    sop_class_uid: str
    sop_instance_uid: str
    transfer_syntax_uid: str

    def encode(self) -> bytes:
        """Everything in the file before the dataset."""
        body = _VERSION
        for tag, text in (
            (_SOP_CLASS, self.sop_class_uid),
            (_SOP_INSTANCE, self.sop_instance_uid),
            (_SYNTAX, self.transfer_syntax_uid),
            (_IMPLEMENTATION, IMPLEMENTATION_UID),
        ):
            value = encode_text(text)
            body += _ELEMENT.pack(2, tag, b"UI", len(value)) + value
        return _PREAMBLE + _ELEMENT.pack(2, 0, b"UL", 4) + len(body).to_bytes(4, "little") + body


def is_uid(text: str) -> bool:
    """Looser than the standard, which devices break with leading zeros."""
    return re.fullmatch(r"[0-9.]{1,64}", text) is not None


def identify(stream: BinaryIO) -> FileMeta:
    """Say what a file holds, and leave the stream at its dataset.

    The dataset's own UIDs come first: anonymisers leave the old ones in the file meta information, and
    destinations refuse a request that differs from its dataset.
    """
    head = BytesIO(stream.read(_HEAD_SIZE))
    if head.read(len(_PREAMBLE))[128:] != b"DICM":
        raise Unsendable("it is not a DICOM file: it has no DICM prefix")
    meta_class, meta_instance, syntax = _read_meta(head)
    stream.seek(head.tell())
    own_class, own_instance = _read_uids(head, syntax, _OWN_UIDS, _OWN_UIDS[-1])
    sop_class, sop_instance = own_class or meta_class, own_instance or meta_instance
    if not (is_uid(syntax) and is_uid(sop_class) and 0 < len(sop_instance) <= 64):
        raise Unsendable("it lacks a valid SOP Class UID, SOP Instance UID or Transfer Syntax UID")
    return FileMeta(sop_class, sop_instance, syntax)


def series_of(start: memoryview) -> tuple[str, str]:
    """The study and the series that the start of a file names. Each is empty if it cannot be read."""
    head = BytesIO(start[: 4 * _HEAD_SIZE])
    head.seek(len(_PREAMBLE))
    study, series = _read_uids(head, _read_meta(head)[2], _STUDY_AND_SERIES, _STUDY_AND_SERIES[-1])
    return study, series


def _read_meta(head: BinaryIO) -> list[str]:
    return _read_uids(head, uid.ExplicitVRLittleEndian, _META_UIDS, 0x0002FFFF)


def _read_uids(head: BinaryIO, syntax: str, tags: tuple[int, ...], last: int) -> list[str]:
    """Read elements up to a tag, as far as they make sense: a private syntax may be encoded in any way."""
    found = dict.fromkeys(tags, "")
    with suppress(struct.error, zlib.error, EOFError, NotImplementedError, OSError, ValueError):
        if syntax == uid.DeflatedExplicitVRLittleEndian:
            head = BytesIO(zlib.decompressobj(-zlib.MAX_WBITS).decompress(head.read(), _HEAD_SIZE))
        implicit, little = syntax == uid.ImplicitVRLittleEndian, syntax != uid.ExplicitVRBigEndian
        for element in data_element_generator(head, implicit, little, lambda tag, *_: int(tag) > last):
            if (tag := int(element.tag)) in found and isinstance(element.value, bytes):
                found[tag] = decode_text(element.value)
    return list(found.values())
