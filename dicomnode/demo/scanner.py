"""Plays the scanner: finds the DICOM files in a folder and pushes them."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pydicom.uid import MediaStorageDirectoryStorage

from dicomnode.demo.node import SCANNER
from dicomnode.network.part10 import FileMeta
from dicomnode.network.scu import Result, send
from dicomnode.settings.network import Destination
from dicomnode.text import printable
from engine.errors import DicomnodeError, NotConvertible, UnreadableImage
from engine.reading import find_files, read_dataset
from engine.reading.attributes import text


class Scanner:
    def __init__(self, source: Path, scratch: Path) -> None:
        self.files: list[tuple[str, Path]] = []  # with their SOP Instance UIDs, which may repeat
        self.left_out: Counter[str] = Counter()  # files, by reason
        for path in find_files([source]):
            try:
                self.files.append(_sendable(path, scratch / f"{len(self.files)}.dcm"))
            except (NotConvertible, UnreadableImage, OSError) as error:
                self.left_out[str(error)] += 1
        if not self.files:
            found = "; ".join(self.reasons()) or "it is empty"
            raise DicomnodeError(
                f"found no DICOM image in {source} ({found}); expected a folder of CT images"
            )

    def push(self, node: Destination) -> Iterator[Path]:
        """Yield each file that the node has acknowledged."""
        for outcome in send(node, SCANNER, (path for _, path in self.files)):
            if outcome.delivered:
                yield outcome.path
            elif outcome.result is Result.REFUSED:
                self.left_out[outcome.detail] += 1
            else:
                raise DicomnodeError(f"the node did not take {printable(outcome.path)}: {outcome.detail}")

    def reasons(self) -> Iterator[str]:
        return (f"{count} x {reason}" for reason, count in self.left_out.items())


def _sendable(path: Path, spare: Path) -> tuple[str, Path]:
    """A file with no preamble is sent from a copy that has one."""
    header = read_dataset(path, pixels=False)
    if text(header.file_meta, "MediaStorageSOPClassUID") == MediaStorageDirectoryStorage:
        raise NotConvertible("a DICOMDIR, which only lists other files")
    uids = text(header, "SOPClassUID"), text(header, "SOPInstanceUID")
    with path.open("rb") as stream:
        start = stream.read(132)
    if start[128:] == b"DICM":
        return uids[1], path
    meta = FileMeta(*uids, text(header.file_meta, "TransferSyntaxUID")).encode()
    spare.write_bytes((meta[:132] if start[:2] == b"\2\0" else meta) + path.read_bytes())
    return uids[1], spare
