"""From a DICOM Segmentation to a label map in a model's own values."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import highdicom
import numpy as np
from pydicom import uid

from engine.errors import DicomnodeError, NotConvertible, UnreadableImage
from engine.mdgan.grid import Volume
from engine.reading.attributes import DAMAGE, text
from engine.reading.files import read_dataset

_CLASSES = (uid.SegmentationStorage, "1.2.840.10008.5.1.4.1.1.66.7")  # the second holds a label map
_EXPECTED = "expected a label map in NIfTI (.nii or .nii.gz) or a DICOM Segmentation"
_GENERIC = ("tissue", "organ", "anatomical structure")
_FILLERS = {"left", "right", "l", "r", "entire", "whole", "structure", "as", "a", "of", "the"}


def read_segmentation(
    file: Path, labels: Mapping[int, str], chosen: Mapping[str, str], say: Callable[[str], None]
) -> Volume:
    """Axes are slices, rows and columns. Where segments overlap, the higher label wins: organs over body."""
    try:
        sop_class = text(read_dataset(file, pixels=False), "SOPClassUID")
    except (NotConvertible, UnreadableImage) as error:
        raise UnreadableImage(f"cannot read {file}: {error}; {_EXPECTED}") from error
    if sop_class not in _CLASSES:
        raise UnreadableImage(f"{file} is {uid.UID(sop_class).name or 'DICOM of no class'}; {_EXPECTED}")
    try:
        segmentation = highdicom.seg.segread(file)
        described = {n: segmentation.get_segment_description(n) for n in segmentation.segment_numbers}
        names = {n: (one.segment_label, one.segmented_property_type.meaning) for n, one in described.items()}
        values = match_segments(names, labels, chosen)
        voxels = np.zeros((), np.uint16)
        for number, value in values.items():
            volume = segmentation.get_volume(segment_numbers=[number])
            voxels = np.maximum(voxels, (volume.array[..., 0] >= 0.5) * np.uint16(value))
        affine = volume.get_affine("RAH")
    except DAMAGE as error:
        raise UnreadableImage(
            f"cannot make a volume of {file} ({error}); expected a whole Segmentation of "
            "evenly spaced slices, from a gantry that was not tilted"
        ) from error
    filled = np.flatnonzero(voxels.any((1, 2)))
    if gaps := int(np.sum(np.diff(filled) - 1)):
        raise UnreadableImage(
            f"{file} has {gaps} empty slices between labelled ones, which would be drawn as air; "
            "expected the body on every slice. The spacing may be uneven, or SpacingBetweenSlices wrong"
        )
    say("Segments: " + ", ".join(f"{names[n][0]} as {labels[value]}" for n, value in values.items()))
    return Volume(voxels, affine)


def match_segments(
    segments: Mapping[int, Sequence[str]], labels: Mapping[int, str], chosen: Mapping[str, str]
) -> dict[int, int]:
    """The label of each segment: as chosen, or else the one that it is named after, on either side.

    Segment numbers count only where the segment or the model's label has no name to contradict them.
    """
    known = ", ".join(f"{value} {name}" for value, name in labels.items())
    found = ", ".join(f"{number} {names[0]!r}" for number, names in segments.items())
    values: dict[int, int] = {}
    for segment, label in chosen.items():
        numbers, targets = (
            _called(segment, {n: names[0] for n, names in segments.items()}),
            _called(label, labels),
        )
        if not numbers or not targets:
            raise DicomnodeError(
                f"found {segment}={label}; expected one of the segments {found}, then one of {known}"
            )
        values |= dict.fromkeys(numbers, targets[0])
    for number, names in segments.items():
        named = [value for name in names for value, own in labels.items() if _words(name) == _words(own)]
        if not named and number in labels and _number_decides(number, names, labels[number]):
            named = [number]
        if number not in values and not named:
            raise DicomnodeError(
                f"the segment {names[0]!r} is named after none of the model's labels ({known}); "
                f"choose one with --segment {number}=LABEL"
            )
        values.setdefault(number, next(iter(named), 0))
    if not values:
        raise DicomnodeError(f"the Segmentation describes no segments; expected some of {known}")
    return dict(sorted(values.items()))


def _called(wanted: str, names: Mapping[int, str]) -> list[int]:
    return [key for key, name in names.items() if wanted.strip().lower() in (str(key), name.lower())]


def _words(name: str) -> set[str]:
    return {word.removesuffix("s") for word in set(re.findall(r"[^\W_]+", name.lower())) - _FILLERS}


def _number_decides(number: int, names: Sequence[str], label: str) -> bool:
    if _nameless(names[0]) and any(int(digits) != number for digits in re.findall(r"\d+", names[0])):
        return False  # "Segment_4", stored as the second
    return _nameless(label) or all(_nameless(name) or name.lower() in _GENERIC for name in names)


def _nameless(name: str) -> bool:
    return bool(re.fullmatch(r"(segment|label)?[ _-]*\d*", name.lower()))
