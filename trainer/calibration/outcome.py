"""What a calibration found, and what it kept."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import JsonValue

from engine.kernels.catalogue import Entry
from engine.models.info import KernelPath, ModelInfo
from trainer.calibration.checks import Errors
from trainer.tables import Table

Kept = Literal["parent", "filter", "fine-tuned"]
CANDIDATES: tuple[Kept, ...] = ("parent", "filter", "fine-tuned")


@dataclass(frozen=True)
class Outcome:
    """One kernel pair. Errors are on the slices left out, for each candidate that converts the pair."""

    path: KernelPath
    slices: int
    exams: int
    scanners: tuple[str, ...]
    left_out: int
    checked_on: str
    unconverted: Errors
    errors: Mapping[Kept, Errors]
    lost_a_lesion: bool
    kept: Kept

    @property
    def verdict(self) -> str:
        if self.kept == "fine-tuned":
            return "The fine-tuned model did best, and is used."
        used = "the fitted filter alone" if self.kept == "filter" else "what the parent model had learned"
        if self.lost_a_lesion:
            return f"Fine-tuning was not shown to keep the contrast of test lesions, so {used} is used."
        why = "Fine-tuning did no better" if "fine-tuned" in self.errors else "There was no fine-tuning"
        return f"{why}, so {used} is used."

    def as_json(self) -> dict[str, JsonValue]:
        everything = {"unconverted": self.unconverted} | {str(k): v for k, v in self.errors.items()}
        return {
            "soft": self.path.soft,
            "sharp": self.path.sharp,
            "slices": self.slices,
            "exams": self.exams,
            "left_out": self.left_out,
            "checked_on": self.checked_on,
            "kept": self.kept,
            "rmse": {
                name: {way: round(hu, 2) if math.isfinite(hu) else None for way, hu in vars(errors).items()}
                for name, errors in everything.items()
            },
        }


@dataclass(frozen=True)
class Calibration:
    parent: ModelInfo
    model: ModelInfo
    outcomes: Sequence[Outcome]
    curves: Sequence[Entry]
    notes: Sequence[str]  # what was passed over or refused

    def table(self) -> Table:
        rows = []
        for outcome in self.outcomes:
            soft, sharp = outcome.path.soft, outcome.path.sharp
            for way, source, target in (("to_soft", sharp, soft), ("to_sharp", soft, sharp)):
                errors = (outcome.unconverted, *map(outcome.errors.get, CANDIDATES))
                cells = ("" if each is None else _cell(getattr(each, way)) for each in errors)
                rows.append([source, target, *cells, outcome.kept])
        return Table(
            ["source", "target", "unconverted", *CANDIDATES, "kept"],
            rows,
            "RMSE in HU against the scanner's own images, on slices that were left out of the fitting.",
        )


def _cell(rmse: float) -> str:
    return f"{rmse:.1f}" if math.isfinite(rmse) else "refused"
