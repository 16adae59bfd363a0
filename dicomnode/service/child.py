"""The start of each child process: ``python -m dicomnode.service.child MODULE SOCKET PARENT``."""

import ctypes
import importlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from dicomnode.service.logs import start_logging

_PR_SET_PDEATHSIG = 1


class Link:
    """One end of the socket between the node and a child. Any thread may send."""

    def __init__(self, descriptor: int) -> None:
        self._connection = Connection(descriptor)
        self._sending = threading.Lock()

    def send(self, message: object) -> None:
        with self._sending, suppress(OSError):  # the other side is gone, which its reader finds out
            self._connection.send(message)

    def __iter__(self) -> Iterator[Any]:
        """Each message, until the other side sends None or dies."""
        with suppress(EOFError, OSError):
            while (message := self._connection.recv()) is not None:
                yield message

    def close(self) -> None:
        with self._sending:
            self._connection.close()


def main(module: str, descriptor: str, parent: str) -> None:
    # Ctrl-C and systemd signal the whole group. The node then stops its children in order.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # A child ends when its link does. On Linux it also dies with the node while it is stuck in a codec.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() == int(parent):
        start_logging()
        importlib.import_module(module).run(Link(int(descriptor)))
    os._exit(0)  # without waiting for a thread that a peer keeps busy


if __name__ == "__main__":
    main(*sys.argv[1:])
