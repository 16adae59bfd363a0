# mypy: allow-untyped-calls
"""Reading and writing NIfTI volumes."""

import zlib
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from numpy.typing import NDArray

from engine.errors import UnreadableImage
from engine.mdgan.grid import Volume

SUFFIXES = (".nii", ".nii.gz")
MARK = "SYNTHETIC MDGAN"  # starts the description of every image that we write
LARGEST_MM = 2500  # the longest side that a scan of a person can have
_DAMAGE = (ImageFileError, HeaderDataError, OSError, EOFError, KeyError, ValueError, zlib.error)
_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}


def is_nifti(file: Path) -> bool:
    return file.name.lower().endswith(SUFFIXES)


def is_synthetic(file: Path) -> bool:
    try:
        image = nibabel.load(file)
    except _DAMAGE:
        return False
    return isinstance(image, nibabel.Nifti1Image) and bytes(image.header["descrip"]).startswith(MARK.encode())


def read_volume(file: Path) -> Volume:
    try:
        image = nibabel.load(file)
        if not isinstance(image, nibabel.Nifti1Image):
            raise UnreadableImage(f"{file} is a {type(image).__name__}; expected a NIfTI volume")
        voxels, unit = np.asarray(image.dataobj), image.header.get_xyzt_units()[0]
        image.get_qform(coded=True)  # a broken one would otherwise fail only when the result is written
    except _DAMAGE as error:
        raise UnreadableImage(f"cannot read {file} ({error}); expected a whole NIfTI file") from error
    if any(side > 1 for side in voxels.shape[3:]) or voxels.ndim < 2 or voxels.dtype.kind not in "uif":
        raise UnreadableImage(
            f"{file} holds {voxels.dtype} of shape {voxels.shape}; expected one volume of plain numbers"
        )
    if not np.isfinite(voxels).all():
        raise UnreadableImage(f"{file} holds values that are not finite numbers; replace them")
    voxels = voxels.reshape((*voxels.shape, 1)[:3])
    affine = image.affine.copy()
    affine[:3] *= _MILLIMETRES.get(unit, 1)
    extent = np.linalg.norm(affine[:3, :3], axis=0) * voxels.shape
    if not (abs(np.linalg.det(affine)) > 0 and extent.max() <= LARGEST_MM):
        raise UnreadableImage(
            f"{file} measures {' x '.join(f'{side:g}' for side in extent)} mm; expected three directions and "
            f"at most {LARGEST_MM} mm, so its affine or its unit of length is wrong"
        )
    return Volume(voxels, affine)


def read_labels(file: Path) -> Volume:
    volume = read_volume(file)
    labels = np.rint(volume.voxels) if volume.voxels.dtype.kind == "f" else volume.voxels
    if labels.min() < 0 or labels.max() >= 2**16 or np.abs(labels - volume.voxels).max() > 1e-3:
        raise UnreadableImage(
            f"{file} holds values from {volume.voxels.min():g} to {volume.voxels.max():g} that are not all "
            "whole numbers from 0 to 65535; expected a label map, not an image or interpolated labels"
        )
    return Volume(labels.astype(np.uint16), volume.affine)


def write_like(template: Path, voxels: NDArray[Any], file: Path, description: str) -> None:
    """Write on the grid of ``template``. Only geometry is taken from it: its text may name a patient."""
    source = nibabel.load(template)
    assert isinstance(source, nibabel.Nifti1Image)
    image = type(source)(voxels.reshape(source.shape), source.affine)
    image.set_qform(*source.get_qform(coded=True))
    image.set_sform(*source.get_sform(coded=True))
    image.header.set_zooms(source.header.get_zooms())
    image.header.set_xyzt_units(source.header.get_xyzt_units()[0])
    image.header["descrip"] = f"{MARK}, {description}".encode("ascii", "replace")[:79]
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".partial-{file.name}")
    nibabel.save(image, partial)
    partial.replace(file)
