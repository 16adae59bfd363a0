"""Scans the made-up chest with a soft kernel, and writes it as a CT series."""

from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import UID, CTImageStorage, ExplicitVRLittleEndian, generate_uid
from scipy import fft

from dicomnode.demo.anatomy import FIELD_OF_VIEW, SIZE, Image, chest_slices

MATRIX = 512
SPACING = FIELD_OF_VIEW / MATRIX
THICKNESS = 2.5
SLICES = 12
NOISE = 9.0  # HU
MTF50 = 4.2  # lp/cm, about that of a standard body kernel


def write_phantom(folder: Path) -> list[Path]:
    """Write the series, which is the same every time, and return its files."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    positions = [THICKNESS * (SLICES // 2 - index) for index in range(SLICES)]
    files = []
    for number, (z, anatomy) in enumerate(
        zip(positions, chest_slices(positions, THICKNESS, rng), strict=True), 1
    ):
        files.append(folder / f"{number:03}.dcm")
        _ct_image(_scan(anatomy, rng), number, z).save_as(files[-1], enforce_file_format=True)
    return files


def _scan(anatomy: Image, rng: np.random.Generator) -> Image:
    """Filtered back-projection blurs by the kernel's MTF, and its noise power goes as f * MTF^2."""
    axis = np.arange(MATRIX, dtype=np.float32) * 10 / (2 * FIELD_OF_VIEW)  # lp/cm of each DCT coefficient
    frequency = np.hypot(axis[:, None], axis[None, :])
    mtf = 0.5 ** ((frequency / MTF50) ** 2.6)
    signal = fft.idctn(fft.dctn(anatomy)[:MATRIX, :MATRIX] * mtf) * (MATRIX / SIZE) ** 2
    noise = fft.idctn(rng.standard_normal(mtf.shape, np.float32) * np.sqrt(frequency) * mtf)
    return np.asarray(signal + noise * (NOISE / noise.std()), np.float32)


def _uid(*names: object) -> UID:
    return generate_uid(entropy_srcs=["dicomnode phantom", *map(str, names)])


def _ct_image(hu: Image, number: int, z: float) -> Dataset:
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    corner = (SPACING - FIELD_OF_VIEW) / 2
    attributes = {
        "SOPClassUID": CTImageStorage,
        "SOPInstanceUID": _uid("image", number),
        "StudyInstanceUID": _uid("study"),
        "SeriesInstanceUID": _uid("series"),
        "FrameOfReferenceUID": _uid("frame of reference"),
        "PatientName": "PHANTOM^CHEST",
        "PatientID": "PHANTOM",
        "PatientBirthDate": "",
        "PatientSex": "O",
        "PatientPosition": "HFS",
        "StudyDate": "20000101",
        "StudyTime": "120000",
        "StudyID": "1",
        "AccessionNumber": "",
        "ReferringPhysicianName": "",
        "Modality": "CT",
        "Manufacturer": "GE MEDICAL SYSTEMS",  # whose kernel the simulation imitates
        "ManufacturerModelName": "Simulated by dicomnode",
        "SeriesNumber": 2,
        "SeriesDescription": "Simulated chest",
        "BodyPartExamined": "CHEST",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "ConvolutionKernel": "STANDARD",
        "KVP": 120,
        "AcquisitionNumber": 1,
        "InstanceNumber": number,
        "PositionReferenceIndicator": "",
        "ImagePositionPatient": [corner, corner, z],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [SPACING, SPACING],
        "SliceThickness": THICKNESS,
        "RescaleIntercept": -1024,
        "RescaleSlope": 1,
        "WindowCenter": 40,
        "WindowWidth": 400,
    }
    for keyword, value in attributes.items():
        setattr(image, keyword, value)
    stored = np.rint(hu + 1024).clip(0, 4095).astype(np.uint16)
    image.set_pixel_data(stored, "MONOCHROME2", 12, generate_instance_uid=False)
    return image
