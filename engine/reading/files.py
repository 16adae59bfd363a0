"""Finding files, and parsing them in bounded memory."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from pydicom import filereader, uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset, FileMetaDataset

from engine.errors import DicomnodeError, NotConvertible, UnreadableImage
from engine.reading.attributes import DAMAGE, tag_of, text
from engine.reading.limits import MAX_DEFLATED_HEADER_BYTES, MAX_DEFLATED_ITEMS, decoded_size

_PIXEL_DATA = tag_of("PixelData")
_ITEM = b"\xfe\xff\x00\xe0"
_SMALL_FILE = 2**20  # pydicom parses from memory much faster than from a file


def find_files(
    paths: Iterable[Path | str], on_error: Callable[[OSError], None] | None = None
) -> Iterator[Path]:
    """Every regular file at or under ``paths``, whatever its name, in a fixed order.

    Links are followed, and each folder is visited once. A folder that cannot be listed raises,
    unless ``on_error`` takes the error.
    """
    visited: set[Path] = set()
    for path in map(Path, paths):
        if not path.exists():
            raise DicomnodeError(f"{path} does not exist; expected a DICOM file or a folder of them")
        if path.is_file():
            yield path
            continue
        for folder, folders, names in os.walk(path, onerror=on_error or _raise, followlinks=True):
            real = Path(folder).resolve()
            if real in visited:
                folders.clear()
                continue
            visited.add(real)
            folders.sort()
            files = (Path(folder, name) for name in sorted(names))
            # A broken link is handed on, to be reported; reading a pipe or a device would never end.
            yield from (file for file in files if file.is_file() or not file.exists())


def _raise(error: OSError) -> None:
    raise error


def read_dataset(path: Path | str, pixels: bool = True) -> Dataset:
    """Parse a DICOM file, with or without its preamble.

    With ``pixels=False``, PixelData is an empty element if the file has one. Raises ``NotConvertible``
    for a file that is not DICOM, ``UnreadableImage`` for a damaged one, or ``OSError``.
    """
    with Path(path).open("rb") as file:
        start = file.read(132)
        offset = 132 if start[128:] == b"DICM" else 0
        if not offset and not _starts_like_a_dataset(start):
            raise NotConvertible("not a DICOM file" if start else "an empty file")
        file.seek(offset)
        small = os.fstat(file.fileno()).st_size <= _SMALL_FILE
        try:
            return _parse(BytesIO(file.read()) if small else file, pixels)
        except (*DAMAGE, zlib.error) as error:
            raise UnreadableImage(
                f"the file cannot be parsed ({type(error).__name__}); it is damaged or was cut short"
            ) from error


def _starts_like_a_dataset(start: bytes) -> bool:
    """Whether a file opens with an early tag of group 0002 or 0008, then a VR or a short length."""
    little = start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0"
    big = start[:3] == b"\0\x08\0"
    return (little or big) and len(start) == 132 and (start[4:6].isupper() or start[5:8] == b"\0\0\0")


def _parse(stream: BinaryIO, pixels: bool) -> Dataset:
    meta = filereader.read_dataset(stream, False, True, stop_when=lambda tag, vr, length: tag >> 16 != 2)
    syntax = text(meta, "TransferSyntaxUID") or _syntax_without_meta(stream)
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        stream = _inflated(stream, pixels)
    dataset = _parse_header(stream, syntax)
    if not len(dataset):
        raise UnreadableImage("the file holds no whole dataset; it is damaged or was cut short")
    dataset.file_meta = FileMetaDataset(meta)
    if tag_of("TransferSyntaxUID") not in meta:
        dataset.file_meta.TransferSyntaxUID = uid.UID(syntax)

    implicit, little = map(bool, dataset.original_encoding)
    if pixels:
        found = next(filereader.data_element_generator(stream, implicit, little), None)
        if found is not None and found.tag == _PIXEL_DATA:
            dataset[_PIXEL_DATA] = found
    elif stream.read(4) == (b"\xe0\x7f\x10\0" if little else b"\x7f\xe0\0\x10"):
        dataset[_PIXEL_DATA] = RawDataElement(_PIXEL_DATA, "OW", 0, b"", 0, implicit, little)
    return dataset


def _parse_header(stream: BinaryIO, syntax: str) -> Dataset:
    return filereader.read_dataset(
        stream,
        syntax == uid.ImplicitVRLittleEndian,
        syntax != uid.ExplicitVRBigEndian,
        # A tag of zero is a run of zero bytes, which pydicom would go through eight at a time.
        stop_when=lambda tag, vr, length: not 0 < int(tag) < 0x7FE00010,
    )


def _syntax_without_meta(stream: BinaryIO) -> str:
    first = stream.read(6)
    stream.seek(-len(first), os.SEEK_CUR)
    if not first[4:].isupper():
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRLittleEndian if first[0] else uid.ExplicitVRBigEndian


def _inflated(stream: BinaryIO, pixels: bool) -> BinaryIO:
    """Inflate no more than a header may take, plus the pixels that the header announces."""
    inflater, inflated = zlib.decompressobj(-zlib.MAX_WBITS), BytesIO()

    def inflate_up_to(limit: int) -> None:
        inflated.seek(0, os.SEEK_END)
        while not inflater.eof and inflated.tell() < limit:
            deflated = inflater.unconsumed_tail or stream.read(2**16)
            if not inflated.write(inflater.decompress(deflated, 2**20)) and not deflated:
                break
        inflated.seek(0)

    inflate_up_to(MAX_DEFLATED_HEADER_BYTES)
    too_large = UnreadableImage(
        "the deflated file inflates to far more than its header accounts for, past the size limit; "
        "it is damaged, or must be sent in another transfer syntax"
    )
    if inflated.getvalue().count(_ITEM) > MAX_DEFLATED_ITEMS:
        raise too_large
    if inflated.getbuffer().nbytes >= MAX_DEFLATED_HEADER_BYTES:
        header = _parse_header(inflated, uid.ExplicitVRLittleEndian)
        if inflated.tell() >= MAX_DEFLATED_HEADER_BYTES:
            raise too_large
        if pixels:
            limit = MAX_DEFLATED_HEADER_BYTES + decoded_size(header)
            inflate_up_to(limit)
            if inflated.getbuffer().nbytes >= limit:
                raise too_large
    inflated.seek(0)
    return inflated
