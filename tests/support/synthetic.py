"""Small made-up CT exams, whose kernels are Gaussian blurs of known width."""

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from scipy import ndimage

SIGMA_MM = {"B30f": 0.85, "B50f": 0.7, "B70f": 0.45}
SPACING_MM = 0.7


def true_gain(source, target, lp_cm):
    return np.exp(
        -2 * (np.pi * np.asarray(lp_cm) / 10) ** 2 * (SIGMA_MM[target] ** 2 - SIGMA_MM[source] ** 2)
    )


def scan(seed, kernel, side=128, spacing=SPACING_MM):
    """Islands of lung and bone in soft tissue, with noise, through a kernel."""
    random = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(random.normal(size=(side, side)), 5)
    field /= field.std()
    hu = np.select([field < -0.9, field > 1.4], [-800.0, 600.0], 40.0) + random.normal(0, 40, field.shape)
    padded = np.fft.fft2(np.pad(hu, 16, "symmetric"))
    return (
        np.fft.ifft2(ndimage.fourier_gaussian(padded, SIGMA_MM[kernel] / spacing))
        .real[16:-16, 16:-16]
        .round()
    )


def write_series(folder, patient, kernel, slices=4, anatomy=None):
    """One patient's series. The same patient in another kernel is the same acquisition."""
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(slices):
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.update(
            {
                "SOPClassUID": CTImageStorage,
                "Modality": "CT",
                "Manufacturer": "SIEMENS",
                "ConvolutionKernel": kernel,
                "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
                "PatientName": f"Secret^Name{patient}",
                "PatientID": f"SECRET{patient}",
                "StudyInstanceUID": generate_uid(entropy_srcs=[str(patient)]),
                "SeriesInstanceUID": generate_uid(entropy_srcs=[str(patient), kernel]),
                "FrameOfReferenceUID": generate_uid(entropy_srcs=[str(patient), "frame"]),
                "ImagePositionPatient": [0, 0, 5 * index],
                "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
                "PixelSpacing": [SPACING_MM] * 2,
                "InstanceNumber": index + 1,
                "RescaleSlope": 1,
                "RescaleIntercept": 0,
            }
        )
        image.set_pixel_data(scan([anatomy or patient, index], kernel).astype(np.int16), "MONOCHROME2", 16)
        image.save_as(folder / f"{patient}-{kernel}-{index}.dcm", enforce_file_format=True)
    return folder
