"""Bringing one series from an archive into the inbox."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from dicomnode.network import archive, status
from dicomnode.network.errors import Declined, NetworkError, Unreachable
from dicomnode.network.incoming import IncomingObject
from dicomnode.network.link import STOPPING
from dicomnode.network.part10 import series_of
from dicomnode.receiving import inbox
from dicomnode.receiving.receiver import Arrived, Ended
from dicomnode.records.folder import DataFolder
from dicomnode.settings.network import Destination
from dicomnode.settings.node import NodeSection
from engine.errors import DicomnodeError

_LEEWAY, _LARGEST_SERIES = 1000, 30_000  # a series can grow after it was listed
_LONGEST_PAUSE = 5.0  # inside a C-GET, or the archive would give up. The rest is made up between series.


class WrongSeries(DicomnodeError):
    """The archive sent something that was not asked for."""


class NoRoom(DicomnodeError):
    """The inbox cannot take more for now."""


@dataclass
class Transfer:
    folder: DataFolder
    node: NodeSection
    source: Destination
    study_uid: str
    series_uid: str
    images: int | None  # as the archive listed it
    rate: float | None
    space_to_leave: int
    announce: Callable[[Arrived | Ended], None]
    stop: threading.Event
    received: int = 0

    def run(self, *, move_first: bool) -> str:
        """Return the service that brought it. With `retrieve: auto`, the other follows one that fails."""
        services = {"get": ("C-GET", self._get), "move": ("C-MOVE", self._move)}
        order = ["move", "get"] if move_first else ["get", "move"]
        failures: list[str] = []
        for key in order if self.source.retrieve == "auto" else [self.source.retrieve]:
            name, bring = services[key]
            try:
                bring()
            except NetworkError as error:
                if isinstance(error, Unreachable) and not failures:
                    raise
                failures.append(f"{name}: {error}")
            else:
                return name
            if self.stop.is_set():
                raise Unreachable(STOPPING)
        raise Declined("; ".join(failures))

    def _get(self) -> None:
        association, started, whole = uuid.uuid4().hex, time.monotonic(), False
        self.received = 0

        def store(incoming: IncomingObject) -> int:
            if self.stop.is_set():
                raise NetworkError(STOPPING)
            if self.folder.free_bytes() < self.space_to_leave:
                raise NoRoom("the disk is short of space, which is kept for live traffic")
            try:
                origin = (self.source.ae_title, self.source.host)
                name = inbox.store(self.folder.inbox, self._checked(incoming), *origin, fetched=True)
            except OSError as error:
                raise NoRoom(f"an image could not be written: {error.strerror}") from None
            self.announce(Arrived(name, association))
            self.received += 1
            if self.rate:
                self.stop.wait(min(started + self.received / self.rate - time.monotonic(), _LONGEST_PAUSE))
            return status.SUCCESS

        try:
            uids, most = (self.study_uid, self.series_uid), self.node.limits.max_object_size
            archive.get(self.source, self.node.ae_title, *uids, store, most, self.stop)
            if not self.received:
                raise Declined("it reported success, and sent nothing")
            whole = True
        finally:
            self.announce(Ended(association, whole))

    def _checked(self, incoming: IncomingObject) -> Iterator[memoryview]:
        chunks = incoming.chunks()
        first = next(chunks)
        found, wanted = series_of(first), (self.study_uid, self.series_uid)
        if any(one not in ("", other) for one, other in zip(found, wanted, strict=True)):
            raise WrongSeries(
                "it sent an image of another study or series than was asked for, which was not kept"
            )
        yield first
        yield from chunks

    def _move(self) -> None:
        most = 2 * self.images + _LEEWAY if self.images else _LARGEST_SERIES
        try:
            self.received = archive.move(
                self.source, self.node.ae_title, self.study_uid, self.series_uid, most, self.stop
            )
        except Unreachable:
            raise
        except NetworkError as error:
            raise Declined(f"{error}; {move_hint(self.node)}") from None


def move_hint(node: NodeSection) -> str:
    return f"it must know {node.ae_title} at this node's port {node.port}, and be listed here under `senders`"
