"""The node's side of its child processes: start one, hear from it, and start it again when it dies."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from dicomnode.service.child import Link

Post = Callable[[Callable[[], None]], None]  # runs a function on the node's main thread

_STABLE_SECONDS = 30  # a child that dies younger than this waits longer for each new start


@dataclass(frozen=True)
class Exited:
    """The last message from a child."""

    code: int

    def __str__(self) -> str:
        if self.code == -signal.SIGALRM:
            return "it stopped making progress"
        return (
            f"signal {-self.code}, {signal.strsignal(-self.code)}"
            if self.code < 0
            else f"exit code {self.code}"
        )


class Child:
    """Runs ``run(link)`` of a module in a process of its own, and hands its messages to ``deliver``."""

    def __init__(self, module: str, claim: int, deliver: Callable[[object], None]) -> None:
        self._module = module
        self._claim = claim  # the child shares the data folder's lock, so no new node starts beside it
        self._deliver = deliver
        self._process: subprocess.Popen[bytes] | None = None
        self._started = self._next_start = self._pause = 0.0

    @property
    def running(self) -> bool:
        """True from ``start`` until its owner has seen ``Exited`` and called ``forget``."""
        return self._process is not None

    @property
    def pid(self) -> int | None:
        return None if self._process is None else self._process.pid

    @property
    def due(self) -> bool:
        return not self.running and time.monotonic() >= self._next_start

    def start(self) -> None:
        """Call from the main thread: the child dies with the thread that started it."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            arguments = [self._module, str(theirs.fileno()), str(os.getpid())]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "dicomnode.service.child", *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), self._claim),
            )
            self._link = Link(ours.detach())
        self._started = time.monotonic()
        self._listener = threading.Thread(target=self._listen, args=(self._process, self._link), daemon=True)
        self._listener.start()

    def send(self, message: object) -> None:
        if self.running:
            self._link.send(message)

    def forget(self) -> None:
        self._process = None
        now = time.monotonic()
        self._pause = min(30.0, 2 * self._pause + 0.1) if now - self._started < _STABLE_SECONDS else 0.0
        self._next_start = now + self._pause

    def trust(self) -> None:
        """The child got as far as working, so there is no reason to hold back its next start."""
        self._pause = 0.0

    def stop(self, patience: float = 0) -> None:
        """Ask the child to finish, kill it if it takes longer, and wait for its last message."""
        if self._process is not None:
            self._link.send(None)
            self._listener.join(patience)
            self._process.kill()
            self._listener.join()
            self._process = None

    def _listen(self, process: "subprocess.Popen[bytes]", link: Link) -> None:
        for message in link:
            self._deliver(message)
        link.close()
        self._deliver(Exited(process.wait()))
