"""A folder as a destination. A file appears under its name only when it is whole and safely on disk."""

import hashlib
import os
import secrets
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from dicomnode.network.errors import Unreachable
from dicomnode.network.link import Stop
from dicomnode.network.outgoing import Carrier, Parcel
from dicomnode.network.status import SUCCESS
from dicomnode.records.folder import sync
from dicomnode.settings.pacs import FolderDestination


class FolderCarrier(Carrier):
    """Writes STUDY/SERIES/CONTENT.dcm. Each name is a hash, so none is a peer's text.

    A resend has the same name and makes no second file, and other content never replaces a file.
    """

    def __init__(
        self, destination: FolderDestination, places: Mapping[Path, tuple[str, str]], stop: Stop | None
    ) -> None:
        super().__init__(str(destination), destination.transfer_syntax, stop)
        self._root = destination.folder
        self._places = places  # for each file, texts that are the same within a study, and within a series
        self._made: set[Path] = set()

    def _store(self, parcel: Parcel) -> tuple[int, str]:
        meta, dataset = self._encoded(parcel, parcel.syntaxes)
        study, series = (hashlib.sha256(text.encode()).hexdigest()[:16] for text in self._places[parcel.path])
        home = self._root / study / series
        with _explained():
            mode = _prepare(self._root)
            if home not in self._made or not home.is_dir():  # its reader may remove what it has emptied
                for folder in (home.parent, home):
                    _make(folder, mode)
                self._made.add(home)
            with _draft(home, chain([meta.encode()], dataset), mode) as (draft, digest):
                draft.replace(home / f"{digest}.dcm")
            sync(home)
        return SUCCESS, ""


def check(destination: FolderDestination) -> None:
    """Write a hidden file and remove it."""
    with _explained(), _draft(destination.folder, [b"dicomnode"], _prepare(destination.folder)):
        pass


def _prepare(root: Path) -> int:
    """Return the folder's mode, which all in it follows. Its parent is never made: it may be a mount."""
    if not root.is_dir():
        _make(root, 0o700)
    return stat.S_IMODE(root.stat().st_mode)


def _make(folder: Path, mode: int) -> None:
    with suppress(FileExistsError):
        folder.mkdir(0o700)
        with suppress(PermissionError):  # a share may fix the modes itself
            folder.chmod(mode | 0o700)
    sync(folder.parent)


@contextmanager
def _draft(folder: Path, pieces: Iterable[bytes], mode: int) -> Iterator[tuple[Path, str]]:
    """A hidden file that is on disk, and the hash of its content. It is removed unless it gets a name."""
    path, digest = folder / f".{secrets.token_hex(8)}.part", hashlib.sha256()
    try:
        with path.open("xb") as stream:
            with suppress(PermissionError):
                os.fchmod(stream.fileno(), mode & 0o666 | 0o600)
            for piece in pieces:
                digest.update(piece)
                stream.write(piece)
            stream.flush()
            os.fsync(stream.fileno())
        yield path, digest.hexdigest()[:32]
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unreachable(
            f"cannot write to it ({error.strerror}); check that its parent exists or is mounted, that it has "
            "room, and that the node's user may write there"
        ) from None
