"""Reading the headers of one sender's files. The slices of a series differ in a few of their 200 elements.

An element whose bytes are those of the file before is not parsed again.
"""

from contextlib import suppress
from io import BytesIO
from pathlib import Path

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator
from pydicom.tag import BaseTag

from dicomnode.receiving.inbox import PREAMBLE
from engine.reading import read_dataset
from engine.reading.attributes import DAMAGE, Element, encodings, tag_of, text

_OPENING_BYTES = 2**16
_PIXEL_DATA, _PIXEL_TAG = tag_of("PixelData"), b"\xe0\x7f\x10\0"
_CHARACTER_SET = b"\x08\0\x05\0"
_UNUSUAL = ("", uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian)

_Known = dict[bytes, tuple[bytes, Element]]  # by the bytes of its tag: an element's bytes, and their meaning


class Headers:
    def __init__(self) -> None:
        self._syntax = ""
        self._meta: _Known = {}
        self._body: _Known = {}

    def read(self, path: Path) -> tuple[Dataset, set[BaseTag] | None]:
        """As ``read_dataset`` without pixels; and, if the last file had the same tags, which differ."""
        with path.open("rb") as stream:
            opening = stream.read(_OPENING_BYTES)
        with suppress(StopIteration, *DAMAGE):
            if (usual := self._read_usual(opening)) is not None:
                return usual
        self._body = {}
        return read_dataset(path, pixels=False), None

    def _read_usual(self, opening: bytes) -> tuple[Dataset, set[BaseTag] | None] | None:
        """None unless it is a sound, little-endian image whose pixels begin within ``opening``."""
        if not opening.startswith(b"DICM", PREAMBLE) or _PIXEL_TAG not in opening:
            return None
        self._meta, changed, start = _parse(opening, PREAMBLE + 4, False, self._meta, in_meta=True)
        meta = FileMetaDataset({found.tag: found for _, found in self._meta.values()})
        syntax = text(meta, "TransferSyntaxUID")
        implicit = syntax == uid.ImplicitVRLittleEndian
        if syntax in _UNUSUAL or implicit == all(
            0x40 < byte < 0x5B for byte in opening[start + 4 : start + 6]
        ):
            return None  # the second is a file that is not encoded as it says
        before = self._body if syntax == self._syntax else {}
        body, differing, _ = _parse(opening, start, implicit, before)
        if before and body.get(_CHARACTER_SET, b"\0")[0] != before.get(_CHARACTER_SET, b"\0")[0]:
            body, differing, _ = _parse(opening, start, implicit, {})  # a sequence keeps its character set
        self._syntax, self._body = syntax, body
        elements = {found.tag: found for _, found in body.values()}
        elements[_PIXEL_DATA] = RawDataElement(_PIXEL_DATA, "OW", 0, b"", 0, implicit, True)
        header = Dataset(elements)
        header.file_meta = meta
        header.set_original_encoding(implicit, True, encodings(header))
        return header, changed | differing if body.keys() == before.keys() else None


def _parse(
    opening: bytes, at: int, implicit: bool, before: _Known, *, in_meta: bool = False
) -> tuple[_Known, set[BaseTag], int]:
    """The elements up to the end of the file meta, or to the pixels; the tags that differ; and that end."""
    stream = BytesIO(opening)
    parser = data_element_generator(stream, implicit, True)
    now: _Known = {}
    changed = set()
    while (key := opening[at : at + 4]) != _PIXEL_TAG and (not in_meta or key[:2] == b"\2\0"):
        known = before.get(key)
        same = known is not None and opening.startswith(known[0], at)
        if known is None or not same or key == _CHARACTER_SET:  # the parser must see that one
            stream.seek(at)
            found = next(parser)
            if not 0 < int(found.tag) < int(_PIXEL_DATA):
                raise ValueError("not a header's element")
            known = (opening[at : stream.tell()], found)
            if not same:
                changed.add(found.tag)
        now[key] = known
        at += len(known[0])
    return now, changed, at
