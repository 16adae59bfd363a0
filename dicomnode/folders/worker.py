"""The command's side of one worker process."""

import multiprocessing
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from multiprocessing import forkserver
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine.errors import DicomnodeError, UnreadableImage

if TYPE_CHECKING:
    from dicomnode.converting.parcels import Capacity

# A signal that the system hands to another thread is acted on only when the main one wakes.
SIGNAL_SECONDS = 0.1


class FileFailed(UnreadableImage):
    def __init__(self, reason: str, file: Path) -> None:
        super().__init__(reason)
        self.file = file


class Ended(FileFailed):
    """The process ended before it answered."""


def warm_up() -> None:
    """Start loading torch in the process that workers are forked from. Importing this module is quick."""
    multiprocessing.set_forkserver_preload(["dicomnode.folders.preload"])
    forkserver.ensure_running()


@dataclass
class _Ticket:
    first: Path
    reading: Path
    on_image: Callable[[], None]
    answer: Future[Any] = field(default_factory=Future)


class Worker:
    def __init__(
        self, method: str, serve: Callable[..., None], *arguments: object, on_wait: Callable[[str], None]
    ) -> None:
        context: Any = multiprocessing.get_context(method)
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(theirs, *arguments), daemon=True)
        self._process.start()
        theirs.close()
        self._on_wait = on_wait
        self._tickets: dict[int, _Ticket] = {}
        self._numbers = count()
        self._sending = threading.Lock()
        self._heard = threading.Event()
        self._capacity: Capacity | None = None
        self._refusal: str | None = None
        self.ended: str | None = None  # how
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def capacity(self) -> "Capacity":
        """Waits until it can work."""
        while not self._heard.wait(SIGNAL_SECONDS):
            pass
        if self._capacity is None:
            raise DicomnodeError(self._refusal or f"the engine {self.ended} while starting")
        return self._capacity

    def ask(self, task: str, file: Path, on_image: Callable[[], None], *arguments: object) -> Any:
        """Have it run a method of ``Tasks``, whose first file is ``file``. Any thread may ask."""
        ticket, number = _Ticket(file, file, on_image), next(self._numbers)
        with self._sending:
            if self.ended:
                raise self._ended(ticket)
            self._tickets[number] = ticket
            with suppress(OSError):  # the listener finds out
                self._pipe.send((number, task, arguments))
        return ticket.answer.result()

    def close(self) -> None:
        if not self.ended:
            self._process.kill()
        self._listener.join()

    def _listen(self) -> None:
        last_words = None
        with suppress(EOFError, OSError):
            while (message := self._pipe.recv())[1] != "failed for good":
                self._hear(*message)
            last_words = message[2]
            self._process.kill()
        self._process.join()
        code = self._process.exitcode
        how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        with self._sending:
            self.ended = "hung" if code == -signal.SIGALRM else f"crashed ({last_words or how})"
            self._pipe.close()
        self._heard.set()
        for ticket in self._tickets.values():
            ticket.answer.set_exception(self._ended(ticket))

    def _hear(self, number: int, kind: str, value: Any) -> None:
        match kind:
            case "state" if isinstance(value, str):
                self._on_wait(value)
            case "state":
                self._capacity = value
                self._heard.set()
            case "cannot start":
                self._refusal = value
            case "reading":
                self._tickets[number].reading = value
            case "wrote":
                self._tickets[number].on_image()
            case "done":
                self._tickets.pop(number).answer.set_result(value)
            case _:
                ticket = self._tickets.pop(number)
                file = ticket.reading if kind == "failed" else ticket.first
                ticket.answer.set_exception(FileFailed(value, file))

    def _ended(self, ticket: _Ticket) -> Ended:
        cause = "its compressed pixels are probably damaged, or memory ran out"
        return Ended(f"the converting process {self.ended} at this file; {cause}", ticket.reading)
