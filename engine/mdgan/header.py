"""What an MDGAN model file says about itself. Reading it needs no torch."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, JsonValue, PositiveInt

Plane = Literal["axial", "coronal", "sagittal"]
Floats = NDArray[np.float32]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Architecture(_Frozen):
    """The defaults are the paper's (its section III-B)."""

    source: Literal["map", "vector", "seed"] = "map"  # a label map; a one-hot label; a noisy image
    encoder: tuple[PositiveInt, ...] = (16, 16, 32, 64)
    generator: tuple[PositiveInt, ...] = (256, 128, 64, 48)
    discriminator: tuple[PositiveInt, ...] = (48, 64, 128, 256)
    style: PositiveInt = 384  # the width of the noise vector, the manifold networks and the style code
    skips: bool = False  # whether each generator block also sees the encoder's features of its scale
    local_scores: bool = False  # whether the discriminator scores each place, and not the whole image


class Domain(_Frozen):
    """A kind of image, with the piecewise-linear map between its values and the networks' -1..1."""

    name: str
    modality: Literal["CT", "MR"] | None = None
    values: tuple[float, ...] = Field(min_length=2)
    units: tuple[float, ...] = Field(min_length=2)

    def to_units(self, values: Floats) -> Floats:
        return np.interp(values, self.values, self.units).astype(np.float32)

    def to_values(self, units: Floats) -> Floats:
        return np.interp(units, self.units, self.values).astype(np.float32)


class Header(_Frozen):
    architecture: Architecture
    domains: tuple[Domain, ...] = Field(min_length=1)  # one manifold network each
    labels: dict[int, str] = Field(min_length=1)  # the value and name of each input channel, in order
    plane: Plane = "axial"
    spacing_mm: float = Field(default=1.0, gt=0)  # of the pixels that the networks work on
    trained_on: tuple[str, ...] = ()  # digests of the training images, which tell held-out subjects apart
    provenance: dict[str, JsonValue] = {}
