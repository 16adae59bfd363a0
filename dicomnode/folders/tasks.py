"""What a worker process does for the command. A codec that crashes on one file ends it, not the command."""

import os
import signal
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from dicomnode.cluster.address import Crashed
from dicomnode.converting.parcels import Converter, Parcel, discreet
from dicomnode.folders.staging import Staging, Writer
from dicomnode.folders.survey import Finding, examine
from engine.errors import DicomnodeError, NotConvertible, UnreadableImage
from engine.pipeline import DerivedImage, Plan, planned_frames
from engine.reading import iter_slices, pixel_digest, read_dataset
from engine.request import Request
from engine.writing.image import Template

_STUCK_SECONDS = 600  # on one file; SIGALRM then ends the process, even inside a codec

Send = Callable[[str, object], None]


@dataclass(frozen=True)
class Tasks:
    send: Send
    converter: Converter | None

    def examine(self, files: Sequence[Path], request: Request) -> list[Finding]:
        return examine(files, request)

    def digest(self, file: Path) -> str:
        signal.alarm(_STUCK_SECONDS)
        return pixel_digest(read_dataset(file))

    def finished(self, files: Sequence[Path], plan: Plan, staging: Staging) -> dict[tuple[Path, int], Path]:
        """What an earlier run has made of these files, by source and frame."""
        template, found = Template(plan), {}
        for file in files:
            self.send("reading", file)
            dataset = read_dataset(file)
            for source in iter_slices(dataset, planned_frames(dataset, [plan])):
                signal.alarm(_STUCK_SECONDS)
                if output := staging.finished(source, template):
                    found[file, source.frame] = output
        return found

    def convert(self, parcel: Parcel, staging: Staging) -> tuple[list[Path], str]:
        """Returns the files written and the device's name."""
        assert self.converter is not None
        writer = Writer(staging)

        def write(index: int, images: tuple[DerivedImage, ...]) -> None:
            writer.write(*images)
            self.send("wrote", None)

        receipt = self.converter.convert(parcel, lambda at: self.send("reading", parcel.files[at]), write)
        return writer.commit(), receipt.device


class Line:
    """A worker's end of its pipe. Messages are (ticket, kind, value), with no ticket for its own state."""

    def __init__(self, pipe: Connection) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):  # they may go to the whole group; the command ends us
            signal.signal(number, signal.SIG_IGN)
        warnings.filterwarnings("ignore", module="pydicom")  # they quote values, such as names
        self._pipe = pipe
        self._sending = threading.Lock()

    def send(self, ticket: int | None, kind: str, value: object) -> None:
        try:
            with self._sending:
                self._pipe.send((ticket, kind, value))
        except OSError:
            os._exit(0)  # the command has gone

    def serve(self, start: Callable[[Callable[[], None]], object], converter: Converter | None) -> None:
        with suppress(EOFError, OSError):
            while True:
                start(partial(self._answer, converter, *self._pipe.recv()))
        os._exit(0)

    def _answer(self, converter: Converter | None, ticket: int, task: str, arguments: list[object]) -> None:
        send = partial(self.send, ticket)
        try:
            send("done", getattr(Tasks(send, converter), task)(*arguments))
        except (UnreadableImage, NotConvertible, OSError) as error:
            send("failed", str(error))
        except Crashed as error:
            send("failed near", f"{error}; compressed pixels are probably damaged")
        except DicomnodeError as error:
            send("failed near", str(error))
        except Exception as error:  # noqa: BLE001 - the process boundary: a GPU may work only for a new one
            send("failed for good", discreet(error))
        finally:
            signal.alarm(0)


def serve_here(pipe: Connection, model: Path | None, device: str, index: int, workers: int | None) -> None:
    from dicomnode.converting.local import Local, find_place

    line = Line(pipe)
    try:
        local = Local(find_place(device, index, workers, cores_each=1))
        line.send(None, "state", local.prepare([model] if model else []))
    except DicomnodeError as error:
        line.send(None, "cannot start", str(error))
        return
    line.serve(lambda answer: answer(), local)


def serve_cluster(pipe: Connection, address: str, device: str) -> None:
    from multiprocessing import parent_process

    from dicomnode.cluster.connection import MOST_SLOTS, Cluster

    def end_with_the_command() -> None:  # also while the cluster is awaited
        if parent := parent_process():
            parent.join()
            os._exit(0)

    os.dup2(2, 1)  # Ray's own messages must not mix with the report
    threading.Thread(target=end_with_the_command, daemon=True).start()
    line = Line(pipe)
    line.serve(
        ThreadPoolExecutor(MOST_SLOTS).submit, Cluster(address, device, partial(line.send, None, "state"))
    )
