"""From a recipe to a model file."""

import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import torch
from pydantic import JsonValue

from engine.devices import describe_device
from engine.errors import ModelFileError
from engine.models.files import save_model
from engine.models.info import ModelInfo, read_model_info
from engine.networks.generator import Generator
from engine.reading.identity import fingerprint
from trainer import figures
from trainer.data.splits import Split, folds, hold_out
from trainer.data.store import SliceStore
from trainer.errors import DataError
from trainer.training import loop, ranks
from trainer.training.checkpoint import History
from trainer.training.inputs import TrainingData, load_training_data
from trainer.training.loop import Budget, Observer
from trainer.training.method import Method
from trainer.training.recipe import Recipe
from trainer.training.start import method_for, start_generator

CLOSING_SECONDS = 15.0  # of the time budget, kept for starting Python and writing the pictures


def report_folder(out: Path) -> Path:
    """Where a run keeps its curves, pictures and, until it ends, its checkpoint."""
    return out.with_name(f"{out.stem}-training")


def train(
    recipe: Recipe, out: Path, device: str = "auto", observer: Observer | None = None
) -> ModelInfo | None:
    """Train a model and write it to ``out``. Called again after a kill, it carries on.

    Under ``torchrun`` the first process writes it, and the others return None.
    """
    started = time.monotonic()
    observer = observer or Observer()
    check_destination(out)
    parent = read_model_info(recipe.init) if recipe.init else None
    out.parent.mkdir(parents=True, exist_ok=True)
    with ranks.joined(device) as where, SliceStore(out.parent) as store:
        data = load_training_data(recipe, store, observer.say)
        for group, items in data.groups.items():
            patients = len({item.patient for item in items})
            observer.say(
                f"{data.name(group)}: {len(items)} slices of {patients} patient{'s' * (patients > 1)}"
            )
        tests = folds(data.groups, recipe.folds, recipe.seed) if recipe.folds else []
        settings = {key: value for key, value in recipe.settings().items() if key not in ("minutes", "steps")}
        identity = fingerprint(settings, store.digest, parent and parent.hash)
        run = _Run(recipe, data, parent, where, observer, report_folder(out), identity, started)
        run.folder.mkdir(exist_ok=True)
        scores = [
            run.test(fold, number, runs_left=len(tests) + 2 - number) for number, fold in enumerate(tests, 1)
        ]
        split = hold_out(data.groups, recipe.validation, recipe.seed)
        observer.say(_validation_note(split))
        method, history = run.fit(split, "model", runs_left=1)
        if ranks.rank():
            return None
        if scores:
            mean, spread = statistics.mean(scores), statistics.stdev(scores)
            observer.say(f"{len(scores)}-fold {method.score_name}: {mean:.2f}, deviation {spread:.2f}")
        provenance = run.provenance(method, history, split)
        provenance.update(data_sha256=store.digest, fold_scores=[*scores])
        assert isinstance(method.averaged, Generator)
        model = save_model(method.averaged, out, provenance, catalogue=recipe.catalogue)
        figures.loss_curves(history, method.score_name, run.folder / "losses.png")
        figures.examples(method.examples(), run.folder / "samples.png")
        (run.folder / "history.json").write_text(json.dumps(history.model_dump()["records"], indent=1))
    for state in run.folder.glob("*.checkpoint"):
        state.unlink()
    first, best = history.records[0], history.best
    observer.say(
        f"Kept step {best.step} of {history.records[-1].step}: {method.score_name} {best.score:.2f}, "
        f"from {first.score:.2f} before training."
    )
    if not method.starts_useful and best.score > first.score / 2:
        observer.say(
            "This model is undertrained: it has not made up half of the difference between the kernels."
        )
    return model


@dataclass(frozen=True)
class _Run:
    recipe: Recipe
    data: TrainingData
    parent: ModelInfo | None
    device: torch.device
    observer: Observer
    folder: Path
    identity: str
    started: float

    def fit(self, split: Split, name: str, runs_left: int) -> tuple[Method, History]:
        generator = start_generator(self.recipe, self.data, split, self.parent)
        method = method_for(generator, self.recipe, self.data, split, self.device)
        seconds = self.recipe.seconds
        if seconds is not None:  # reading the data counts, but never takes more than half of the budget
            left = (seconds - CLOSING_SECONDS - (time.monotonic() - self.started)) / runs_left
            seconds = max(left, seconds / 2 / ((self.recipe.folds or 0) + 1))
        budget, state = Budget(seconds, self.recipe.steps), self.folder / f"{name}.checkpoint"
        return method, loop.run(method, budget, self.recipe.seed, self.observer, state, self.identity)

    def test(self, fold: Split, number: int, runs_left: int) -> float:
        """Train without a fold's patients, choosing the checkpoint without them too, then score on them."""
        split = hold_out(fold.train, self.recipe.validation, self.recipe.seed)
        trained, _ = self.fit(split, f"fold{number}", runs_left)
        trained.network.load_state_dict(trained.averaged.state_dict())
        score = method_for(trained.network, self.recipe, self.data, fold, self.device).score()
        self.observer.say(f"Fold {number}: {trained.score_name} {score:.2f} on its held-out patients")
        return score

    def provenance(self, method: Method, history: History, split: Split) -> dict[str, JsonValue]:
        """How the model was made. It names no patient, no UID and no path."""
        return {
            "created": datetime.now(UTC).date().isoformat(),
            "dicomnode": version("dicomnode"),
            "torch": str(torch.__version__),
            "device": describe_device(self.device),
            "recipe": self.recipe.settings(),
            "parent_sha256": self.parent.hash if self.parent else None,
            "parent_credit": _credit(self.parent) if self.parent else None,
            "data": {
                self.data.name(group): {
                    "slices": len(items),
                    "held_out_slices": len(split.held_out[group]),
                    "patients": len({item.patient for item in items}),
                }
                for group, items in self.data.groups.items()
            },
            "steps": history.records[-1].step,
            "seconds": round(history.records[-1].seconds),
            "kept_step": history.best.step,
            "score": {method.score_name: round(history.best.score, 3)},
        }


def check_destination(out: Path, read: Callable[[Path], object] = read_model_info) -> None:
    """An earlier model, or an empty file, may be replaced; nothing else."""
    try:
        if out.is_dir() or (out.exists() and out.stat().st_size):
            read(out)
    except ModelFileError:
        raise DataError(
            f"{out} exists and is no model file; expected the name of the model to write"
        ) from None


def _credit(model: ModelInfo) -> JsonValue:
    recipe = model.header.provenance.get("recipe")
    return recipe.get("credit") if isinstance(recipe, dict) else None


def _validation_note(split: Split) -> str:
    held = sum(map(len, split.held_out.values()))
    if not held:
        return "No slices are held out, so the checkpoint is chosen on training slices."
    if split.by_patient:
        return f"Validating on {held} slices of held-out patients."
    return (
        f"Validating on {held} held-out slices; a kernel with under 3 patients cannot spare a whole patient."
    )
