"""Re-encoding an object in the transfer syntax that a destination wants. No UID and no text changes."""

import os
import socket
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset
from pydicom.pixels.utils import get_expected_length

from dicomnode.network.channel import CHUNK_SIZE
from dicomnode.network.compression import compress
from dicomnode.network.errors import NetworkError, Unsendable
from dicomnode.network.link import Link, Stop

MAX_DECODED_SIZE = 2 * 1024**3
DECODE_SECONDS = 300.0

_REQUEST = struct.Struct("<64pH")  # the transfer syntax, length of the path
_REPLY = struct.Struct("<?Q")  # success, length of the dataset or of the reason
_UNDEFINED_LENGTH = 0xFFFFFFFF
_ALWAYS_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_WORD_SIZES = {
    **dict.fromkeys(("AT", "OW", "SS", "US"), 2),
    **dict.fromkeys(("FL", "OF", "OL", "SL", "UL"), 4),
    **dict.fromkeys(("FD", "OD", "OV", "SV", "UV"), 8),
}


def transcode(path: Path, target: str) -> bytes:
    """Return the file's dataset in Implicit or Explicit VR Little Endian, or losslessly compressed."""
    implicit = target == uid.ImplicitVRLittleEndian
    try:
        dataset = dcmread(path)
        syntax = dataset.file_meta.TransferSyntaxUID
        _check_complete(dataset)
        if not syntax.is_implicit_VR:
            _relabel(dataset, implicit)
        if syntax.is_compressed and "PixelData" in dataset:
            _decompress(dataset, syntax)
        if uid.UID(target).is_compressed:
            compress(dataset, uid.UID(target))
        stream = DicomBytesIO()
        stream.is_implicit_VR, stream.is_little_endian = implicit, True
        write_dataset(stream, dataset)
    except Unsendable:
        raise
    except Exception as error:  # noqa: BLE001
        # The boundary of pydicom and its codecs, which raise anything on a damaged object, and may quote it.
        raise Unsendable(f"it is damaged, or no decoder reads it ({type(error).__name__})") from None
    return stream.getvalue()


def _check_complete(dataset: Dataset) -> None:
    """pydicom reads a file that is cut short without complaint, and writing it would hide the damage."""
    for element in dataset.values():
        if isinstance(element, RawDataElement) and element.length not in (
            _UNDEFINED_LENGTH,
            len(element.value or b""),
        ):
            raise Unsendable(f"it is cut short in element {element.tag}")


def _relabel(dataset: Dataset, implicit: bool) -> None:
    """Have pydicom write each value's own bytes, rather than decode it and encode it again."""
    for element in list(dataset.values()):
        if element.VR == "SQ":
            for item in dataset[element.tag].value:
                _relabel(item, implicit)
        elif isinstance(element, RawDataElement) and element.value and not element.is_little_endian:
            size = _WORD_SIZES.get(element.VR or "", 1)
            if element.tag == 0x7FE00010:
                size = max(size, dataset.get("BitsAllocated", 0) // 8)
            swapped = np.frombuffer(element.value, f"u{size}").byteswap().tobytes()
            dataset[element.tag] = element._replace(value=swapped, is_little_endian=True)
    dataset.set_original_encoding(implicit, True, dataset.original_character_set)


def _decompress(dataset: Dataset, syntax: uid.UID) -> None:
    if (size := get_expected_length(dataset)) > MAX_DECODED_SIZE:
        raise Unsendable(f"its pixels would decode to {size} bytes, and the limit is {MAX_DECODED_SIZE}")
    dataset.decompress(as_rgb=syntax in _ALWAYS_LOSSY, generate_instance_uid=False)
    if syntax in _ALWAYS_LOSSY:
        dataset.LossyImageCompression = "01"
    for keyword in ("ExtendedOffsetTable", "ExtendedOffsetTableLengths"):
        dataset.pop(keyword, None)
    if any(icon["PixelData"].is_undefined_length for icon in dataset.get("IconImageSequence", [])):
        del dataset.IconImageSequence  # compressed too, which an uncompressed syntax cannot hold


class Decoder:
    """Transcodes in a child process, so that a codec's crash, hang or appetite costs one object."""

    def __init__(self, stop: Stop | None) -> None:
        self._stop = stop
        self._child: tuple[subprocess.Popen[bytes], Link] | None = None

    def transcode(self, path: Path, target: str) -> Iterator[bytes]:
        for _ in range(2):  # the child may have been killed for a reason that is not this object's
            try:
                return self._ask(bytes(path), target)
            except NetworkError:
                self.close()
                if self._stop and self._stop.is_set():
                    raise
        raise Unsendable("the decoder crashed or hung on it")

    def _ask(self, name: bytes, target: str) -> Iterator[bytes]:
        link = self._start()
        link.allow(DECODE_SECONDS, "the decoder", sustained=True)
        link.write(_REQUEST.pack(target.encode(), len(name)) + name)
        success, length = _REPLY.unpack(link.read(_REPLY.size))
        if not success:
            raise Unsendable(link.read(length).decode())
        return (link.read(min(CHUNK_SIZE, length - at)) for at in range(0, length, CHUNK_SIZE))

    def close(self) -> None:
        if self._child:
            (process, link), self._child = self._child, None
            link.close()
            process.kill()
            process.wait()

    def _start(self) -> Link:
        if not self._child:
            ours, theirs = socket.socketpair()
            with theirs:
                # Its warnings are dropped, since they quote values from the object.
                command = [sys.executable, "-P", "-m", __name__]
                process = subprocess.Popen(command, stdin=theirs.fileno(), stderr=subprocess.DEVNULL)
            self._child = process, Link(ours, self._stop)
        return self._child[1]


def _serve_parent() -> None:
    with socket.socket(fileno=0) as parent, parent.makefile("rb") as requests:
        while header := requests.read(_REQUEST.size):
            target, length = _REQUEST.unpack(header)
            try:
                success, reply = True, transcode(Path(os.fsdecode(requests.read(length))), target.decode())
            except Unsendable as error:
                success, reply = False, str(error).encode()
            parent.sendall(_REPLY.pack(success, len(reply)))
            parent.sendall(reply)


if __name__ == "__main__":
    _serve_parent()
