"""Whether an image is one that a kernel conversion makes sense for, from its header alone."""

import math
import re

from pydicom import config, uid
from pydicom.dataset import Dataset

from engine.errors import NotConvertible
from engine.reading.attributes import numbers, short, tag_of, text, texts
from engine.reading.frames import frame_headers

MARKER = "DICOMNODE"  # the fourth value of ImageType in every image that we derive
KERNEL_PREFIX = "SYNTH-"  # and the start of its ConvolutionKernel
MAX_TILT_DEGREES = 35  # gantries tilt by 30 at most

_CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
_ALWAYS_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_OFTEN_LOSSY = (uid.JPEG2000, uid.JPEGLSNearLossless, uid.HTJ2K)
_ELSCINT_PIXELS = 0x07A1100A
_OWN_OUTPUT = "dicomnode's own output, which is never converted again"


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![A-Z])(?:{pattern})(?![A-Z])")


_PROJECTION = _words(r"(?:THIN|THICK|SLAB)?MIPS?|(?:MIN|MAX)[ _-]?IPS?")
_SUBTRACTION = _words(r"SUBTRACT(?:ION|ED)?")
# By the words of ImageType (PS3.3 C.8.2.1.1.1, C.8.16.1) and the makers' own.
_NOT_A_SLICE = {
    "a localizer": _words(r"LOCALI[SZ]ER|SCOUT|TOPOGRAM|SURVIEW|SCANOGRAM"),
    "a reference image or screen save": _words(r"REF(?:ERENCE)?[ _]?IMAGE|REFERENCE|SCREEN[ _]?SAVE|DOSE"),
    "an intensity projection (MIP or MinIP)": _words(rf"{_PROJECTION.pattern}|MAXIMUM|MINIMUM"),
    "a rendering": _words(r"VRT|SSD|(?:VOLUME|SURFACE)[ _]RENDER(?:ING)?|PROJECTION IMAGE"),
    "a subtraction": _words(rf"{_SUBTRACTION.pattern}|SUB|DSA"),
    "a perfusion map": _words(r"R?CB[FV]|R?MTT|TTP|TTD|TMAX"),
    "a material map": _words(
        r"MAT_[A-Z_]+|MATERIAL|IODINE|VNC|VUE|GSI MD|Z_?EFF|EFF_ATOMIC_NUM|ELECTRON_DENSITY"
    ),
}
# Workstations often name the processing in the description alone.
_DERIVED_ONLY = {
    "an intensity projection (MIP or MinIP)": _PROJECTION,
    "a subtraction": _SUBTRACTION,
    "a perfusion map": _words(r"R?CB[FV]|R?MTT|TTP|TMAX"),
    "a material map": _words(r"IODINE (?:MAP|DENSITY|NO WATER)|VNC|Z[ _]?EFF(?:ECTIVE)?"),
}


def is_own_output(dataset: Dataset) -> bool:
    """Whether dicomnode made this image. Either mark is enough, since an archive may rewrite one."""
    marked = MARKER in texts(dataset, "ImageType")
    return marked or text(dataset, "ConvolutionKernel").startswith(KERNEL_PREFIX)


def check_convertible(dataset: Dataset) -> None:
    """Raise ``NotConvertible``, with the reason, unless at least one frame can be converted."""
    convertible_frames(dataset)


def convertible_frames(dataset: Dataset) -> dict[int, Dataset]:
    """The flat header of each frame that converts, by frame number from 1. One image comes out for each."""
    if reason := _object_reason(dataset):
        raise NotConvertible(reason)
    headers = dict(enumerate(frame_headers(dataset), 1))
    if is_cut_short(dataset):
        return headers  # decoding it will fail its series; skipping it would lose a slice silently
    reasons = {number: _frame_reason(header) for number, header in headers.items()}
    if all(reasons.values()):
        raise NotConvertible(reasons[1])
    return {number: header for number, header in headers.items() if not reasons[number]}


def skipped_frames(dataset: Dataset) -> dict[int, str]:
    """Why each frame that a convertible multi-frame image leaves out is left out."""
    headers = enumerate(frame_headers(dataset), 1)
    return {number: reason for number, header in headers if (reason := _frame_reason(header))}


def is_cut_short(dataset: Dataset) -> bool:
    """Whether the file ends before its header does."""
    return tag_of("PixelData") not in dataset and short(dataset, "PixelRepresentation") is None


def _object_reason(dataset: Dataset) -> str | None:
    if is_own_output(dataset):
        return _OWN_OUTPUT
    meta = getattr(dataset, "file_meta", None) or Dataset()
    sop_class = text(dataset, "SOPClassUID") or text(meta, "MediaStorageSOPClassUID")
    if sop_class not in _CT_CLASSES:
        if not sop_class:
            return "no SOPClassUID: it predates DICOM 3 or lost its UIDs; export it again as DICOM"
        return f"not a CT image but {uid.UID(sop_class[:64], config.IGNORE).name}"
    if _ELSCINT_PIXELS in dataset and tag_of("PixelData") not in dataset:
        return "its pixels are in Philips' private compression (ELSCINT1); export it again uncompressed"
    if is_cut_short(dataset):
        return None
    uids = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
    if absent := [keyword for keyword in uids if not text(dataset, keyword)]:
        return (
            f"no {' or '.join(absent)}, so a derived image could not be filed with it; "
            "export it again with an anonymizer that replaces UIDs instead of emptying them"
        )
    flag, syntax = text(dataset, "LossyImageCompression"), text(meta, "TransferSyntaxUID")
    if flag in ("01", "1") or syntax in _ALWAYS_LOSSY or (syntax in _OFTEN_LOSSY and flag != "00"):
        return "lossy compression, whose artefacts a conversion would amplify; send the lossless original"
    return None


def _frame_reason(header: Dataset) -> str | None:
    if is_own_output(header):  # an archive has packed our images into one multi-frame object
        return _OWN_OUTPUT
    return _kind_reason(header) or _values_reason(header) or _geometry_reason(header)


def _kind_reason(header: Dataset) -> str | None:
    image_type = f"{text(header, 'ImageType')}\\{text(header, 'VolumeBasedCalculationTechnique')}".upper()
    searches = [("ImageType", image_type, _NOT_A_SLICE)]
    if image_type.startswith("DERIVED"):
        # The time series that a map is made from is PERFUSION too, but ORIGINAL.
        searches.append(("ImageType", image_type, {"a perfusion map": _words("PERFUSION")}))
        searches.append(("SeriesDescription", text(header, "SeriesDescription").upper(), _DERIVED_ONLY))
    for keyword, value, kinds in searches:
        for kind, pattern in kinds.items():
            if found := pattern.search(value):
                return f"{kind} ({keyword} says {found[0]}); only reconstructed axial slices convert"
    return None


def _values_reason(header: Dataset) -> str | None:
    photometric = text(header, "PhotometricInterpretation")
    if (short(header, "SamplesPerPixel") or 1) != 1 or not photometric.startswith("MONOCHROME"):
        return f"not greyscale (PhotometricInterpretation is {photometric!r}); expected Hounsfield units"
    unit = text(header, "RescaleType")
    if unit and not re.fullmatch(r"HU|H\.U\.|HOUND?SFIELD.*", unit.upper()):
        return f"not in Hounsfield units (RescaleType is {unit!r}), so a perfusion or material map"
    return None


def _geometry_reason(header: Dataset) -> str | None:
    spacing = numbers(header, "PixelSpacing")
    if len(spacing) != 2 or not all(0.001 <= value <= 100 for value in spacing):
        return "no usable pixel spacing (PixelSpacing), without which a kernel has no scale"
    cosines = numbers(header, "ImageOrientationPatient")
    if len(cosines) != 6 or not any(normal := _normal(cosines)):
        return "no usable orientation (ImageOrientationPatient), so it may not lie in the scan plane"
    x, y, z = map(abs, normal)
    if math.degrees(math.atan2(math.hypot(x, y), z)) > MAX_TILT_DEGREES:
        plane = "an oblique" if z >= max(x, y) else "a sagittal" if x > y else "a coronal"
        return f"{plane} reformat, and a kernel acts in the scan plane; convert the axial series instead"
    return None


def _normal(cosines: list[float]) -> tuple[float, float, float]:
    a, b, c, d, e, f = cosines
    return b * f - c * e, c * d - a * f, a * e - b * d
