"""The process that decodes and converts. A codec that crashes on one file ends it, and not the command.

Importing this module is quick, so the worker can load torch while the command is still reading headers.
"""

import multiprocessing
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine.errors import DicomnodeError, UnreadableImage

if TYPE_CHECKING:
    from pydicom.dataset import Dataset

    from engine.pipeline import Plan

SILENCE_SECONDS = 600  # with no image read or written for this long, a codec is stuck


class FileFailed(UnreadableImage):
    def __init__(self, reason: str, file: str) -> None:
        super().__init__(reason)
        self.file = Path(file)


class Worker:
    """Starts at once, and again after a crash."""

    def __init__(self, model: Path | None, device: str) -> None:
        self._arguments = model, device
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, *self._arguments), daemon=True)
        self._process.start()
        theirs.close()
        self._ready = False

    def close(self) -> None:
        self._process.kill()  # it holds nothing worth the time that torch takes to unload
        self._process.join()
        self._pipe.close()

    def digest(self, file: str) -> str:
        return str(self._ask("digest", file, lambda: None, file))

    def convert(self, plan: "Plan", files: Sequence[str], folder: Path, on_image: Callable[[], None]) -> str:
        """Write the derived images into ``folder``, without a suffix. Returns the device's name."""
        return str(self._ask("convert", files[0], on_image, plan, files, folder))

    def _ask(self, task: str, file: str, on_image: Callable[[], None], *arguments: object) -> object:
        if self._pipe.closed:
            self._start()
        self._wait_until_ready()
        with suppress(OSError):  # the answer will say that it has ended
            self._pipe.send((task, arguments))
        while True:
            kind, value = self._receive()
            if kind == "reading":
                file = value
            elif kind == "wrote":
                on_image()
            elif kind == "done":
                return value
            elif kind == "failed":
                raise FileFailed(value, file)
            else:
                cause = "its compressed pixels are probably damaged, or memory ran out"
                raise FileFailed(f"the converting process {value} at this file; {cause}", file)

    def _wait_until_ready(self) -> None:
        if not self._ready:
            kind, value = self._receive()
            if kind != "ready":
                raise DicomnodeError(value if kind == "failed" else f"the engine {value} while starting")
            self._ready = True

    def _receive(self) -> tuple[str, Any]:
        with suppress(EOFError, OSError):
            if not self._pipe.poll(SILENCE_SECONDS):
                self.close()
                return "ended", f"hung for {SILENCE_SECONDS} s"
            kind, value = self._pipe.recv()
            return kind, value
        self._process.join(5)
        self.close()
        code = self._process.exitcode or 0
        return "ended", f"crashed ({signal.strsignal(-code) if code < 0 else f'exit code {code}'})"


def _serve(pipe: Connection, model: Path | None, device: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command ends us, then tidies up
    warnings.filterwarnings("ignore", module="pydicom")  # they quote values, such as names
    with suppress(EOFError, ConnectionError):  # the command has gone
        try:
            tasks = _Tasks(pipe, model, device)
        except DicomnodeError as error:
            pipe.send(("failed", str(error)))
            return
        pipe.send(("ready", None))
        while True:
            task, arguments = pipe.recv()
            try:
                pipe.send(("done", getattr(tasks, task)(*arguments)))
            except (DicomnodeError, OSError) as error:
                pipe.send(("failed", str(error)))


class _Tasks:
    def __init__(self, pipe: Connection, model: Path | None, device: str) -> None:
        from engine.inference import Engine
        from engine.models.info import read_model_info

        self._pipe = pipe
        self._engine = Engine(read_model_info(model), device)

    def digest(self, file: str) -> str:
        from engine.reading import pixel_digest

        return pixel_digest(next(self._read([file])))

    def convert(self, plan: "Plan", files: Sequence[str], folder: Path) -> str:
        from engine.pipeline import convert_images

        for image in convert_images(self._engine, self._read(files), plan):
            # The number sorts the files; the end of our own UID tells phases with one number apart.
            name = f"{image.instance_number % 10**6:05d}_{image.sop_instance_uid[-16:]}"
            (folder / name).write_bytes(image.data)
            self._pipe.send(("wrote", None))
        return self._engine.device

    def _read(self, files: Sequence[str]) -> Iterator["Dataset"]:
        from engine.reading import read_dataset

        for file in files:
            self._pipe.send(("reading", file))
            yield read_dataset(file)
