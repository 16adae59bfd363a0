"""The server for C-ECHO, C-STORE and commitment reports. Its own thread only accepts connections."""

import logging
import select
import socket
import threading
import time
from collections.abc import Callable
from typing import Self

from dicomnode.network import pdu
from dicomnode.network.access import plain_address
from dicomnode.network.commitment import Report
from dicomnode.network.errors import NetworkError
from dicomnode.network.incoming import Association, IncomingObject, Listener
from dicomnode.network.link import Link
from dicomnode.network.session import ServerSettings, Session, log_fault
from dicomnode.network.slots import Slots

__all__ = ["Association", "IncomingObject", "Listener", "Server", "ServerSettings"]

log = logging.getLogger(__name__)

_BACKLOG = 1024
_PAUSE_SECONDS = 0.5  # after running out of descriptors or threads
_STOP_SECONDS = 10.0


class Server:
    """``settings`` is called for each new connection, from that connection's thread."""

    port: int  # known once started

    def __init__(
        self,
        settings: Callable[[], ServerSettings],
        listener: Listener,
        reported: Callable[[Report], None] = lambda _: None,
    ) -> None:
        self._reported = reported
        self._settings = settings
        self._listener = listener
        self._slots = Slots()
        self._stopping = threading.Event()
        self._threads: set[threading.Thread] = set()
        self._acceptor = threading.Thread(target=self._accept_all, name="dicom-accept", daemon=True)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def start(self) -> None:
        settings = self._settings()
        ipv6 = ":" in settings.host
        try:
            self._socket = socket.create_server(
                (settings.host, settings.port),
                family=socket.AF_INET6 if ipv6 else socket.AF_INET,
                backlog=_BACKLOG,
                dualstack_ipv6=ipv6,  # so that "::" takes IPv4 senders too
            )
        except (OSError, ValueError) as error:
            raise NetworkError(
                f"Cannot listen on {settings.host} port {settings.port}: {error}. Another program may have "
                "the port, or `node.host` is no address of this machine. A port below 1024 needs privileges."
            ) from None
        self._socket.setblocking(False)
        self.port = self._socket.getsockname()[1]
        self._alarm, self._bell = socket.socketpair()
        self._acceptor.start()

    def stop(self) -> None:
        """Close the port and abort every association. An object that has arrived whole is answered first."""
        if not self._acceptor.is_alive():
            return
        self._stopping.set()
        self._bell.close()
        self._acceptor.join()
        self._alarm.close()
        self._socket.close()
        self._slots.interrupt_all()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads.copy():
            thread.join(max(0.0, deadline - time.monotonic()))

    def _accept_all(self) -> None:
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        poller.register(self._alarm, select.POLLIN)
        while poller.poll() and not self._stopping.is_set():
            try:
                self._accept()
            except (BlockingIOError, ConnectionError):
                continue  # the peer was gone before its turn
            except (OSError, RuntimeError) as error:
                log.error("Cannot take a connection: %s", error)
                self._stopping.wait(_PAUSE_SECONDS)

    def _accept(self) -> None:
        connection, peer = self._socket.accept()
        link, address = Link(connection), plain_address(peer[0])
        thread = threading.Thread(target=self._serve, args=(link, address), name="dicom-receive", daemon=True)
        self._slots.enter(link, address)
        self._threads.add(thread)
        try:
            thread.start()
        except RuntimeError:
            self._forget(link, thread)
            link.close()
            raise

    def _serve(self, link: Link, address: str) -> None:
        farewell = pdu.ABORT
        try:
            farewell = Session(
                link, address, self._settings(), self._listener, self._slots, self._reported
            ).run()
        except Exception as error:  # noqa: BLE001
            # The boundary of the thread: whatever failed, the peer is told and its slot is freed.
            log_fault(f"serving {address}", error)
        finally:
            self._slots.give_up(link, address)
            link.close(farewell, linger=True)
            self._forget(link, threading.current_thread())

    def _forget(self, link: Link, thread: threading.Thread) -> None:
        self._slots.leave(link)
        self._threads.discard(thread)
