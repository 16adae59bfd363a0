"""From a file of labels to files of synthetic images."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from engine.errors import DicomnodeError
from engine.mdgan import nifti
from engine.mdgan.grid import Volume
from engine.mdgan.model import Model
from engine.mdgan.segmentation import read_segmentation
from engine.mdgan.series import check_modality, encode_series
from engine.mdgan.synthesis import require_maps, synthesize_volume


def read_label_map(
    file: Path,
    model: Model,
    segments: Mapping[str, str] | None = None,
    say: Callable[[str], None] | None = None,
) -> Volume:
    """A NIfTI label map, or a DICOM Segmentation. ``segments`` chooses labels for its segments."""
    require_maps(model)
    if not file.is_file():
        found = "is a folder" if file.is_dir() else "does not exist"
        raise DicomnodeError(f"{file} {found}; expected a NIfTI label map or a DICOM Segmentation file")
    if not nifti.is_nifti(file):
        return read_segmentation(file, model.header.labels, segments or {}, say or (lambda message: None))
    if segments:
        raise DicomnodeError(
            f"{file} is NIfTI, which has no named segments; expected --segment with DICOM only"
        )
    return nifti.read_labels(file)


def synthesize(
    labels: Path | str,
    out: Path | str,
    model: Model,
    domain: str,
    seed: int = 0,
    *,
    segments: Mapping[str, str] | None = None,
    say: Callable[[str], None] | None = None,
) -> list[Path]:
    """NIfTI gives the NIfTI file ``out``; a Segmentation gives a series in the folder ``out``."""
    labels, out = Path(labels), Path(out)
    kind, volume = (
        model.header.domains[model.domain_number(domain)],
        read_label_map(labels, model, segments, say),
    )
    if nifti.is_nifti(labels):
        if not nifti.is_nifti(out):
            raise DicomnodeError(
                f"a NIfTI label map gives a NIfTI image; expected {out} to end in .nii or .nii.gz"
            )
        if out.exists() and not nifti.is_synthetic(out):
            raise DicomnodeError(
                f"{out} exists and is no synthetic image, so it is kept; expected a new name"
            )
        image = synthesize_volume(volume, model, domain, seed)
        voxels = np.rint(image).astype(np.int16) if kind.modality == "CT" else image
        nifti.write_like(labels, voxels, out, f"model {model.hash[:12]} seed {seed} {kind.name}")
        return [out]

    check_modality(kind)
    if nifti.is_nifti(out) or out.is_file():
        raise DicomnodeError(f"a DICOM Segmentation gives a DICOM series; expected a folder, not {out}")
    image = synthesize_volume(volume, model, domain, seed)
    out.mkdir(parents=True, exist_ok=True)
    files = []
    for name, data in encode_series(image, volume, kind, model.hash, seed):
        partial = out / f".{name}.partial"
        partial.write_bytes(data)
        files.append(partial.replace(out / name))
    return files
