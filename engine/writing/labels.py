"""What a derived series says about itself: names, derivation, equipment and window presets."""

import re
from functools import lru_cache

from pydicom import uid
from pydicom.charset import default_encoding, encode_string

from engine.kernels.body_parts import BodyPart
from engine.kernels.conversion import Conversion
from engine.kernels.names import parse_kernel
from engine.reading.judging import KERNEL_PREFIX, MARKER
from engine.writing.elements import Encoded, new
from engine.writing.kept import ALWAYS_PRESENT
from engine.writing.plan import Plan

PRODUCT = "dicomnode"

_WINDOWS = {  # centre and width, HU
    "BRAIN": (40, 80),
    "SOFT TISSUE": (40, 400),
    "LUNG": (-600, 1500),
    "BONE": (500, 2500),
    "TEMPORAL BONE": (600, 4000),
}


def code(value: str, meaning: str) -> list[Encoded]:
    """A sequence of one DCM code (PS3.16 Annex D)."""
    return [new(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=meaning)]


SOURCE_PURPOSE = new(
    PurposeOfReferenceCodeSequence=code("121322", "Source image for image processing operation"),
    SpatialLocationsPreserved="YES",
)
SCANNER_PURPOSE = new(PurposeOfReferenceCodeSequence=code("109101", "Acquisition Equipment"))


def target_name(conversion: Conversion) -> str:
    """``LUNG``, or ``BETA0.3`` between kernels."""
    target = conversion.target_kernel
    return _bare(target) if target else f"BETA{conversion.beta:g}"


@lru_cache(maxsize=32)
def series_elements(plan: Plan) -> Encoded:
    """The elements that are the same in every image of the series. A source's own override the empty ones."""
    windows = _window_names(plan)
    sharpens = plan.conversion.sharpens
    return new(**dict.fromkeys(ALWAYS_PRESENT.split(), "")) | new(
        ImageType=f"DERIVED\\SECONDARY\\AXIAL\\{MARKER}",
        SOPClassUID=uid.CTImageStorage,
        Modality="CT",
        Manufacturer=PRODUCT,
        ManufacturerModelName=PRODUCT,
        SoftwareVersions=plan.software_version,
        SeriesInstanceUID=plan.series_uid,
        SeriesNumber=plan.series_number,
        ConvolutionKernel=f"{KERNEL_PREFIX}{target_name(plan.conversion)}"[:16],
        DerivationDescription=derivation(plan),
        DerivationCodeSequence=code("113086", "Edge enhancement")
        if sharpens
        else code("113087", "Smoothing"),
        SamplesPerPixel=1,
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        RescaleType="HU",
        WindowCenter="\\".join(str(_WINDOWS[name][0]) for name in windows),
        WindowWidth="\\".join(str(_WINDOWS[name][1]) for name in windows),
        WindowCenterWidthExplanation="\\".join(windows),
    )


@lru_cache(maxsize=32)
def model_equipment(plan: Plan) -> Encoded:
    return new(
        PurposeOfReferenceCodeSequence=code("109102", "Processing Equipment"),
        Manufacturer=PRODUCT,
        ManufacturerModelName=f"{PRODUCT} kernel conversion model",
        SoftwareVersions=plan.model_hash,
        ContributionDescription="Kernel conversion; SoftwareVersions is the SHA-256 of the model file",
    )


def derivation(plan: Plan) -> str:
    conversion, path = plan.conversion, plan.conversion.path
    between = f"beta {conversion.beta:g} between {path.sharp} (0) and {path.soft} (1)"
    target = conversion.target_kernel or between
    data = f"from {path.grade} data" if conversion.grade == "measured" or path.grade == "unpaired" else None
    basis = "; ".join(filter(None, (data, conversion.caution)))
    return printable_ascii(
        f"Synthetic kernel conversion from {conversion.source_kernel} to {target}"
        f"; model sha256:{plan.model_hash}; kernel curves: {conversion.grade} ({basis}). "
        "Research software, not a cleared medical device."
    )[:800]


@lru_cache(maxsize=32)
def series_description(plan: Plan, original: str, codecs: tuple[str, ...], declared: bool) -> bytes:
    """Our label, then as much of the source's description, which tells phases apart, as fits 64 bytes."""
    conversion, path = plan.conversion, plan.conversion.path
    if conversion.target_kernel:
        label = f"SYNTHETIC {target_name(conversion)}"
    else:
        label = f"SYNTHETIC beta {conversion.beta:g} {_bare(path.sharp)}/{_bare(path.soft)}"
    if conversion.grade == "estimated":  # a reader sees this line, and seldom the derivation
        label += " (estimated)"
    if not declared or codecs == (default_encoding,):
        original = printable_ascii(original)
    original = re.sub(r"[\x00-\x1f\x7f-\x9f\\\ufffd]", " ", original).strip()
    description = (f"{label} from {original}" if original else label)[:64]
    while len(encoded := encode_string(description, codecs)) > 64:
        description = description[:-1]
    return encoded


def printable_ascii(written: str) -> str:
    return re.sub(r"[^ -\[\]-~]", "?", written)


def _bare(kernel: str) -> str:
    return printable_ascii(kernel.partition(":")[2] or kernel)


def _window_names(plan: Plan) -> tuple[str, str]:
    """The preset that suits the target, then the one for the other end of its path."""
    path, part = plan.conversion.path, plan.body_part
    if part is None:  # the kernels hint at it
        if re.fullmatch(r".*LUNG.*|philips:(L|YB)|canon:FC5\d|siemens:Bl.*", path.sharp):
            part = BodyPart.CHEST
        elif re.fullmatch(r"philips:[USH].|siemens:[HJ].*|uih:H_.*", path.soft):
            part = BodyPart.HEAD
    soft = "BRAIN" if part == BodyPart.HEAD else "SOFT TISSUE"
    sharp = (
        "LUNG" if part == BodyPart.CHEST else "TEMPORAL BONE" if part == BodyPart.TEMPORAL_BONE else "BONE"
    )
    # In the neck a beta between the kernels is for cartilage, which a bone window hides.
    softer = plan.conversion.beta > (0 if part == BodyPart.NECK else 0.5)
    target = plan.conversion.target_kernel
    if target and target != path.middle and (kind := parse_kernel(target).kind):
        softer = kind == "soft"  # the sharper of two soft kernels is still soft
    return (soft, sharp) if softer else (sharp, soft)
