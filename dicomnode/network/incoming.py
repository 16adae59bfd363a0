"""What the server hands to its listener."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from dicomnode.network.channel import Channel
from dicomnode.network.errors import ObjectTooLarge, ProtocolError
from dicomnode.network.part10 import FileMeta

_OVERRUN = 64 * 1024 * 1024  # read past the size limit to answer with a status; beyond that, abort


@dataclass(frozen=True)
class Association:
    id: str
    calling_ae: str
    called_ae: str
    address: str


class IncomingObject:
    """An object that is still on the wire. Its bytes can be read once, and only inside ``Listener.store``.

    The UIDs are the peer's own text, of 64 characters at most: never build a path from them.
    """

    def __init__(
        self, meta: FileMeta, channel: Channel, buffer: memoryview, max_size: int, own_move: bool = False
    ) -> None:
        self.own_move = own_move
        self.sop_class_uid = meta.sop_class_uid
        self.sop_instance_uid = meta.sop_instance_uid
        self.transfer_syntax_uid = meta.transfer_syntax_uid
        self.size = 0  # bytes of the dataset read so far
        self._meta = meta
        self._channel = channel
        self._buffer = buffer
        self._max_size = max_size

    def chunks(self) -> Iterator[memoryview]:
        """Yield the object as a Part 10 file. A chunk is valid until the next, and a CT slice is one chunk.

        Raises NetworkError if the object does not arrive whole.
        """
        header = self._meta.encode()
        start = len(header)
        self._buffer[:start] = header
        while self._channel.in_dataset:
            end = start + self._read(start)
            if self.size > self._max_size:
                raise ObjectTooLarge(self._too_large())
            yield self._buffer[:end]
            start = 0

    def save(self, path: Path) -> int:
        """Write a new private Part 10 file, unsynced, and return its size. A failure leaves none."""
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with os.fdopen(descriptor, "wb") as stream:
                return sum(stream.write(chunk) for chunk in self.chunks())
        except BaseException:
            path.unlink()
            raise

    def discard(self) -> None:
        """Pass over whatever is left, so that the answer and the next message can follow."""
        while self._channel.in_dataset:
            self._read(0)
            if self.size > self._max_size + _OVERRUN:
                raise ProtocolError(self._too_large())

    def _read(self, start: int) -> int:
        self._channel.link.renew()  # the time that the listener took is not the sender's
        size = self._channel.read_dataset_into(self._buffer[start:])
        self.size += size
        return size

    def _too_large(self) -> str:
        return f"an object is larger than the {self._max_size} bytes of `limits.max_object_size`"


class Listener(Protocol):
    """Called from one thread for each association, so from several at once."""

    def store(self, association: Association, incoming: IncomingObject) -> int:
        """Read the object, or leave it, and return the status that the sender gets.

        Let a NetworkError pass. An OSError is answered with A700, and any other error with 0110.
        """

    def ended(self, association: Association, released: bool) -> None:
        """Called once for each accepted association, after its last ``store``."""

    def refused(self, address: str, calling_ae: str, reason: str) -> None:
        """A peer was turned away, or broke a limit or the protocol. The texts are safe to print."""
