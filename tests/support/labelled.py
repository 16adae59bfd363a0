"""Small labelled volumes, Segmentations of them, and a tiny MDGAN recipe."""

import highdicom
import nibabel
import numpy as np
from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform
from pydicom.dataset import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

VALUES = {"ct": [-1000, -50, 90, 30, 60], "mr": [0, 200, 350, 800, 700], "pet": [0, 0.1, 0.3, 0.9, 0.2]}
TINY = {
    "architecture": {"encoder": [8, 8], "generator": [8, 8], "discriminator": [8, 8], "style": 16},
    "spacing_mm": 10,
    "window": [16, 24],
    "learning_rate": 0.01,
}


def anatomy(size=1.0, spacing=(6.0, 7.0, 15.0)):
    """A body with the liver on its right, the spleen on its left and a kidney behind, stored RAS."""
    x, y, z = np.meshgrid(
        np.linspace(-1, 1, 42), np.linspace(-1, 1, 30), np.linspace(-1, 1, 4), indexing="ij"
    )
    labels = np.zeros(x.shape, np.uint8)
    for value, (right, front, radius) in enumerate(
        [(0, 0, 0.85), (0.35, 0.15, 0.33), (0, -0.5, 0.2), (-0.42, 0, 0.24)], 1
    ):
        labels[np.hypot(x / size - right, y / size - front) < radius + 0.03 * z] = value
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = (-120, -90, 33)
    return nibabel.Nifti1Image(labels, affine)


def stored_as(image, directions):
    return image.as_reoriented(ornt_transform(io_orientation(image.affine), axcodes2ornt(directions)))


def write_subjects(folder, counts):
    """Subjects of differing size, orientation and spacing."""
    random = np.random.default_rng(0)
    for domain, count in counts.items():
        (folder / domain).mkdir(parents=True)
        for number in range(count):
            labels = anatomy(1 - 0.04 * number, (6 + number / 4, 7, 15))
            labels = stored_as(labels, ("RAS", "LPS", "SAR")[number % 3])
            values = np.array(VALUES[domain])[np.asarray(labels.dataobj)]
            image = (values + random.normal(0, 0.005 * np.ptp(values), values.shape)).astype(np.float32)
            nibabel.save(labels, folder / domain / f"{domain}{number}_labels.nii.gz")
            nibabel.save(
                nibabel.Nifti1Image(image, labels.affine), folder / domain / f"{domain}{number}_image.nii.gz"
            )
    return folder


def write_segmentation(file, labels, segments, kind="BINARY"):
    """``segments`` gives the label values that each named segment covers. Returns the Segmentation."""
    labels = stored_as(labels, "SPL")
    voxels, lps = np.asarray(labels.dataobj), np.diag([-1, -1, 1, 1]) @ labels.affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    shared = {
        **dict.fromkeys(
            ["PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "ReferringPhysicianName"], ""
        ),
        **{uid: generate_uid() for uid in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")},
        "PatientName": "Real^Patient",
        "PatientID": "REAL-4711",
        "AccessionNumber": "REAL-ACCESSION",
        "StudyID": "REAL-STUDY",
        "SOPClassUID": CTImageStorage,
        "Modality": "CT",
        "Rows": voxels.shape[1],
        "Columns": voxels.shape[2],
        "ImageOrientationPatient": [
            *np.round(lps[:3, 2] / spacing[2], 8),
            *np.round(lps[:3, 1] / spacing[1], 8),
        ],
        "PixelSpacing": list(spacing[1:].round(6)),
        "SliceThickness": spacing[0].round(6),
    }
    sources = [Dataset() for _ in voxels]
    for number, source in enumerate(sources):
        source.update(shared)
        source.SOPInstanceUID = generate_uid()
        source.ImagePositionPatient = list((lps @ [number, 0, 0, 1])[:3].round(6))
    descriptions = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for number, name in enumerate(segments, 1)
    ]
    masks = np.stack([np.isin(voxels, values) for values in segments.values()], -1)
    segmentation = highdicom.seg.Segmentation(
        *(sources, masks * 0.9 if kind == "FRACTIONAL" else masks, kind, descriptions),
        *(generate_uid(), 1, generate_uid(), 1, "maker", "model", "1", "1"),
        transfer_syntax_uid=ExplicitVRLittleEndian,
    )
    segmentation.save_as(file)
    return segmentation
