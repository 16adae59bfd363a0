"""A connection, plain or TLS, on which every wait has a deadline and can be interrupted."""

import select
import socket
import ssl
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Protocol, TypeVar

from dicomnode.network.errors import NetworkError, Silence, TlsError

T = TypeVar("T")

STOPPING = "the node is stopping"
_STOP_CHECK_SECONDS = 0.2
_LINGER_SECONDS = 1.0
_READ_AHEAD = 64 * 1024
_PROGRESS = 16 * 1024  # bytes that renew a sustained deadline; a slower trickle counts as a stall
_NOT_TLS_FAULTS = ("UNEXPECTED_EOF_WHILE_READING", "HTTP_REQUEST")  # how health probes end
_QUICKACK: int | None = getattr(socket, "TCP_QUICKACK", None)  # Linux only


class Stop(Protocol):
    """An event from ``threading`` or ``multiprocessing``."""

    def is_set(self) -> bool: ...


class Link:
    """One thread uses a link; another may call ``interrupt`` and ``waited``."""

    def __init__(self, connection: socket.socket, stop: Stop | None = None) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._stop = stop
        self._tcp = connection.family != socket.AF_UNIX
        self._buffer = memoryview(bytearray(_READ_AHEAD))
        self._unread = self._buffer[:0]
        self._replacing = threading.Lock()  # keeps `interrupt` off a socket that is being wrapped or closed
        self._interruption = ""
        self._waiting = False
        self._half_written = False
        self.allow(0, "")
        if self._tcp:
            with suppress(OSError):  # already reset by the peer: the first read will say so
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def allow(self, seconds: float, awaited: str, *, sustained: bool = False) -> None:
        """Set the deadline for what follows. A sustained one starts afresh as long as bytes keep moving."""
        self._seconds, self._awaited, self._sustained = seconds, awaited, sustained
        self.renew()

    def renew(self) -> None:
        self._since, self._moved = time.monotonic(), 0

    def waited(self) -> float:
        """For how many seconds the peer has kept this link waiting without progress."""
        return time.monotonic() - self._since if self._waiting else 0.0

    def interrupt(self, reason: str) -> None:
        """Make the next read fail. An answer that is being prepared can still be written."""
        self._interruption = reason
        with self._replacing, suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RD)  # SSLSocket's own would drop the encryption

    def start_tls(self, make_context: Callable[[], ssl.SSLContext], server_name: str | None = None) -> None:
        """Shake hands: as the client if the server's name is given, else as the server."""
        try:
            context = make_context()
        except ValueError as error:
            raise TlsError(f"the node's TLS files cannot be used: {error}") from None

        def wrap() -> ssl.SSLSocket:
            with self._replacing:
                self._socket = context.wrap_socket(
                    self._socket, not server_name, do_handshake_on_connect=False, server_hostname=server_name
                )
                return self._socket

        self._attempt(self._attempt(wrap, select.POLLIN).do_handshake, select.POLLIN)

    def await_data(self) -> None:
        if not self._unread:
            self._unread = self._buffer[: self._receive(self._buffer)]

    def has_data(self, seconds: float) -> bool:
        """Whether anything arrives within this time. Unlike a read, silence is no failure."""
        self.allow(seconds, "a message")
        try:
            self.await_data()
        except Silence:
            return False
        return True

    def read(self, size: int) -> bytes:
        if size <= len(self._unread):
            data, self._unread = self._unread[:size], self._unread[size:]
        else:
            data = memoryview(bytearray(size))
            self.read_into(data)
        return bytes(data)

    def read_into(self, target: memoryview) -> None:
        """Fill the target. Long stretches go straight from the socket into it."""
        while target:
            if not self._unread and len(target) >= _READ_AHEAD:
                size = self._receive(target)
            else:
                self.await_data()
                size = min(len(target), len(self._unread))
                target[:size], self._unread = self._unread[:size], self._unread[size:]
            target = target[size:]

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        self._half_written = True
        while rest:
            rest = rest[self._send(rest) :]
        self._half_written = False

    def close(self, farewell: bytes = b"", *, linger: bool = False) -> None:
        """Close without fail. Lingering lets a peer that is still writing read our last words first."""
        with suppress(OSError):
            if farewell and not self._half_written:  # or the peer would take it for the rest of an image
                self._socket.send(farewell)
            if isinstance(self._socket, ssl.SSLSocket) and self._socket.version():
                self._socket.unwrap()
        if linger:
            self.allow(_LINGER_SECONDS, "the peer to close")
            with suppress(OSError, NetworkError):
                self._socket.shutdown(socket.SHUT_WR)
                while True:
                    self._receive(self._buffer)
        with self._replacing:
            self._socket.close()

    def _receive(self, target: memoryview) -> int:
        self._check()
        size = self._attempt(lambda: self._socket.recv_into(target), select.POLLIN)
        if not size:
            raise NetworkError(
                self._interruption or f"the connection was closed while waiting for {self._awaited}"
            )
        return self._count(size)

    def _send(self, data: memoryview) -> int:
        return self._count(self._attempt(lambda: self._socket.send(data), select.POLLOUT))

    def _count(self, size: int) -> int:
        self._moved += size
        if self._sustained and self._moved >= _PROGRESS:
            self.renew()
        return size

    def _attempt(self, operation: Callable[[], T], event: int) -> T:
        while True:
            try:
                return operation()
            except BlockingIOError:
                self._wait(event)
            except ssl.SSLWantReadError:
                self._wait(select.POLLIN)
            except ssl.SSLWantWriteError:
                self._wait(select.POLLOUT)
            except OSError as error:
                raise self._explain(error) from None

    def _wait(self, event: int) -> None:
        if self._tcp and _QUICKACK and event == select.POLLIN:
            # A peer with Nagle's algorithm on holds back the rest of a message until we acknowledge its
            # start, which the kernel would delay by 40 ms. The option does not last, so it is set each time.
            with suppress(OSError):
                self._socket.setsockopt(socket.IPPROTO_TCP, _QUICKACK, 1)
        poller = select.poll()
        poller.register(self._socket, event)
        self._waiting = True
        try:
            while not poller.poll(1000 * min(self._check(), _STOP_CHECK_SECONDS)):
                pass
        finally:
            self._waiting = False

    def _check(self) -> float:
        """Return the seconds left, or raise if there is a reason to give up."""
        if self._interruption or (self._stop and self._stop.is_set()):
            raise NetworkError(self._interruption or STOPPING)
        left = self._since + self._seconds - time.monotonic()
        if left <= 0:
            raise Silence(f"gave up after waiting {self._seconds:g} s for {self._awaited}")
        return left

    def _explain(self, error: OSError) -> NetworkError:
        if self._interruption:
            return NetworkError(self._interruption)
        if isinstance(error, ssl.SSLCertVerificationError):
            return TlsError(
                f"the peer's TLS certificate was not accepted ({error.verify_message}); it must be current, "
                "signed by the authority in `ca` and, for a destination, name its `host` or `server_name`"
            )
        if type(error) is ssl.SSLError and error.reason and error.reason not in _NOT_TLS_FAULTS:
            return TlsError(
                f"TLS failed ({error.reason.lower().replace('_', ' ')}); both ends must use TLS 1.2 or "
                "later, each with a certificate that the other trusts"
            )
        return NetworkError(f"the connection was lost while waiting for {self._awaited} ({error.strerror})")


def connect(host: str, port: int, seconds: float, stop: Stop | None) -> Link:
    """Connect within the time. A thread does it, since a name look-up cannot be timed or interrupted."""
    attempt: Future[socket.socket] = Future()

    def dial() -> None:
        try:
            attempt.set_result(socket.create_connection((host, port), seconds))
        except (OSError, UnicodeError) as error:
            attempt.set_exception(error)

    threading.Thread(target=dial, name="dicom-connect", daemon=True).start()
    deadline = time.monotonic() + seconds
    while not wait([attempt], min(seconds, _STOP_CHECK_SECONDS)).done:
        stopping = stop is not None and stop.is_set()
        if stopping or time.monotonic() >= deadline:
            attempt.add_done_callback(lambda late: None if late.exception() else late.result().close())
            raise NetworkError(STOPPING if stopping else f"no connection after {seconds:g} s")
    if error := attempt.exception():
        raise NetworkError(f"cannot connect ({error}); check that it is running, and its host and port")
    return Link(attempt.result(), stop)
