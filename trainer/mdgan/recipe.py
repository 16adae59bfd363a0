"""Everything that decides an MDGAN training run. A preset fills in whatever the recipe leaves out."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from engine.mdgan.header import Architecture, Plane

Preset = Literal["narrow", "paper", "digits-from-labels", "digits-from-clusters"]

_DIGITS = {"generator": (64, 32), "discriminator": (32, 64), "style": 64}
_QUICK = {"learning_rate": 7e-4, "slow_learning_rate": 7e-6, "slow_encoder": False, "r1_every": 16}
# Digits take their shape from the style, so their manifold networks learn at the fast rate.
_DIGIT_TRAINING = _QUICK | {"batch": 16, "window": (28, 28), "r1_gamma": 1.0, "slow_learning_rate": 7e-4}
_PRESETS: dict[str, dict[str, Any]] = {
    "paper": {"architecture": {}},
    "narrow": _QUICK
    | {
        "architecture": {
            "encoder": (16, 16, 32, 64),
            "generator": (64, 48, 32, 16),
            "discriminator": (24, 48, 64),
            "skips": True,
            "local_scores": True,
        },
        "spacing_mm": 3.0,
        "window": (80, 96),
        "batch": 4,
        "r1_gamma": 0.2,
        "pixel_weight": 6.0,
    },
    "digits-from-labels": _DIGIT_TRAINING
    | {
        "architecture": _DIGITS | {"source": "vector", "encoder": (64, 64, 64)},
        "reconstruction_weight": 0.2,
        "diversity_weight": 5.0,
    },
    "digits-from-clusters": _DIGIT_TRAINING
    | {
        "architecture": _DIGITS | {"source": "seed", "encoder": ()},
        "reconstruction_weight": 0.5,
    },
}
_BUDGETS = {  # minutes and steps, where the recipe gives neither
    "narrow": (45, 8500),
    "paper": (72 * 60, None),
    "digits-from-labels": (None, 1500),
    "digits-from-clusters": (None, 1500),
}


class Recipe(BaseModel):
    """The defaults of the fields are the paper's."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    preset: Preset = "narrow"
    architecture: Architecture | None = None  # keys that replace the preset's
    minutes: float | None = Field(default=None, gt=0)
    steps: int | None = Field(default=None, ge=0)
    seed: int = Field(default=0, ge=0, lt=2**32)
    held_out: float = Field(default=0.25, ge=0, le=0.5)  # the share of each domain's subjects
    labels: dict[PositiveInt, str] | None = None  # their names, by value

    plane: Plane = "axial"
    spacing_mm: float = Field(default=1.5, ge=0.1)
    window: tuple[PositiveInt, PositiveInt] = (256, 256)  # rows and columns of a training image
    batch: PositiveInt = 8

    learning_rate: float = Field(default=1e-4, gt=0)  # of the generator and the discriminators
    slow_learning_rate: float = Field(default=1e-6, gt=0)  # of the manifold networks
    slow_encoder: bool = True  # whether the encoder learns at the slow rate too
    reconstruction_weight: float = Field(default=1.0, ge=0)
    pixel_weight: float = Field(default=0.0, ge=0)  # of an L1 loss, which the paper does without
    diversity_weight: float = Field(default=1.0, ge=0)
    r1_gamma: float = Field(default=8.2, ge=0)
    r1_every: PositiveInt = 1  # R1 on one step in so many, with its weight raised to match

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        architecture = self.network
        blocks, preset = len(architecture.generator), _PRESETS[self.preset]["architecture"]
        if architecture.source != preset.get("source", "map"):
            raise ValueError("expected the preset to choose the architecture's source")
        if architecture.source != "map":
            if blocks != 2 or len(architecture.discriminator) != 2 or architecture.skips:
                raise ValueError(
                    "expected two generator and two discriminator blocks for digits, and no skips"
                )
        elif not len(architecture.encoder) == blocks >= 1 or len(architecture.discriminator) < 2:
            raise ValueError(
                "expected as many encoder as generator blocks, and two or more in the discriminator"
            )
        multiple = 2 ** max(blocks, len(architecture.discriminator))
        if any(side % multiple for side in self._value("window")):
            raise ValueError(f"expected the sides of the window to be multiples of {multiple}")
        return self

    @property
    def network(self) -> Architecture:
        own = self.architecture.model_dump(exclude_unset=True) if self.architecture else {}
        return Architecture(**_PRESETS[self.preset]["architecture"] | own)

    def complete(self) -> "Recipe":
        """With the preset's value for every key that was left out."""
        values = {key: self._value(key) for key in Recipe.model_fields} | {"architecture": self.network}
        if self.minutes is None and self.steps is None:
            values["minutes"], values["steps"] = _BUDGETS[self.preset]
        return Recipe.model_validate(values)

    def _value(self, key: str) -> Any:
        own = getattr(self, key)
        return own if key in self.model_fields_set else _PRESETS[self.preset].get(key, own)
