"""From a folder and a recipe to an MDGAN model file."""

import json
import time
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import torch
from pydantic import JsonValue

from engine.devices import describe_device
from engine.mdgan.header import Header
from engine.mdgan.model import Model, load_model, new_network, save_model
from engine.reading.identity import fingerprint
from trainer import figures
from trainer.mdgan import pictures
from trainer.mdgan.batches import Slices, Source
from trainer.mdgan.digits import DigitBatches, Digits, digit_header
from trainer.mdgan.method import Adversarial
from trainer.mdgan.recipe import Recipe
from trainer.mdgan.subjects import describe_domain, find_subjects, name_labels, split_subjects
from trainer.training import loop, ranks
from trainer.training.loop import Budget, Observer
from trainer.training.run import CLOSING_SECONDS, check_destination, report_folder

SAMPLES = 8


def train(
    folder: Path,
    out: Path,
    recipe: Recipe | None = None,
    device: str = "auto",
    observer: Observer | None = None,
) -> Model | None:
    """Train a model and write it to ``out``. Called again after a kill, it carries on.

    Under ``torchrun`` the first process writes it, and the others return None.
    """
    started = time.monotonic()
    recipe, observer = (recipe or Recipe()).complete(), observer or Observer()
    check_destination(out, lambda file: load_model(file, "cpu"))
    header, source = (_scans if recipe.network.source == "map" else _digits)(folder, recipe, observer)
    reports = report_folder(out)
    reports.mkdir(parents=True, exist_ok=True)
    # Once glibc has seen a block this large freed, it reuses feature maps instead of mapping them anew.
    torch.empty(30 * 2**20, dtype=torch.uint8)
    seconds = recipe.minutes and recipe.minutes * 60
    if seconds:  # reading the data counts, but never takes more than half of the budget
        seconds = max(seconds - CLOSING_SECONDS - (time.monotonic() - started), seconds / 2)
    settings = recipe.model_dump(mode="json", exclude={"minutes", "steps"})
    state, identity = reports / "model.checkpoint", fingerprint(settings, header.model_dump_json())
    with ranks.joined(device) as where, torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed + 1)  # for the discriminators
        method = Adversarial(new_network(header, recipe.seed), len(header.labels), source, recipe, where)
        history = loop.run(method, Budget(seconds, recipe.steps), recipe.seed, observer, state, identity)
    if ranks.rank():
        return None

    provenance: dict[str, JsonValue] = {
        "created": datetime.now(UTC).date().isoformat(),
        "dicomnode": version("dicomnode"),
        "torch": str(torch.__version__),
        "device": describe_device(where),
        "recipe": recipe.model_dump(mode="json"),
        "steps": history.records[-1].step,
        "seconds": round(history.records[-1].seconds),
    }
    save_model(method.averaged, header.model_copy(update={"provenance": header.provenance | provenance}), out)
    figures.loss_curves(history, method.score_name, reports / "losses.png")
    examples = (method.examples(critic, SAMPLES) for critic in range(source.critics))
    rows = [images for batch, fake in examples for images in (batch.real, fake)]
    pictures.save(pictures.sheet([pictures.shades(row) for row in rows]), reports / "samples.png")
    (reports / "history.json").write_text(json.dumps(history.model_dump()["records"], indent=1))
    state.unlink(missing_ok=True)
    return load_model(out, device)


def _scans(folder: Path, recipe: Recipe, observer: Observer) -> tuple[Header, Source]:
    domains = find_subjects(folder)
    training, held_out = split_subjects(domains, recipe.held_out, recipe.seed)
    subjects = [subject for own in training.values() for subject in own]
    header = Header(
        architecture=recipe.network,
        domains=tuple(describe_domain(name, own) for name, own in training.items()),
        labels=name_labels(subjects, recipe.labels),
        plane=recipe.plane,
        spacing_mm=recipe.spacing_mm,
        trained_on=tuple(subject.digest for subject in subjects),
        provenance={"labels_sha256": fingerprint([subject.labels_digest for subject in subjects])},
    )
    for subject in (one for own in held_out.values() for one in own):
        if unknown := sorted(subject.labels - header.labels.keys()):
            observer.say(
                f"Only held-out subjects have the labels {unknown}, so {subject.labels_file} cannot be drawn"
            )
    for domain in header.domains:
        kept, held = (", ".join(one.patient for one in side[domain.name]) for side in (training, held_out))
        kind = domain.modality or "neither CT nor MR, so NIfTI only"
        observer.say(f"{domain.name} ({kind}): training on {kept}; holding out {held or 'nobody'}")
    named = ", ".join(f"{value} {name}" for value, name in header.labels.items())
    observer.say(
        f"Labels: {named}." + ("" if recipe.labels else " A recipe's `labels` gives them other names.")
    )
    return header, Slices(list(training.values()), header, recipe.window)


def _digits(folder: Path, recipe: Recipe, observer: Observer) -> tuple[Header, Source]:
    kept, held = Digits.read(folder).split(recipe.held_out, recipe.seed)
    observer.say(f"Training on {len(kept.classes)} digits; holding out {len(held.classes)}")
    digest = fingerprint(kept.classes.tolist())  # so that a run on other digits does not resume this one
    header = digit_header(recipe.network).model_copy(update={"trained_on": (digest,)})
    return header, DigitBatches(kept, recipe.network)
