"""Comparing the pixels of two copies of an image, in a process that a codec is free to crash."""

import queue
import signal
from pathlib import Path

from dicomnode.receiving.inbox import PREAMBLE
from dicomnode.service.child import Link
from dicomnode.service.children import Child, Exited
from engine.reading import iter_slices, pixel_digest, read_dataset

_TRIES = 3  # one death may be no fault of the file
_SECONDS, _SECONDS_A_MEGABYTE = 10, 1
_BLOCK = 1 << 20


class Digests:
    """The node's side. The process starts when it is first needed."""

    def __init__(self, claim: int) -> None:
        self._replies: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._child = Child(__name__, claim, self._replies.put)

    def of(self, path: Path, *, strict: bool = False) -> str | None:
        """The digest of a file's pixels. None if they cannot be decoded, or, if strict, be made into HU."""
        for _ in range(_TRIES):
            if not self._child.running:
                self._child.start()
            self._child.send((path, strict))
            reply = self._replies.get()
            if not isinstance(reply, Exited):
                return str(reply) or None
            self._child.forget()
        return None

    def stop(self) -> None:
        if self._child.running:
            self._child.stop()
            self._replies.get()  # its Exited, which must not pass for a later answer


def same_bytes(first: Path, second: Path) -> bool:
    """Whether two received files are equal but for who sent them. Most resends need no more than this."""
    with first.open("rb") as one, second.open("rb") as other:
        one.seek(PREAMBLE)
        other.seek(PREAMBLE)
        while (block := one.read(_BLOCK)) == other.read(_BLOCK):
            if not block:
                return True
    return False


def run(link: Link) -> None:
    for path, strict in link:
        try:
            signal.alarm(_SECONDS + _SECONDS_A_MEGABYTE * (path.stat().st_size >> 20))  # ends a stuck codec
            dataset = read_dataset(path)
            if strict:
                next(iter_slices(dataset))
            link.send(pixel_digest(dataset))
        except Exception:  # noqa: BLE001 - the process boundary: whatever the cause, it cannot be decoded
            link.send("")
        signal.alarm(0)
