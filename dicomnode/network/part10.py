"""The preamble and file meta information that make a dataset a DICOM file (PS3.10 section 7.1)."""

import struct
from dataclasses import dataclass
from typing import BinaryIO

from pydicom.filereader import data_element_generator

from dicomnode.network.commands import decode_text, encode_text
from dicomnode.network.errors import Unsendable

IMPLEMENTATION_UID = "2.25.269313205691795914659733457000058724616"
IMPLEMENTATION_NAME = "DICOMNODE"

_PREAMBLE = bytes(128) + b"DICM"
_ELEMENT = struct.Struct("<HH2sH")  # group, element, VR, length
_VERSION = b"\x02\x00\x01\x00OB\x00\x00\x02\x00\x00\x00\x00\x01"
_SOP_CLASS, _SOP_INSTANCE, _SYNTAX, _IMPLEMENTATION = 0x0002, 0x0003, 0x0010, 0x0012


@dataclass(frozen=True)
class FileMeta:
    sop_class_uid: str
    sop_instance_uid: str
    transfer_syntax_uid: str

    def encode(self) -> bytes:
        """Everything in the file before the dataset."""
        body = _VERSION
        for tag, uid in (
            (_SOP_CLASS, self.sop_class_uid),
            (_SOP_INSTANCE, self.sop_instance_uid),
            (_SYNTAX, self.transfer_syntax_uid),
            (_IMPLEMENTATION, IMPLEMENTATION_UID),
        ):
            value = encode_text(uid)
            body += _ELEMENT.pack(2, tag, b"UI", len(value)) + value
        return _PREAMBLE + _ELEMENT.pack(2, 0, b"UL", 4) + len(body).to_bytes(4, "little") + body


def read_file_meta(stream: BinaryIO) -> FileMeta:
    """Read up to the dataset, and leave the stream there."""
    if stream.read(len(_PREAMBLE))[128:] != b"DICM":
        raise Unsendable("it is not a DICOM file: it has no DICM prefix")
    elements = data_element_generator(stream, False, True, stop_when=lambda tag, vr, length: tag >> 16 != 2)
    try:
        values = {element.tag.element: element.value for element in elements}
    except (struct.error, EOFError, NotImplementedError) as error:
        raise Unsendable(f"its file meta information is damaged ({error})") from None
    uids = [decode_text(values.get(tag) or b"") for tag in (_SOP_CLASS, _SOP_INSTANCE, _SYNTAX)]
    if not all(0 < len(uid) <= 64 and uid.isascii() for uid in uids):
        raise Unsendable("its file meta information lacks a valid SOP class, SOP instance or transfer syntax")
    return FileMeta(*uids)
