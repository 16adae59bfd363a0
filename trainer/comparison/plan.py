"""What to compare: the studies of a comparison recipe, and the methods that each one runs."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from engine.networks.architecture import Preset
from trainer.training.recipe import Folders


class Study(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(pattern=r"^[\w-]+$")
    soft: Folders = Field(min_length=1)
    sharp: Folders = Field(min_length=1)
    middle: Folders = ()
    middle_position: float | None = Field(default=None, gt=0, lt=1)  # None: measured from the images
    pairs: Folders = ()  # for the methods that need pairs
    test: Folders = Field(min_length=1)  # pairs that no method learns from


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    studies: tuple[Study, ...] = Field(min_length=1)
    minutes: float | None = Field(default=None, gt=0)  # for each trained method
    steps: int | None = Field(default=None, ge=1)
    width: int = Field(default=8, ge=1)  # of the paper's network
    batch: int | None = Field(default=None, ge=1)
    patch: int = Field(default=128, ge=40)
    seed: int = Field(default=0, ge=0, lt=2**32)

    @field_validator("studies")
    @classmethod
    def _check_names(cls, studies: tuple[Study, ...]) -> tuple[Study, ...]:
        if len({study.name for study in studies}) < len(studies):
            raise ValueError("expected a different name for each study")
        return studies


@dataclass(frozen=True)
class Contender:
    name: str
    kind: Literal["unconverted", "classical", "linear", "start", "supervised", "vanilla", "switchable"]
    preset: Preset = "paper"
    middle: bool = False  # whether it learns from the middle kernel too
    self_consistency: bool = True
    half_size: bool = False
    polyphase: bool = True
    data_share: float = 1.0

    @property
    def paired(self) -> bool:
        return self.kind in ("linear", "supervised")


SWITCHABLE = Contender("switchable CycleGAN", "switchable")
VANILLA = Contender("vanilla CycleGAN", "vanilla")
HALF_VANILLA = Contender("vanilla CycleGAN, half size", "vanilla", half_size=True)
PLAIN_UNET = Contender("switchable CycleGAN, plain U-Net", "switchable", polyphase=False)
CLASSICAL = Contender("classical", "classical")
SUPERVISED = Contender("supervised MSE (pairs)", "supervised")
THREE = Contender("three domains", "switchable", middle=True)
INCONSISTENT = Contender(
    "three domains, no self-consistency", "switchable", middle=True, self_consistency=False
)
START = Contender("default: spectral start", "start", "default")
DEFAULT = Contender("default: adversarial", "switchable", "default")
THREE_START = Contender("default, three domains: spectral start", "start", "default", middle=True)
THREE_DEFAULT = Contender("default, three domains: adversarial", "switchable", "default", middle=True)
DATA_SHARES = {"half": 0.5, "a quarter": 0.25}

# What the paper reports, as (better, worse); and last, what adversarial training adds to the spectral start.
CLAIMS = (
    (SWITCHABLE, CLASSICAL),
    (SUPERVISED, SWITCHABLE),
    (SWITCHABLE, VANILLA),
    (SWITCHABLE, HALF_VANILLA),
    (SWITCHABLE, PLAIN_UNET),
    (THREE, INCONSISTENT),
    (THREE, SWITCHABLE),
    (DEFAULT, START),
    (THREE_DEFAULT, THREE_START),
)


def contenders(study: Study) -> list[Contender]:
    """Three domains run the paper's table II; two run its tables I, III and IV and its fig. 13."""
    found = [Contender("unconverted", "unconverted"), CLASSICAL]
    if study.pairs:
        found.append(Contender("fitted linear filter (pairs)", "linear", "default"))
    if study.middle:
        return [*found, VANILLA, SWITCHABLE, INCONSISTENT, THREE, DEFAULT, THREE_START, THREE_DEFAULT]
    found += [SUPERVISED] * bool(study.pairs) + [VANILLA, HALF_VANILLA, SWITCHABLE, PLAIN_UNET]
    for words, share in DATA_SHARES.items():
        found += [
            Contender(
                f"{whole.name}, {words} of the data", whole.kind, half_size=whole.half_size, data_share=share
            )
            for whole in (HALF_VANILLA, SWITCHABLE)
        ]
    return [*found, START, DEFAULT]
