"""The receiver's process. It parses nothing and touches no database, so nothing slows a sender."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dicomnode.network import status
from dicomnode.network.scp import Association, IncomingObject, Server, ServerSettings
from dicomnode.receiving import inbox
from dicomnode.records.folder import DataFolder
from dicomnode.service.child import Link
from dicomnode.settings.network import Destination
from engine.errors import DicomnodeError

if TYPE_CHECKING:
    from dicomnode.settings import Settings

_REFUSALS_A_MINUTE = 30  # audited for each address, so that a stranger cannot fill the disk with rows


@dataclass(frozen=True)
class Orders:
    """From the node: first at the start, then whenever something in it changes."""

    folder: DataFolder
    server: ServerSettings
    needed_space: int  # bytes that must be free to take another object


def orders_for(settings: "Settings", folder: DataFolder, needed_space: int) -> Orders:
    node = settings.node
    peers = [one for one in settings.destinations.values() if isinstance(one, Destination)]
    server = ServerSettings(
        ae_title=node.ae_title,
        host=node.host,
        port=node.port,
        senders=settings.senders,
        reporters=[one for one in peers if one.commitment],
        tls=node.tls,
        limits=node.limits,
    )
    return Orders(folder, server, needed_space)


@dataclass(frozen=True)
class Listening:
    pass


@dataclass(frozen=True)
class CannotListen:
    reason: str


@dataclass(frozen=True)
class Arrived:
    name: str
    association: str | None = None  # None for a file that was found in the inbox after a crash


@dataclass(frozen=True)
class Ended:
    association: str
    whole: bool  # released, with nothing refused


@dataclass(frozen=True)
class Refused:
    address: str
    sender: str
    reason: str
    disk: bool = False  # the fault is the node's own


class _Listener:
    def __init__(self, link: Link, orders: Orders) -> None:
        self.orders = orders
        self._link = link
        self._short: set[str] = set()  # open associations that have had an object refused
        self._refusals: Counter[str] = Counter()
        self._minute = 0

    def store(self, association: Association, incoming: IncomingObject) -> int:
        folder = self.orders.folder
        first_failure = association.id not in self._short
        self._short.add(association.id)  # and so it stays, however this fails
        try:
            free, needed = folder.free_bytes(), self.orders.needed_space
            if free >= needed:
                origin = (association.calling_ae, association.address)
                name = inbox.store(folder.inbox, incoming.chunks(), *origin, fetched=incoming.own_move)
                if first_failure:
                    self._short.discard(association.id)
                self._link.send(Arrived(name, association.id))
                return status.SUCCESS
            reason = f"the disk has {free // 10**6} MB free, and {needed // 10**6} MB must stay free"
        except OSError as error:
            reason = f"the object could not be written: {error.strerror}"
        if first_failure:
            self.refused(association.address, association.calling_ae, f"{reason} (status A700)", disk=True)
        return status.OUT_OF_RESOURCES

    def ended(self, association: Association, released: bool) -> None:
        self._link.send(Ended(association.id, released and association.id not in self._short))
        self._short.discard(association.id)

    def refused(self, address: str, calling_ae: str, reason: str, *, disk: bool = False) -> None:
        if self._minute != (minute := int(time.monotonic() // 60)):
            self._minute, self._refusals = minute, Counter()
        self._refusals[address] += 1
        if self._refusals[address] <= _REFUSALS_A_MINUTE:
            self._link.send(Refused(address, calling_ae, reason, disk))


def run(link: Link) -> None:
    messages = iter(link)
    orders = next(messages, None)
    if orders is None:
        return
    listener = _Listener(link, orders)
    inbox.clear_partial(orders.folder.inbox)
    server = Server(lambda: listener.orders.server, listener, link.send)
    try:
        server.start()
    except DicomnodeError as error:
        link.send(CannotListen(str(error)))
        return
    link.send(Listening())
    for orders in messages:
        listener.orders = orders
    server.stop()
