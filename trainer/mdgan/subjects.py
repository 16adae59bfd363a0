"""Labelled volumes on disk: DIR/<domain>/<id>_image.nii.gz beside <id>_labels.nii.gz."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from engine.mdgan.grid import Volume
from engine.mdgan.header import Domain, Floats
from engine.mdgan.nifti import is_nifti, is_synthetic, read_labels, read_volume
from trainer.data.splits import hold_out
from trainer.errors import DataError

# Soft tissue gets over half of the range: mapped linearly, liver and fat would be a few per cent apart.
CT_VALUES, CT_UNITS = (-1024.0, -200.0, 200.0, 1500.0), (-1.0, -0.5, 0.5, 1.0)
BRIGHT_PERCENTILE = 99.5
MOST_LABELS = 256
USUAL_LABELS = {1: "body", 2: "liver", 3: "kidneys", 4: "spleen"}
_LAYOUT = "a sub-folder for each domain, holding <id>_image.nii.gz with <id>_labels.nii.gz"


@dataclass(frozen=True)
class Subject:
    """What is known of a subject. Its voxels stay on disk until they are needed."""

    patient: str
    image_file: Path
    labels_file: Path
    digest: str  # of the image's values, whatever order they are stored in
    labels_digest: str
    labels: frozenset[int]
    has_air: bool  # values that only Hounsfield units reach
    bright: float  # inside the body

    def read(self) -> tuple[Floats, Volume]:
        return read_volume(self.image_file).voxels.astype(np.float32), read_labels(self.labels_file)

    def to_units(self, image: Floats, domain: Domain) -> Floats:
        """Only CT has a scale of its own; other subjects are first brought to the domain's brightness."""
        return domain.to_units(
            image if domain.modality == "CT" else image * (domain.values[-1] / self.bright)
        )


def find_subjects(folder: Path) -> dict[str, list[Subject]]:
    """By domain. A sub-folder without NIfTI files is no domain."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder; expected one with {_LAYOUT}")
    folders = sorted(one for one in folder.iterdir() if one.is_dir() and not one.name.startswith("."))
    domains = {one.name: subjects for one in folders if (subjects := _subjects_in(one))}
    if not domains:
        hint = ". It looks like one domain: give the folder above it" * any(map(is_nifti, folder.iterdir()))
        raise DataError(f"found no labelled images under {folder}; expected {_LAYOUT}{hint}")
    return domains


def split_subjects(
    domains: dict[str, list[Subject]], share: float, seed: int
) -> tuple[dict[str, list[Subject]], dict[str, list[Subject]]]:
    """Those to train on, and those held out. A subject is on the same side in every domain."""
    split = hold_out(domains, share, seed)
    trained = {one.patient for name, own in domains.items() for one in split.train[name] or own}
    return (
        {name: [one for one in own if one.patient in trained] for name, own in domains.items()},
        {name: [one for one in own if one.patient not in trained] for name, own in domains.items()},
    )


def describe_domain(name: str, subjects: list[Subject]) -> Domain:
    named_ct, has_air = re.match(r"ct(?![a-z])", name.lower()), any(one.has_air for one in subjects)
    if named_ct and not has_air:
        raise DataError(
            f"no image of the domain {name} goes below -500; expected Hounsfield units, in which air is -1000"
        )
    if has_air and not name.lower().startswith("mr"):
        return Domain(name=name, modality="CT", values=CT_VALUES, units=CT_UNITS)
    if dark := [one for one in subjects if one.bright <= 0]:
        raise DataError(f"{dark[0].image_file} has no positive values inside its labels; expected an image")
    bright = float(np.median([one.bright for one in subjects]))
    modality = "MR" if name.lower().startswith("mr") else None
    return Domain.model_validate(
        {"name": name, "modality": modality, "values": (0, bright), "units": (-1, 1)}
    )


def name_labels(subjects: list[Subject], names: dict[int, str] | None) -> dict[int, str]:
    values = sorted(frozenset().union(*(one.labels for one in subjects)) - {0})
    if names is None:
        names = USUAL_LABELS if values == list(USUAL_LABELS) else {}
    return {0: "background"} | {value: names.get(value, f"label {value}") for value in values}


def _subjects_in(folder: Path) -> list[Subject]:
    files: dict[str, dict[str, Path]] = {}
    for file in sorted(folder.iterdir()):
        if is_nifti(file) and not file.name.startswith("."):
            named = re.fullmatch(r"(.+)_(image|labels)\.nii(?:\.gz)?", file.name, re.IGNORECASE)
            if not named:
                raise DataError(
                    f"found {file}, which is named as neither image nor labels; expected {_LAYOUT}"
                )
            if (other := files.setdefault(named[1], {}).setdefault(named[2].lower(), file)) != file:
                raise DataError(f"found both {other} and {file.name}; expected one of them")
    for patient, own in files.items():
        for kind in {"image", "labels"} - own.keys():
            raise DataError(f"found {next(iter(own.values()))} without {patient}_{kind}.nii.gz beside it")
    return [_survey(patient, own["image"], own["labels"]) for patient, own in files.items()]


def _survey(patient: str, image_file: Path, labels_file: Path) -> Subject:
    if is_synthetic(image_file):
        raise DataError(f"{image_file} is one of MDGAN's own images; expected real scans only")
    image, labels = read_volume(image_file), read_labels(labels_file)
    if image.voxels.shape != labels.voxels.shape or not np.allclose(image.affine, labels.affine, atol=0.01):
        raise DataError(
            f"{labels_file} {labels.voxels.shape} is not on the grid of its image {image.voxels.shape}; "
            "expected the same shape and affine, so resample the labels onto the image"
        )
    values = frozenset(map(int, np.flatnonzero(np.bincount(labels.voxels.ravel("K")))))
    if values == {0} or len(values) > MOST_LABELS:
        raise DataError(
            f"{labels_file} holds {len(values - {0})} labels besides the background; "
            f"expected 1 to {MOST_LABELS - 1}"
        )
    voxels = image.voxels.astype(np.float32)
    digest = hashlib.sha256(np.sort(voxels, axis=None).data).hexdigest()[:16]
    bright = float(np.percentile(voxels[labels.voxels > 0], BRIGHT_PERCENTILE))
    return Subject(
        patient,
        image_file,
        labels_file,
        digest,
        hashlib.sha256(labels.voxels.tobytes()).hexdigest(),
        values,
        bool((voxels < -500).mean() > 1e-3),
        bright,
    )
