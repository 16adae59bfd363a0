"""Messages over an agreed association, as fragments in P-DATA PDUs (PS3.8 section 9.3.5 and annex E).

Fragments are streamed, so memory depends neither on the length of a PDU nor on the size of an object.
"""

import struct
from collections.abc import Iterable

from dicomnode.network import pdu
from dicomnode.network.commands import Command
from dicomnode.network.errors import ProtocolError
from dicomnode.network.link import Link

CHUNK_SIZE = 1024 * 1024  # what is held of an object at a time; a CT slice fits

_PDV = struct.Struct(">IBB")  # length of the rest, context ID, flags
_COMMAND, _LAST = 1, 2
_MAX_COMMAND_LENGTH = 16 * 1024
_MAX_ATTRIBUTES_LENGTH = 16 * 1024 * 1024


class Channel:
    def __init__(self, link: Link, own_max_pdu: int, peer_max_pdu: int) -> None:
        self.link = link
        self.context_id = 0  # of the message being read
        self._max_pdu = own_max_pdu
        # Zero means no limit. DCMTK aborts on a fragment of odd length.
        self._fragment_size = (min(peer_max_pdu or CHUNK_SIZE, CHUNK_SIZE) - _PDV.size) & ~1
        if self._fragment_size <= 0:
            raise ProtocolError(f"the peer takes PDUs of {peer_max_pdu} bytes at most, which hold no data")
        self._pdu_left = 0
        self._fragment_left = 0
        self._last_fragment = True

    @property
    def in_dataset(self) -> bool:
        """Whether some of the current message's dataset is still to be read."""
        return bool(self._fragment_left) or not self._last_fragment

    def has_data(self, seconds: float) -> bool:
        """Whether the next message begins within this time."""
        return bool(self._pdu_left) or self.link.has_data(seconds)

    def read_command(self) -> Command | None:
        """Return the next command, or None if the peer asks to release the association."""
        if not self._pdu_left and self._start_pdu(pdu.Kind.DATA, pdu.Kind.RELEASE_RQ) is not pdu.Kind.DATA:
            return None
        self.context_id, self._last_fragment = 0, False
        encoded = b""
        while not self._last_fragment:
            length = self._start_fragment(_COMMAND)
            if len(encoded) + length > _MAX_COMMAND_LENGTH:
                raise ProtocolError(f"found a command of more than {_MAX_COMMAND_LENGTH} bytes")
            encoded += self.link.read(length)
        command = Command.decode(encoded)
        self._last_fragment = not command.has_dataset
        return command

    def read_dataset_into(self, target: memoryview) -> int:
        """Fill the target with the next bytes of the dataset, or as many as are left. Return their number."""
        filled = 0
        while self.in_dataset and filled < len(target):
            if not self._fragment_left:
                self._fragment_left = self._start_fragment(0)
            size = min(self._fragment_left, len(target) - filled)
            self.link.read_into(target[filled : filled + size])
            self._fragment_left -= size
            filled += size
        return filled

    def read_attributes(self) -> bytes:
        """The whole dataset of a message that is no stored object, such as a match or a report."""
        encoded, buffer = bytearray(), memoryview(bytearray(_MAX_COMMAND_LENGTH))
        while self.in_dataset:
            encoded += buffer[: self.read_dataset_into(buffer)]
            if len(encoded) > _MAX_ATTRIBUTES_LENGTH:
                raise ProtocolError(f"found a message of more than {_MAX_ATTRIBUTES_LENGTH} bytes")
        return bytes(encoded)

    def write_message(self, context_id: int, command: Command, dataset: Iterable[bytes] = ()) -> None:
        """Send a command and its dataset, whose pieces must each have an even length."""
        parts = self._frame(context_id, _COMMAND, command.encode(), last=True)
        pieces = iter(dataset)
        piece = next(pieces, b"")
        while following := next(pieces, b""):
            self.link.write(b"".join(parts + self._frame(context_id, 0, piece, last=False)))
            parts, piece = [], following
        self.link.write(b"".join(parts + self._frame(context_id, 0, piece, last=True)))

    def _frame(self, context_id: int, flags: int, data: bytes, *, last: bool) -> list[bytes | memoryview]:
        def header(length: int, flags: int) -> bytes:
            return pdu.HEADER.pack(pdu.Kind.DATA, _PDV.size + length) + _PDV.pack(
                length + 2, context_id, flags
            )

        view, size = memoryview(data), self._fragment_size
        fragments = [view[start : start + size] for start in range(0, len(view), size)]
        parts: list[bytes | memoryview] = [header(size, flags)] * (2 * len(fragments))
        parts[1::2] = fragments
        if fragments:
            parts[-2] = header(len(fragments[-1]), flags | _LAST if last else flags)
        return parts

    def _start_pdu(self, *expected: pdu.Kind) -> pdu.Kind:
        kind, self._pdu_left = pdu.read_header(self.link, self._max_pdu, *expected)
        return kind

    def _start_fragment(self, expected: int) -> int:
        if not self._pdu_left:
            self._start_pdu(pdu.Kind.DATA)
        length, context_id, flags = _PDV.unpack(self.link.read(_PDV.size))
        self._pdu_left -= 4 + length
        if length < 2 or self._pdu_left < 0:
            raise ProtocolError("found a fragment whose length does not fit its PDU")
        if flags & _COMMAND != expected or self.context_id not in (0, context_id):
            raise ProtocolError("found a fragment that does not belong to the message being read")
        self.context_id, self._last_fragment = context_id, bool(flags & _LAST)
        return int(length) - 2
