"""Finding files, and parsing them in bounded memory."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from pydicom import filereader, uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset, FileMetaDataset

from engine.errors import DicomnodeError, NotConvertible, UnreadableImage
from engine.reading.attributes import DAMAGE, tag_of, text
from engine.reading.limits import MAX_HEADER_BYTES, MAX_HEADER_ITEMS, decoded_size

_PIXEL_DATA = tag_of("PixelData")
_PIXEL_TAG = b"\xe0\x7f\x10\0"
_MAX_META_BYTES = _USUAL_HEADER_BYTES = 2**16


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


def read_dataset(path: Path | str | bytes, pixels: bool = True) -> Dataset:
    """Parse a DICOM file, or its content, with or without its preamble.

    With ``pixels=False``, PixelData is an empty element if the file has one. Raises ``NotConvertible``
    for a file that is not DICOM, ``UnreadableImage`` for a damaged one, or ``OSError``.
    """
    with BytesIO(path) if isinstance(path, bytes) else Path(path).open("rb") as file:
        start = file.read(132)
        offset = 132 if start[128:] == b"DICM" else 0
        if not offset and not _starts_like_a_dataset(start):
            raise NotConvertible("not a DICOM file" if start else "an empty file")
        size = file.seek(0, os.SEEK_END)
        file.seek(offset)
        try:
            return _parse(file, size, pixels)
        except (*DAMAGE, zlib.error) as error:
            raise UnreadableImage(
                f"the file cannot be parsed ({type(error).__name__}); it is damaged or was cut short"
            ) from error


def _starts_like_a_dataset(start: bytes) -> bool:
    """Whether a file opens with an early tag of group 0002 or 0008, then a VR or a short length."""
    little = start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0"
    big = start[:3] == b"\0\x08\0"
    return (little or big) and len(start) == 132 and (start[4:6].isupper() or start[5:8] == b"\0\0\0")


def _parse(stream: BinaryIO, size: int, pixels: bool) -> Dataset:
    start = stream.tell()
    first = BytesIO(stream.read(_MAX_META_BYTES))
    meta = filereader.read_dataset(first, False, True, stop_when=lambda tag, vr, length: tag >> 16 != 2)
    start = stream.seek(start + first.tell())
    syntax = text(meta, "TransferSyntaxUID") or _syntax_without_meta(stream)
    deflated = syntax == uid.DeflatedExplicitVRLittleEndian
    if deflated or pixels or not (short := _short_header(stream, syntax)):
        stream.seek(start)
        opening = _inflate(stream, MAX_HEADER_BYTES) if deflated else stream.read(min(size, MAX_HEADER_BYTES))
        dataset, header_length = _parse_header(opening, syntax)
    else:
        opening, dataset, header_length = short
    if not len(dataset):
        raise UnreadableImage("the file holds no whole dataset; it is damaged or was cut short")
    dataset.file_meta = FileMetaDataset(meta)
    if tag_of("TransferSyntaxUID") not in meta:
        dataset.file_meta.TransferSyntaxUID = uid.UID(syntax)

    stream.seek(start)
    if not pixels or len(opening) < MAX_HEADER_BYTES:
        stream = BytesIO(opening)
    else:
        limit = MAX_HEADER_BYTES + decoded_size(dataset)
        if deflated:
            if len(whole := _inflate(stream, limit)) >= limit:
                raise UnreadableImage(
                    "it inflates far past its header's matrix and the size limit; it is damaged"
                )
            stream = BytesIO(whole)
    stream.seek(header_length, os.SEEK_CUR)
    implicit, little = map(bool, dataset.original_encoding)
    if pixels:
        found = next(filereader.data_element_generator(stream, implicit, little), None)
        if found is not None and found.tag == _PIXEL_DATA:
            dataset[_PIXEL_DATA] = found
    elif stream.read(4) == (_PIXEL_TAG if little else b"\x7f\xe0\0\x10"):
        dataset[_PIXEL_DATA] = RawDataElement(_PIXEL_DATA, "OW", 0, b"", 0, implicit, little)
    return dataset


def _short_header(stream: BinaryIO, syntax: str) -> tuple[bytes, Dataset, int] | None:
    """Most headers end within a few blocks, and a survey of an archive should not read the pixels too."""
    opening = stream.read(_USUAL_HEADER_BYTES)
    if _PIXEL_TAG in opening:
        with suppress(UnreadableImage, *DAMAGE):  # it was an icon's; the whole file will tell
            dataset, length = _parse_header(opening, syntax)
            if opening.startswith(_PIXEL_TAG, length):
                return opening, dataset, length
    return None


def _parse_header(opening: bytes, syntax: str) -> tuple[Dataset, int]:
    """What comes before the pixels, or before a value too long for a header; and how many bytes that is."""
    little = syntax != uid.ExplicitVRBigEndian
    item = b"\xfe\xff\0\xe0" if little else b"\xff\xfe\xe0\0"
    if len(opening) > 8 * MAX_HEADER_ITEMS and opening.count(item) > MAX_HEADER_ITEMS:
        raise UnreadableImage(f"it has more sequence items than the limit of {MAX_HEADER_ITEMS:,}")

    def stop(tag: int, vr: str | None, length: int) -> bool:
        # A tag of zero is a run of zero bytes, which pydicom would go through eight at a time.
        return not 0 < int(tag) < 0x7FE00010 or MAX_HEADER_BYTES // 2 < length < 0xFFFFFFFF

    stream = BytesIO(opening)
    dataset = filereader.read_dataset(stream, syntax == uid.ImplicitVRLittleEndian, little, stop_when=stop)
    if stream.tell() > MAX_HEADER_BYTES - 12:
        raise UnreadableImage(f"its header is longer than the size limit of {MAX_HEADER_BYTES:,} bytes")
    # Half a value in a file that was cut short could pass for another class or unit, and be skipped.
    last = next(reversed(list(dataset.values())), None)
    if isinstance(last, RawDataElement) and len(last.value or b"") < last.length < 0xFFFFFFFF:
        del dataset[last.tag]
    return dataset, stream.tell()


def _syntax_without_meta(stream: BinaryIO) -> str:
    first = stream.read(6)
    stream.seek(-len(first), os.SEEK_CUR)
    if not first[4:].isupper():
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRLittleEndian if first[0] else uid.ExplicitVRBigEndian


def _inflate(stream: BinaryIO, limit: int) -> bytes:
    """Inflate the first ``limit`` bytes, or all if there are fewer."""
    inflater, inflated = zlib.decompressobj(-zlib.MAX_WBITS), BytesIO()
    while not inflater.eof and (room := limit - inflated.tell()) > 0:
        deflated = inflater.unconsumed_tail or stream.read(2**16)
        if not inflated.write(inflater.decompress(deflated, min(room, 2**20))) and not deflated:
            break
    return inflated.getvalue()
