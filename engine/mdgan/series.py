"""A synthetic CT or MR series. Nothing but geometry comes from the Segmentation: no patient, study or UID."""

import hashlib
from collections.abc import Iterable, Iterator
from importlib.metadata import version

import numpy as np
from numpy.typing import NDArray
from pydicom import uid

from engine.errors import DicomnodeError
from engine.mdgan.grid import Volume
from engine.mdgan.header import Domain, Floats
from engine.reading.identity import fingerprint
from engine.reading.judging import KERNEL_PREFIX, MARKER
from engine.writing.elements import Encoded, new
from engine.writing.image import part10
from engine.writing.labels import PRODUCT, code, printable_ascii
from engine.writing.pixels import decimal
from engine.writing.plan import derived_uid

WARNING = (
    "SYNTHETIC image drawn by MDGAN from a label map. This anatomy was never scanned. Not for diagnosis."
)
_EMPTY = """
    PatientBirthDate PatientSex StudyDate StudyTime ReferringPhysicianName AccessionNumber PatientPosition
    PositionReferenceIndicator Laterality
"""  # Type 2


def check_modality(domain: Domain) -> None:
    if domain.modality is None:
        raise DicomnodeError(
            f"the domain {domain.name} is neither CT nor MR, so it has no DICOM form; use a NIfTI label map, "
            "or train with a folder name that starts with ct or mr"
        )


def encode_series(
    image: Floats, labels: Volume, domain: Domain, model_hash: str, seed: int
) -> Iterator[tuple[str, bytes]]:
    """A name and a Part 10 file for each slice; the axes are slices, rows and columns.

    A label map has one made-up patient and study, so that its CT and MR lie side by side in a viewer.
    """
    stored, own = _ct(image) if domain.modality == "CT" else _mr(image, domain)
    patient = fingerprint("mdgan", _digest(labels.voxels.tobytes()), labels.affine.round(4).tolist())
    series = fingerprint(patient, domain.name, model_hash, seed, _digest(stored.tobytes()))
    lps = np.diag([-1, -1, 1, 1]) @ labels.affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    directions = lps[:3, :3] / spacing
    name = printable_ascii(domain.name)[:20]
    shared = new(**dict.fromkeys(_EMPTY.split(), "")) | own
    shared |= new(
        PatientName="SYNTHETIC^MDGAN",
        PatientID=f"SYNTHETIC-{patient[:16].upper()}",
        IssuerOfPatientID=MARKER,
        StudyInstanceUID=derived_uid("study", patient),
        StudyID="SYNTHETIC",
        StudyDescription="SYNTHETIC anatomy, never scanned",
        FrameOfReferenceUID=derived_uid("frame of reference", patient),
        SeriesInstanceUID=derived_uid("series", series),
        SeriesNumber=(1000 if domain.modality == "CT" else 2000) + seed % 1000,
        SeriesDescription=f"SYNTHETIC MDGAN {name} seed {seed}",
        ImageComments=WARNING,
        DerivationDescription=f"{WARNING} Domain {name}, seed {seed}, model sha256:{model_hash}",
        Manufacturer=PRODUCT,
        ManufacturerModelName=PRODUCT,
        SoftwareVersions=version("dicomnode"),
        ContributingEquipmentSequence=[
            new(
                PurposeOfReferenceCodeSequence=code("109100", "Synthesizing Equipment"),
                Manufacturer=PRODUCT,
                ManufacturerModelName=f"{PRODUCT} MDGAN",
                SoftwareVersions=model_hash,
            )
        ],
        ImageOrientationPatient=_decimals([*directions[:, 2], *directions[:, 1]]),
        PixelSpacing=_decimals(spacing[1:]),
        SliceThickness=decimal(spacing[0]),
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        Rows=stored.shape[1],
        Columns=stored.shape[2],
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=1,
    )
    sop_class = uid.CTImageStorage if domain.modality == "CT" else uid.MRImageStorage
    for number, pixels in enumerate(stored, 1):
        instance = derived_uid("image", series, number)
        position = _decimals(lps[:3, 3] + lps[:3, 0] * (number - 1))
        elements = shared | new(
            SOPClassUID=sop_class,
            SOPInstanceUID=instance,
            InstanceNumber=number,
            ImagePositionPatient=position,
        )
        yield f"synthetic-{series[:8]}-{number:04}.dcm", part10(elements, pixels, instance, sop_class)


def _ct(hu: Floats) -> tuple[NDArray[np.int16], Encoded]:
    return np.rint(hu).astype("<i2", order="C"), new(
        Modality="CT",
        ImageType=f"DERIVED\\SECONDARY\\AXIAL\\{MARKER}\\SYNTHETIC",
        ConvolutionKernel=f"{KERNEL_PREFIX}MDGAN",
        KVP="",
        AcquisitionNumber="",
        RescaleIntercept="0",
        RescaleSlope="1",
        RescaleType="HU",
        WindowCenter="40",
        WindowWidth="400",
    )


def _mr(image: Floats, domain: Domain) -> tuple[NDArray[np.int16], Encoded]:
    """MR has no units, so values that whole numbers would spoil are brought to 12 bits."""
    top = domain.values[-1] if 255 <= domain.values[-1] < 2**15 - 1 else 4095
    return np.rint(image * (top / domain.values[-1])).astype("<i2", order="C"), new(
        Modality="MR",
        ImageType=f"DERIVED\\SECONDARY\\OTHER\\{MARKER}\\SYNTHETIC",
        ScanningSequence="RM",  # research mode
        SequenceVariant="NONE",
        **dict.fromkeys(
            ("ScanOptions", "MRAcquisitionType", "RepetitionTime", "EchoTime", "EchoTrainLength"), ""
        ),
        WindowCenter=round(top / 2),
        WindowWidth=round(top),
    )


def _decimals(values: Iterable[float]) -> str:
    return "\\".join(decimal(round(value, 8) + 0.0) for value in values)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
