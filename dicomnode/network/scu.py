"""Sending stored files to a destination, with an outcome for each."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from pydicom import uid

from dicomnode.network.channel import CHUNK_SIZE
from dicomnode.network.client import Client
from dicomnode.network.errors import NetworkError, Unsendable
from dicomnode.network.link import STOPPING, Stop
from dicomnode.network.negotiation import MAX_CONTEXTS, VERIFICATION, Context
from dicomnode.network.part10 import FileMeta, identify
from dicomnode.network.status import SUCCESS, Result, classify, describe
from dicomnode.network.transcoding import Decoder, transcode
from dicomnode.settings.network import Destination
from dicomnode.text import printable

__all__ = ["Outcome", "Result", "echo", "send"]

_FALLBACKS = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
# Small objects in these syntaxes need no value decoded, so they are transcoded without the child process.
_PLAIN = (uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian)
_SMALL = 16 * CHUNK_SIZE


@dataclass(frozen=True)
class Outcome:
    path: Path
    result: Result
    status: int | None = None  # None if the destination gave none
    detail: str = (
        ""  # safe to print; it may quote the destination's comment, so it is for the audit, not logs
    )
    attempted: bool = True  # False if the failure is the destination's and says nothing of this file

    @property
    def delivered(self) -> bool:
        return self.result in (Result.STORED, Result.WARNING)


def echo(destination: Destination, calling_ae: str, stop: Stop | None = None) -> None:
    """Send a C-ECHO, and raise NetworkError with the cause unless it succeeds."""
    context = (VERIFICATION, uid.ImplicitVRLittleEndian)
    try:
        with closing(Client(destination, calling_ae, [context], stop)) as client:
            if context not in client.accepted:
                raise NetworkError("it accepts an association but not C-ECHO")
            status, _ = client.echo(context)
        if status != SUCCESS:
            raise NetworkError(f"it answered C-ECHO with status {describe(status)}")
    except NetworkError as error:
        raise NetworkError(f"{destination}: {error}") from None


def send(
    destination: Destination, calling_ae: str, files: Iterable[Path], stop: Stop | None = None
) -> Generator[Outcome, None, None]:
    """Send Part 10 files, and yield one outcome for each, in order.

    A file is taken only when its turn comes, and closing the generator releases the association. Once the
    connection fails or ``stop`` is set, the remaining files are yielded as not attempted.
    """
    remaining = iter(files)
    with closing(_Delivery(destination, calling_ae, stop)) as delivery:
        for path in remaining:
            outcome = delivery.send(path)
            yield outcome
            if outcome.result is Result.TRY_AGAIN and outcome.status is None:
                break
        else:
            return
    for path in remaining:
        yield Outcome(path, Result.TRY_AGAIN, detail=outcome.detail, attempted=False)


class _Delivery:
    """Keeps one association open, and opens another when a file needs a context that it did not propose."""

    def __init__(self, destination: Destination, calling_ae: str, stop: Stop | None) -> None:
        self._destination = destination
        self._calling_ae = calling_ae
        self._stop = stop
        self._client: Client | None = None
        self._decoder = Decoder(stop)

    def send(self, path: Path) -> Outcome:
        attempted = False
        try:
            with path.open("rb") as stream:
                meta = identify(stream)
                choices = [(meta.sop_class_uid, one) for one in (meta.transfer_syntax_uid, *_FALLBACKS)]
                client = self._client_for(choices)
                context = next((choice for choice in choices if choice in client.accepted), None)
                if context is None:
                    raise Unsendable(
                        f"{self._destination} does not take {uid.UID(meta.sop_class_uid).name}, either in "
                        f"{uid.UID(meta.transfer_syntax_uid).name} or uncompressed"
                    )
                dataset = self._encoded(path, stream, meta, context[1])
                attempted = True
                status, comment = client.store(context, meta.sop_instance_uid, self._until_stopped(dataset))
        except (Unsendable, FileNotFoundError) as error:
            return Outcome(path, Result.REFUSED, detail=printable(f"cannot be sent: {error}"))
        except NetworkError as error:
            return Outcome(
                path, Result.TRY_AGAIN, detail=f"{self._destination}: {error}", attempted=attempted
            )
        except OSError as error:
            return Outcome(path, Result.TRY_AGAIN, detail=printable(f"cannot be read: {error}"))
        detail = "" if status == SUCCESS else f"status {describe(status)} {printable(comment)}".rstrip()
        return Outcome(path, classify(status), status, detail)

    def close(self) -> None:
        self._release()
        self._decoder.close()

    def _release(self) -> None:
        if self._client:
            self._client.close()
            self._client = None

    def _client_for(self, choices: list[Context]) -> Client:
        self._check_stop()
        earlier = self._client.proposed if self._client else ()
        if not self._client or choices[0] not in earlier:
            self._release()
            wanted = list(dict.fromkeys([*choices, *earlier]))
            wanted = wanted if len(wanted) <= MAX_CONTEXTS else list(dict.fromkeys(choices))
            self._client = Client(self._destination, self._calling_ae, wanted, self._stop)
        return self._client

    def _encoded(self, path: Path, stream: BinaryIO, meta: FileMeta, syntax: str) -> Iterator[bytes]:
        if syntax == meta.transfer_syntax_uid:
            if not (first := stream.read(CHUNK_SIZE)):
                raise Unsendable("it holds no dataset")
            return chain([first], iter(lambda: stream.read(CHUNK_SIZE), b""))
        implicit = syntax == uid.ImplicitVRLittleEndian
        try:
            if meta.transfer_syntax_uid in _PLAIN and path.stat().st_size <= _SMALL:
                return iter([transcode(path, implicit=implicit)])
            return self._decoder.transcode(path, implicit=implicit)
        except Unsendable as error:
            name = uid.UID(meta.transfer_syntax_uid).name
            raise Unsendable(f"{self._destination} does not take {name}, and {error}") from None

    def _until_stopped(self, dataset: Iterator[bytes]) -> Iterator[bytes]:
        for piece in dataset:
            self._check_stop()
            yield piece + b"\0" if len(piece) % 2 else piece  # a deflated file may end on an odd byte

    def _check_stop(self) -> None:
        if self._stop and self._stop.is_set():
            raise NetworkError(STOPPING)
