"""The command sets (PS3.7 sections 9.3 and 10.3), always in Implicit VR Little Endian.

They are packed directly: by way of pydicom datasets, they cost more than moving the image does.
"""

import struct
from dataclasses import dataclass
from typing import Self

from dicomnode.network.errors import ProtocolError

STORE = 0x0001
GET = 0x0010
FIND = 0x0020
MOVE = 0x0021
ECHO = 0x0030
EVENT_REPORT = 0x0100
ACTION = 0x0130
CANCEL = 0x0FFF
RESPONSE = 0x8000

# Of the node's every C-MOVE. Archives pass it on with each object; the AE title that they give is unreliable.
OWN_MOVE_ID = 0xD1C0

_ELEMENT = struct.Struct("<HHI")  # group, element, length
_NO_DATASET = 0x0101
_SOP_CLASS, _FIELD, _MESSAGE_ID, _ANSWERED_ID, _PRIORITY = 0x0002, 0x0100, 0x0110, 0x0120, 0x0700
_DATASET_TYPE, _STATUS, _COMMENT, _SOP_INSTANCE = 0x0800, 0x0900, 0x0902, 0x1000
_REQUESTED_CLASS, _REQUESTED_INSTANCE, _EVENT_TYPE, _ACTION_TYPE = 0x0003, 0x1001, 0x1002, 0x1008
_MOVE_DESTINATION, _COMPLETED, _FAILED, _WARNED = 0x0600, 0x1021, 0x1022, 0x1023
_REMAINING, _ORIGINATOR_ID = 0x1020, 0x1031
_PRIORITIES = {STORE: 0, FIND: 2, GET: 2, MOVE: 2}  # medium and low: fetching gives way to clinical work


def encode_text(text: str, padding: bytes = b"\0") -> bytes:
    """Encode a UID or a short text to an even length. Latin-1 returns whatever bytes a peer had sent."""
    return text.encode("latin-1") + padding * (len(text) % 2)


def decode_text(value: bytes) -> str:
    return value.decode("latin-1").strip("\0 ")


@dataclass(frozen=True)
class Command:
    field: int
    message_id: int  # in a response, that of the request
    sop_class_uid: str
    sop_instance_uid: str = ""
    has_dataset: bool = False
    status: int | None = None
    comment: str = ""
    type_id: int | None = None  # of an action or an event
    move_destination: str = ""
    own_move: bool = False  # of a C-STORE: it is part of a C-MOVE that had OWN_MOVE_ID
    completed: int = 0  # sub-operations of a retrieval, with or without a warning
    failed: int = 0
    remaining: int = 0

    def response(self, status: int, comment: str = "") -> "Command":
        return Command(
            self.field | RESPONSE,
            self.message_id,
            self.sop_class_uid,
            self.sop_instance_uid,
            status=status,
            comment=comment,
            type_id=self.type_id,
        )

    def encode(self) -> bytes:
        numbers = {
            _FIELD: self.field,
            _ANSWERED_ID if self.field & RESPONSE or self.field == CANCEL else _MESSAGE_ID: self.message_id,
            _PRIORITY: _PRIORITIES.get(self.field),
            _ACTION_TYPE if self.field == ACTION else _EVENT_TYPE: self.type_id,
            _DATASET_TYPE: 1 if self.has_dataset else _NO_DATASET,
            _STATUS: self.status,
        }
        values = {tag: number.to_bytes(2, "little") for tag, number in numbers.items() if number is not None}
        values[_REQUESTED_CLASS if self.field == ACTION else _SOP_CLASS] = encode_text(self.sop_class_uid)
        values[_REQUESTED_INSTANCE if self.field == ACTION else _SOP_INSTANCE] = encode_text(
            self.sop_instance_uid
        )
        values[_MOVE_DESTINATION] = encode_text(self.move_destination, b" ")
        values[_COMMENT] = encode_text(self.comment[:64], b" ")
        body = b"".join(
            _ELEMENT.pack(0, tag, len(value)) + value for tag, value in sorted(values.items()) if value
        )
        return _ELEMENT.pack(0, 0, 4) + len(body).to_bytes(4, "little") + body

    @classmethod
    def decode(cls, encoded: bytes) -> Self:
        values, offset = {}, 0
        while offset + _ELEMENT.size <= len(encoded):
            group, tag, length = _ELEMENT.unpack_from(encoded, offset)
            offset += _ELEMENT.size + length
            if group == 0:
                values[tag] = encoded[offset - length : offset]
        numbers = {tag: int.from_bytes(value, "little") for tag, value in values.items() if len(value) == 2}
        field = numbers.get(_FIELD, 0)
        message_id = numbers.get(_ANSWERED_ID if field & RESPONSE else _MESSAGE_ID)
        if offset != len(encoded) or not field or message_id is None or _DATASET_TYPE not in numbers:
            raise ProtocolError("found a command that is cut short, or lacks its type or its message ID")
        return cls(
            field,
            message_id,
            decode_text(values.get(_SOP_CLASS, b"")),
            decode_text(values.get(_SOP_INSTANCE, b"")),
            numbers[_DATASET_TYPE] != _NO_DATASET,
            numbers.get(_STATUS),
            decode_text(values.get(_COMMENT, b"")[:256]),
            numbers.get(_EVENT_TYPE),
            own_move=numbers.get(_ORIGINATOR_ID) == OWN_MOVE_ID,
            completed=numbers.get(_COMPLETED, 0) + numbers.get(_WARNED, 0),
            failed=numbers.get(_FAILED, 0),
            remaining=numbers.get(_REMAINING, 0),
        )
