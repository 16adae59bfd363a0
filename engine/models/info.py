"""What a model file says about itself. Reading it needs no torch."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError
from safetensors import SafetensorError, safe_open

from engine.errors import ModelFileError

FORMAT_VERSION = 2  # each format only adds to the one before, so all of them are read alike
SHIPPED_MODEL = Path(__file__).with_name("default.safetensors")
SHARP, SOFT = 0.0, 1.0  # the ends of a path, as in the paper's eqs. 8 and 9


class KernelPath(BaseModel):
    """Kernels that a model converts between, written ``maker:NAME``, from sharp (0) to soft (1)."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    soft: str
    sharp: str
    middle: str | None = None
    middle_position: float = Field(default=0.5, gt=0, lt=1)
    grade: Literal["paired", "unpaired"] = "paired"  # the data that the kernel curves came from
    spacing_mm: tuple[float, float] | None = None  # the finest and coarsest pixels in training
    calibrated: bool = False  # added by `calibrate`, and used for nothing but these kernels
    body_parts: tuple[str, ...] = ()  # of the exams that a calibrated pair came from

    @property
    def positions(self) -> dict[str, float]:
        """Each kernel's beta, from sharp to soft."""
        middle = {} if self.middle is None else {self.middle: self.middle_position}
        return {self.sharp: SHARP, **middle, self.soft: SOFT}


class ModelHeader(BaseModel):
    """The metadata inside a model file."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    paths: tuple[KernelPath, ...] = Field(min_length=1)
    architecture: dict[str, JsonValue]
    provenance: dict[str, JsonValue]
    catalogue: bool = False  # whether it also converts between any two kernels that have curves


@dataclass(frozen=True)
class ModelInfo:
    file: Path
    hash: str  # SHA-256 of the whole file: weights, curves and metadata
    header: ModelHeader

    @property
    def paths(self) -> tuple[KernelPath, ...]:
        return self.header.paths


def read_metadata(file: Path, expected: str) -> tuple[str, dict[str, str]]:
    """The SHA-256 and the metadata of a safetensors file. ``expected`` ends the message of an error."""
    try:
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        with safe_open(file, framework="numpy") as tensors:
            return digest, tensors.metadata() or {}
    except OSError as error:
        raise ModelFileError(f"cannot read the model file {file}: {error.strerror or error}") from error
    except SafetensorError as error:
        raise ModelFileError(f"{file} is not a whole safetensors file ({error}); {expected}") from error


def read_model_info(file: Path | str | None = None) -> ModelInfo:
    """Describe a model file, by default the shipped one."""
    file = SHIPPED_MODEL if file is None else Path(file)
    expected = "expected a file written by `dicomnode train` or `dicomnode calibrate`"
    digest, metadata = read_metadata(file, expected)
    if "dicomnode_mdgan_format" in metadata:
        raise ModelFileError(
            f"{file} is an MDGAN model, which draws synthetic anatomy and converts no kernels; {expected}"
        )
    version = metadata.get("dicomnode_format")
    if version is None:
        raise ModelFileError(f"{file} has no dicomnode format version; {expected}")
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ModelFileError(
            f"{file} has model format {version!r}, and this release reads up to {FORMAT_VERSION}; "
            "upgrade dicomnode"
        )
    try:
        header = ModelHeader.model_validate_json(metadata.get("header", ""))
    except ValidationError as error:
        raise ModelFileError(
            f"{file} has damaged metadata ({error.errors()[0]['msg']}); {expected}"
        ) from error
    return ModelInfo(file, digest, header)
