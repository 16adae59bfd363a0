"""One derived CT image, built from a list of what to keep and never by editing a copy."""

import re
from dataclasses import dataclass, field
from functools import lru_cache, partial
from io import BytesIO

import numpy as np
from numpy.typing import NDArray
from pydicom import dcmread, uid
from pydicom.dataset import Dataset

from engine.reading.attributes import element, encodings, integer, items, tag_of, text
from engine.reading.decoding import Stored
from engine.reading.slices import Slice
from engine.writing import labels
from engine.writing.elements import Copier, Encoded, copied, copied_items, header, join, new, pack
from engine.writing.kept import CONTRAST, KEPT, SCANNER
from engine.writing.pixels import StoredPixels, decimal, store
from engine.writing.plan import Plan, derived_uid

_FILE_META = new(
    FileMetaInformationVersion=b"\0\1",
    TransferSyntaxUID=uid.ExplicitVRLittleEndian,
    ImplementationClassUID=derived_uid(labels.PRODUCT),
    ImplementationVersionName=labels.PRODUCT.upper(),
)


@dataclass(frozen=True)
class DerivedImage:
    sop_instance_uid: str
    series_uid: str
    source_uid: str
    frame: int  # of the source, from 1
    instance_number: int
    data: bytes = field(repr=False)  # a Part 10 file: CT Image Storage, Explicit VR Little Endian

    def dataset(self) -> Dataset:
        return dcmread(BytesIO(self.data))


class Template:
    """The header of one derived series. What an image shares with the one before is not encoded again."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._series = labels.series_elements(plan)
        self._model = labels.model_equipment(plan)
        self._description = lru_cache(8)(partial(labels.series_description, plan))
        self._copier = Copier()

    def instance_uid(self, source: Slice) -> str:
        content = (source.digest, source.declared_padding, source.spacing)
        source_uid = text(source.header, "SOPInstanceUID")
        return derived_uid("image", self.plan.series_uid, source_uid, source.frame, content)

    def derive(self, source: Slice, hu: NDArray[np.float32]) -> DerivedImage:
        """Wrap converted pixels (rows, columns). The bytes depend on the plan and the arguments alone."""
        original = source.header
        source_uid, instance_uid = text(original, "SOPInstanceUID"), self.instance_uid(source)
        pixels = store(hu, source)
        elements = self._series | self._from_header(original) | new(SOPInstanceUID=instance_uid)
        elements |= _source_reference(source, source_uid, self.plan) | _pixel_description(pixels)
        number, data = integer(original, "InstanceNumber", 0), part10(elements, pixels.values, instance_uid)
        return DerivedImage(instance_uid, self.plan.series_uid, source_uid, source.frame, number, data)

    def _from_header(self, original: Dataset) -> Encoded:
        codecs = encodings(original)
        declares_charset = bool(text(original, "SpecificCharacterSet"))
        by_tag = dict(zip(map(int, original.keys()), original.values(), strict=True))
        scanner = self._copier.copy(by_tag, SCANNER, codecs) | labels.SCANNER_PURPOSE
        if not text(original, "Manufacturer"):
            scanner |= new(Manufacturer="UNKNOWN")  # Type 1 here, though Type 2 where it came from
        earlier = copied_items(items(original, "ContributingEquipmentSequence"), codecs)
        elements = self._copier.copy(by_tag, KEPT, codecs) | new(
            SeriesDescription=self._description(
                text(original, "SeriesDescription"), tuple(codecs), declares_charset
            ),
            ContributingEquipmentSequence=[*earlier, scanner, self._model],
        )
        if CONTRAST & by_tag.keys() and not text(original, "ContrastBolusAgent"):
            elements |= _contrast_agent(original, codecs)
        return elements | _laterality(original)


def part10(
    elements: Encoded, pixels: Stored, instance_uid: str, sop_class: str = uid.CTImageStorage
) -> bytes:
    """A whole file in Explicit VR Little Endian. The pixels are contiguous, and of 16 bits."""
    meta = join(_FILE_META | new(MediaStorageSOPClassUID=sop_class, MediaStorageSOPInstanceUID=instance_uid))
    parts = (
        bytes(128) + b"DICM" + pack(0x00020000, "UL", len(meta).to_bytes(4, "little")) + meta,
        join(elements),
        header(int(tag_of("PixelData")), "OW", pixels.nbytes),
        pixels.data,
    )
    return b"".join(parts)


def _source_reference(source: Slice, source_uid: str, plan: Plan) -> Encoded:
    if not re.fullmatch(r"[0-9.]{1,64}", source_uid):
        # Some anonymizers write hashes, which a reference may not hold.
        named = f"{labels.derivation(plan)} Source image: {labels.printable_ascii(source_uid[:128])}"
        return new(DerivationDescription=named)
    sop_class = text(source.header, "SOPClassUID") or uid.CTImageStorage
    reference = new(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=source_uid)
    if sop_class != uid.CTImageStorage:
        reference |= new(ReferencedFrameNumber=source.frame)
    return new(SourceImageSequence=[reference | labels.SOURCE_PURPOSE])


def _pixel_description(pixels: StoredPixels) -> Encoded:
    signed = pixels.values.dtype.kind == "i"
    rows, columns = pixels.values.shape
    elements = new(
        Rows=rows,
        Columns=columns,
        PixelRepresentation=int(signed),
        RescaleSlope=decimal(pixels.slope),
        RescaleIntercept=decimal(pixels.intercept),
    )
    keywords = ("PixelPaddingValue", "PixelPaddingRangeLimit")
    for keyword, value in zip(keywords, sorted(set(pixels.declared_padding or ())), strict=False):
        tag = int(tag_of(keyword))
        elements[tag] = pack(tag, "SS" if signed else "US", value.to_bytes(2, "little", signed=signed))
    return elements


def _contrast_agent(original: Dataset, codecs: list[str]) -> Encoded:
    """Enhanced CT names the agent by a code alone, and a CT Image must have the text too, if only empty."""
    agents = items(original, "ContrastBolusAgentSequence")
    meaning = element(agents[0], "CodeMeaning") if agents else None
    # Both are LO, so the value keeps its bytes after the 8 of its header.
    return new(ContrastBolusAgent=join(copied([meaning], codecs))[8:] if meaning else "")


def _laterality(original: Dataset) -> Encoded:
    """Enhanced CT states laterality for each frame."""
    side = text(original, "FrameLaterality")
    return new(ImageLaterality=side) if side and not text(original, "Laterality") else {}
