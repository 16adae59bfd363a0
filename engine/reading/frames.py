"""Enhanced and legacy-converted CT, seen as one ordinary header for each frame."""

from collections.abc import Iterable

from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset
from pydicom.tag import BaseTag

from engine.reading.attributes import Element, integer, items, tag_of

_SHARED, _PER_FRAME = "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"

# The functional groups (PS3.3 C.7.6.16, C.8.15.3) whose attributes are top-level ones in a CT Image.
# Later ones win: the converter's leftovers never override a group proper.
_GROUPS = (
    "UnassignedSharedConvertedAttributesSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
    "CTAcquisitionDetailsSequence",
    "CTAcquisitionTypeSequence",
    "CTExposureSequence",
    "CTGeometrySequence",
    "CTImageFrameTypeSequence",
    "CTPositionSequence",
    "CTReconstructionSequence",
    "CTTableDynamicsSequence",
    "CTXRayDetailsSequence",
    "FrameAnatomySequence",
    "FrameContentSequence",
    "IrradiationEventIdentificationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "PlaneOrientationSequence",
    "PlanePositionSequence",
)
_CLASSIC_NAMES = {
    "FrameType": "ImageType",
    "FrameAcquisitionDateTime": "AcquisitionDateTime",
    "FrameComments": "ImageComments",
}
_LEFT_OUT = (_SHARED, _PER_FRAME, "PixelData")


def is_multiframe(dataset: Dataset) -> bool:
    return tag_of(_PER_FRAME) in dataset or tag_of(_SHARED) in dataset


def frame_count(dataset: Dataset) -> int:
    return max(integer(dataset, "NumberOfFrames", 1), 1)


def frame_headers(dataset: Dataset) -> list[Dataset]:
    """One flat header for each frame that has functional groups. A single-frame image is its own header."""
    if not is_multiframe(dataset):
        return [dataset]
    left_out = {tag_of(keyword) for keyword in _LEFT_OUT}
    shared = {tag: found for tag, found in dataset.items() if tag not in left_out}
    shared |= _flattened(items(dataset, _SHARED)[:1])
    frames = items(dataset, _PER_FRAME) or [Dataset()]
    earlier_objects = min(max(integer(dataset, "InstanceNumber", 1) - 1, 0), 9999)
    first_number = earlier_objects * len(frames) + 1
    headers = []
    for number, frame in enumerate(frames, first_number):
        numbered = DataElement(tag_of("InstanceNumber"), "IS", number)
        headers.append(Dataset(shared | {numbered.tag: numbered} | _flattened([frame])))
    return headers


def _flattened(holders: Iterable[Dataset]) -> dict[BaseTag, Element]:
    flat: dict[BaseTag, Element] = {}
    for holder in holders:
        for group in _GROUPS:
            for item in items(holder, group)[:1]:
                flat.update(item.items())
    for enhanced, classic in _CLASSIC_NAMES.items():
        found, tag = flat.pop(tag_of(enhanced), None), tag_of(classic)
        if isinstance(found, RawDataElement):
            flat[tag] = found._replace(tag=tag)
        elif found is not None:
            flat[tag] = DataElement(tag, found.VR, found.value)
    return flat
