"""From DICOM files to Hounsfield units: finding, parsing, judging and decoding CT images."""

from engine.reading.files import find_files, read_dataset
from engine.reading.frames import frame_headers
from engine.reading.identity import patient_identity, series_key
from engine.reading.judging import check_convertible, convertible_frames, is_own_output, skipped_frames
from engine.reading.slices import Slice, iter_slices, pixel_digest, read_slices

__all__ = [
    "Slice",
    "check_convertible",
    "convertible_frames",
    "find_files",
    "frame_headers",
    "is_own_output",
    "iter_slices",
    "patient_identity",
    "pixel_digest",
    "read_dataset",
    "read_slices",
    "series_key",
    "skipped_frames",
]
