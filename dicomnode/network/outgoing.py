"""What every kind of destination shares: the forms that a file can take, and the outcome of sending it."""

from abc import ABC, abstractmethod
from collections.abc import Container, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from pydicom import uid

from dicomnode.network.channel import CHUNK_SIZE
from dicomnode.network.errors import NetworkError, Unreachable, Unsendable
from dicomnode.network.link import STOPPING, Stop
from dicomnode.network.part10 import FileMeta, identify
from dicomnode.network.status import SUCCESS, Result, classify, describe
from dicomnode.network.transcoding import Decoder, transcode
from dicomnode.settings.network import SYNTAXES
from dicomnode.text import printable

UNCOMPRESSED = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)

# Small objects in these syntaxes need no value decoded, so they are transcoded without the child process.
_PLAIN = (uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian)
_SMALL = 16 * CHUNK_SIZE


@dataclass(frozen=True)
class Outcome:
    path: Path
    result: Result
    status: int | None = None  # None if the destination gave none
    detail: str = ""  # safe to print; it may quote the destination's comment, so it is not for logs
    attempted: bool = True  # False if the failure is the destination's and says nothing of this file
    sent: FileMeta | None = None  # the UIDs that it was offered under, and its own transfer syntax

    @property
    def delivered(self) -> bool:
        return self.result in (Result.STORED, Result.WARNING)


@dataclass(frozen=True)
class Parcel:
    """An open file, at the start of its dataset."""

    path: Path
    stream: BinaryIO
    meta: FileMeta
    syntaxes: tuple[str, ...]  # the best first: the destination's choice, the file's own, uncompressed


class Carrier(ABC):
    """Takes files to one destination, over one connection at a time."""

    def __init__(self, name: str, transfer_syntax: str | None, stop: Stop | None) -> None:
        self.name = name
        self._wanted = () if transfer_syntax is None else (SYNTAXES[transfer_syntax],)
        self._stop = stop
        self._decoder = Decoder(stop)

    @abstractmethod
    def _store(self, parcel: Parcel) -> tuple[int, str]:
        """Return the status and a comment. Raise Unsendable if no later try would do better."""

    def close(self) -> None:
        self._decoder.close()

    def send(self, files: Iterable[Path], unchanged: Container[Path] = ()) -> Generator[Outcome, None, None]:
        """Send Part 10 files, and yield one outcome for each, in order.

        A file is taken only when its turn comes, and closing the generator ends the connection. Once that
        fails or ``stop`` is set, the remaining files are yielded as not attempted. Those that are to go
        ``unchanged`` are re-encoded only for a destination that refuses them as they are.
        """
        remaining = iter(files)
        with closing(self):
            for path in remaining:
                outcome = self._send(path, () if path in unchanged else self._wanted)
                yield outcome
                if outcome.result is Result.TRY_AGAIN and outcome.status is None:
                    break
            else:
                return
        for path in remaining:
            yield replace(outcome, path=path, attempted=False)

    def _send(self, path: Path, wanted: tuple[str, ...]) -> Outcome:
        try:
            if self._stop and self._stop.is_set():
                raise Unreachable(STOPPING)
            with path.open("rb") as stream:
                meta = identify(stream)
                syntaxes = tuple(dict.fromkeys([*wanted, meta.transfer_syntax_uid, *UNCOMPRESSED]))
                status, comment = self._store(Parcel(path, stream, meta, syntaxes))
        except (Unsendable, FileNotFoundError) as error:
            return Outcome(path, Result.REFUSED, detail=printable(f"cannot be sent: {error}"))
        except NetworkError as error:
            attempted = not isinstance(error, Unreachable)
            return Outcome(path, Result.TRY_AGAIN, detail=f"{self.name}: {error}", attempted=attempted)
        except OSError as error:
            return Outcome(path, Result.TRY_AGAIN, detail=printable(f"cannot be read: {error}"))
        detail = "" if status == SUCCESS else f"status {describe(status)} {printable(comment)}".rstrip()
        return Outcome(path, classify(status), status, detail, sent=meta)

    def _encoded(self, parcel: Parcel, syntaxes: Iterable[str]) -> tuple[FileMeta, Iterator[bytes]]:
        """The dataset in the first of the syntaxes that it can be put into."""
        failure = None
        for syntax in syntaxes:
            try:
                return replace(parcel.meta, transfer_syntax_uid=syntax), self._pieces(parcel, syntax)
            except Unsendable as error:
                if syntax == parcel.meta.transfer_syntax_uid:
                    raise
                failure = error
                if syntax in UNCOMPRESSED and syntax not in self._wanted:
                    break  # what cannot be decoded for one cannot for the other
        own = uid.UID(parcel.meta.transfer_syntax_uid).name
        if failure:
            raise Unsendable(f"{self.name} does not take {own}, and {failure}")
        kind = uid.UID(parcel.meta.sop_class_uid).name
        raise Unsendable(f"{self.name} does not take {kind}, either in {own} or uncompressed")

    def _pieces(self, parcel: Parcel, syntax: str) -> Iterator[bytes]:
        own = parcel.meta.transfer_syntax_uid
        if syntax == own:
            if not (first := parcel.stream.read(CHUNK_SIZE)):
                raise Unsendable("it holds no dataset")
            return self._until_stopped(chain([first], iter(lambda: parcel.stream.read(CHUNK_SIZE), b"")))
        if own in _PLAIN and syntax in UNCOMPRESSED and parcel.path.stat().st_size <= _SMALL:
            return iter([transcode(parcel.path, syntax)])
        return self._until_stopped(self._decoder.transcode(parcel.path, syntax))

    def _until_stopped(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            if self._stop and self._stop.is_set():
                raise NetworkError(STOPPING)
            yield piece + b"\0" if len(piece) % 2 else piece  # a deflated file may end on an odd byte
