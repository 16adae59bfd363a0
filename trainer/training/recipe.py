"""Everything that decides a training run."""

import os
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationInfo,
    model_validator,
)

from engine.networks.architecture import Preset

DEFAULT_MINUTES = 10.0


def _locate(path: Path, info: ValidationInfo) -> Path:
    """In a recipe file, a path may use environment variables and is relative to the file."""
    if info.context is None:
        return path
    return Path(info.context["folder"]) / Path(os.path.expandvars(path)).expanduser()


Located = Annotated[Path, AfterValidator(_locate)]
Folders = Annotated[  # one folder, or a list of them
    tuple[Located, ...], BeforeValidator(lambda value: [value] if isinstance(value, str | Path) else value)
]


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    pairs: Folders = ()
    soft: Folders = ()
    sharp: Folders = ()
    middle: Folders = ()
    middle_position: float | None = Field(default=None, gt=0, lt=1)  # None: measured from the images

    preset: Preset = "default"
    width: int | None = Field(default=None, ge=1)
    init: Located | None = None  # a model file to fine-tune

    catalogue: bool = False  # whether the model also converts between any two kernels that have curves

    minutes: float | None = Field(default=None, gt=0)
    steps: int | None = Field(default=None, ge=0)
    batch: int | None = Field(default=None, ge=1)  # patches a step: in all for pairs, else of each domain
    patch: int = Field(default=128, ge=40)
    learning_rate: float | None = Field(default=None, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**32)
    validation: float = Field(default=0.1, ge=0, le=0.4)
    folds: int | None = Field(default=None, ge=2)

    # The weights of eqs. 14 and 18.
    adversarial_weight: float = Field(default=1.0, ge=0)
    cycle_weight: float = Field(default=10.0, ge=0)
    autoencoder_weight: float = Field(default=5.0, ge=0)
    self_consistency_weight: float = Field(default=5.0, ge=0)

    credit: str = ""  # the data's source and licence, stored in the model file

    @model_validator(mode="after")
    def _check_data(self) -> Self:
        if self.pairs and (self.soft or self.sharp or self.middle):
            raise ValueError("expected either pairs, or soft and sharp, but not both")
        if not self.pairs and not (self.soft and self.sharp):
            raise ValueError("expected the images to train on: pairs, or both soft and sharp")
        if self.middle_position is not None and not self.middle:
            raise ValueError("expected the middle kernel's images along with its position")
        if self.init and {"preset", "width"} & self.model_fields_set:
            raise ValueError(
                "expected no preset or width with init, since a fine-tuned model keeps its shape"
            )
        return self

    @property
    def seconds(self) -> float | None:
        """The time budget; a recipe that counts steps needs none."""
        minutes = self.minutes or (DEFAULT_MINUTES if self.steps is None else None)
        return None if minutes is None else minutes * 60

    def settings(self) -> dict[str, JsonValue]:
        """The recipe without its paths, which could name a patient."""
        paths = {"pairs", "soft", "sharp", "middle", "init"}
        return self.model_dump(mode="json", exclude=paths | ({"preset", "width"} if self.init else set()))
