"""From a folder of a site's exams to a model that converts their kernels."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from pydantic import JsonValue

from engine.errors import NotConvertible
from engine.inference import Engine
from engine.kernels.catalogue import Catalogue
from engine.kernels.conversion import Conversion
from engine.kernels.names import parse_kernel
from engine.kernels.repertoire import Repertoire
from engine.models.files import load_generator, save_model
from engine.models.info import SHARP, SOFT, KernelPath, ModelInfo
from engine.networks.generator import Generator
from trainer.calibration import checks
from trainer.calibration.checks import Errors, Sample
from trainer.calibration.curves import site_curves
from trainer.calibration.outcome import Calibration, Kept, Outcome
from trainer.calibration.page import write_report
from trainer.data.pairs import KernelPair, Pairing, find_pairs
from trainer.data.store import SliceStore, spacing_range
from trainer.errors import DataError, Diverged
from trainer.training.adapt import adapt
from trainer.training.loop import Observer
from trainer.training.start import rearrange

MOST_SLICES = 48  # of a kernel pair; more add little in the time
MOST_TRAINED, MOST_LEFT_OUT = 160, 32  # of all pairs together
FINDING_SHARE, REPORT_SHARE = 0.25, 0.3  # of the time, at most
REPORT_SECONDS_A_PAIR, SHORTEST_TUNING_SECONDS = 10.0, 2.0


@dataclass(frozen=True)
class Job:
    folder: Path
    out: Path
    report: Path
    parent: ModelInfo
    catalogue: Catalogue
    deadline: float  # on the monotonic clock
    fine_tune: bool = True
    device: str = "auto"
    observer: Observer = field(default_factory=Observer)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()


def calibrate(job: Job) -> Calibration:
    """Write the model and its report. The model that is written is the one that was checked."""
    seconds, notes = job.seconds_left, []

    def note(message: str) -> None:
        notes.append(message)
        job.observer.say(message)

    job.out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=job.out.parent, prefix=".calibrating-") as scratch, SliceStore() as store:
        pairing = find_pairs([job.folder], store, note, MOST_SLICES, seconds * FINDING_SHARE)
        samples = _samples(pairing, store)
        for path, sample in samples.items():
            job.observer.say(f"Found {path.soft} / {path.sharp}; checking on {sample.how}.")
        curves = site_curves({path: sample.train for path, sample in samples.items()}, job.catalogue)
        for_report = min(seconds * REPORT_SHARE, REPORT_SECONDS_A_PAIR * len(samples))
        trials = _Trials(job, samples, Path(scratch))
        trials.run(for_report)
        outcomes = [trials.outcome(path, pairing) for path in samples]
        model = save_model(
            trials.best_of_each(outcomes),
            job.out,
            _provenance(job.parent, outcomes, store.digest),
            catalogue=job.parent.header.catalogue,
        )
        result = Calibration(job.parent, model, outcomes, curves, _without_paths(notes, job.folder))
        write_report(result, samples, Engine(model, job.device), job.report, job.deadline)
    return result


def _samples(pairing: Pairing, store: SliceStore) -> dict[KernelPath, Sample]:
    """Of three kernels, the two that differ most come first, and so become what soft and sharp mean."""
    count, samples = len(pairing.pairs), {}
    for kernels, found in pairing.pairs.items():
        items = [paired.item for paired in found]
        path = KernelPath(
            soft=kernels.soft,
            sharp=kernels.sharp,
            spacing_mm=spacing_range(items),
            calibrated=True,
            body_parts=tuple(sorted({str(p.soft.body_part) for p in found if p.soft.body_part})),
        )
        shares = max(MOST_TRAINED // count, 3), min(max(MOST_LEFT_OUT // count, 1), 8)
        samples[path] = Sample.of(items, store, *shares)
    return dict(sorted(samples.items(), key=lambda each: -checks.unconverted(each[1].train[:2]).overall))


class _Trials:
    """The parent, the fitted filters and the fine-tuned model, with their errors on the slices left out."""

    def __init__(self, job: Job, samples: Mapping[KernelPath, Sample], scratch: Path) -> None:
        self._job, self._samples, self._scratch = job, samples, scratch
        self._models: dict[Kept, ModelInfo] = {"parent": job.parent}
        self._errors: dict[Kept, dict[KernelPath, Errors]] = {"parent": {}, "filter": {}, "fine-tuned": {}}
        self._faithful: set[KernelPath] = set()

    def run(self, reserve: float) -> None:
        job = self._job
        began = time.monotonic()
        self._try("filter", 0)
        cost = time.monotonic() - began  # fine-tuning fits and checks as well
        engine, known = Engine(job.parent, job.device), Repertoire(job.parent, job.catalogue)
        for path, sample in self._samples.items():
            soft, sharp = parse_kernel(path.soft), parse_kernel(path.sharp)
            try:
                ways = known.between(sharp, soft), known.between(soft, sharp)
            except NotConvertible:
                continue
            self._errors["parent"][path] = checks.errors(engine, *ways, sample.left_out)
        seconds = job.seconds_left - reserve - 1.5 * cost
        if job.fine_tune and seconds < SHORTEST_TUNING_SECONDS:
            job.observer.say("No time is left for fine-tuning; raise --minutes to have it.")
        elif job.fine_tune:
            try:
                self._try("fine-tuned", seconds)
            except Diverged:
                job.observer.say("Fine-tuning diverged, and is not used.")

    def _try(self, name: Kept, seconds: float) -> None:
        job, train = self._job, {path: sample.train for path, sample in self._samples.items()}
        generator = adapt(job.parent, train, seconds, job.device, job.observer)
        self._models[name] = save_model(generator, self._scratch / name, {})
        engine = Engine(self._models[name], job.device)
        for path, sample in self._samples.items():
            ways = Conversion(path, SHARP, SOFT), Conversion(path, SOFT, SHARP)
            self._errors[name][path] = checks.errors(engine, *ways, sample.left_out)
            if seconds and checks.keeps_lesions(engine, path, sample.left_out):
                self._faithful.add(path)

    def outcome(self, path: KernelPath, pairing: Pairing) -> Outcome:
        errors = {name: by_path[path] for name, by_path in self._errors.items() if path in by_path}
        learned = next((own for own in self._job.parent.paths if own.positions == path.positions), None)
        kept: Kept = "filter"
        if learned and learned.grade == "paired" and errors["parent"].overall <= errors["filter"].overall:
            kept = "parent"
        if path in self._faithful and errors["fine-tuned"].beats(errors[kept]):
            kept = "fine-tuned"
        sample, found = self._samples[path], pairing.pairs[KernelPair(path.soft, path.sharp)]
        return Outcome(
            path=path,
            slices=len(found),
            exams=len({paired.soft.series for paired in found}),
            scanners=tuple(sorted({paired.soft.scanner for paired in found})),
            left_out=len(sample.left_out),
            checked_on=sample.how,
            unconverted=checks.unconverted(sample.left_out),
            errors=errors,
            lost_a_lesion="fine-tuned" in errors and path not in self._faithful,
            kept=kept,
        )

    @torch.no_grad()
    def best_of_each(self, outcomes: list[Outcome]) -> Generator:
        """Pairs have weights and curves of their own, at the same place in every candidate."""
        candidates = {name: load_generator(model) for name, model in self._models.items()}
        best = candidates["filter"]
        paths = list(best.paths)
        for outcome in outcomes:
            place, winner = paths.index(outcome.path), candidates[outcome.kept]
            assert best.spectral is not None
            assert winner.spectral is not None
            best.spectral.log_gain[place] = winner.spectral.log_gain[place]
            for way in range(2):
                theirs = list(winner.own_weights(place, way).values()) if winner.own else []
                for index, weight in enumerate(best.own_weights(place, way).values()):
                    weight[...] = theirs[index] if theirs else 0
            paths[place] = outcome.path.model_copy(update={"spacing_mm": winner.paths[place].spacing_mm})
        return rearrange(best, paths, list(range(len(paths))), best.architecture)


def _provenance(parent: ModelInfo, outcomes: list[Outcome], digest: str) -> dict[str, JsonValue]:
    """It names no patient, no UID and no path. The parent's own holds the credit for its data."""
    return {
        "created": datetime.now(UTC).date().isoformat(),
        "dicomnode": version("dicomnode"),
        "parent_sha256": parent.hash,
        "parent": parent.header.provenance,
        "calibration": [outcome.as_json() for outcome in outcomes],
        "data_sha256": digest,
    }


def _without_paths(notes: list[str], folder: Path) -> list[str]:
    """Files are often named for their patients, and a report is handed on."""
    damaged = sum(line.startswith("Left out ") for line in notes)
    kept = [line.replace(f" in {folder}", "") for line in notes if not line.startswith("Left out ")]
    return kept + [f"Left out {damaged} damaged files."] * bool(damaged)


def check_files(out: Path, report: Path, parent: ModelInfo) -> None:
    if out.is_dir() or out.resolve() == report.resolve():
        raise DataError(f"--out is {out}; expected the name of a model file, such as site.safetensors")
    if out.resolve() == parent.file.resolve():
        raise DataError(f"--out is {out}, the model to start from; expected a new file, so you can go back")
