"""Everything that is measured of an MDGAN model."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch

from engine.mdgan.model import Model
from engine.mdgan.synthesis import working_maps
from trainer.errors import DataError
from trainer.mdgan import inception, manifold, pictures
from trainer.mdgan.digits import CLASSES, Digits
from trainer.mdgan.extras import MissingExtra
from trainer.mdgan.fid import Baseline, Fold, measure_fid
from trainer.mdgan.measures import (
    Diversity,
    Organ,
    Shape,
    in_style,
    measure_diversity,
    measure_shapes,
    telling_slices,
)
from trainer.mdgan.reader import Legibility, generate_digits, measure_legibility
from trainer.mdgan.recipe import Recipe
from trainer.mdgan.shapes import deform
from trainer.mdgan.subjects import Subject, find_subjects
from trainer.report.page import Pixels

SEPARATED_CODES = 1000  # of each cluster
SHOWN_SEEDS, SHOWN_SUBJECTS = 5, 4


@dataclass(frozen=True)
class Clusters:
    separation: float  # the share of a code's nearest neighbours that are of its own cluster


@dataclass
class Evaluation:
    shapes: list[Shape] = field(default_factory=list)
    organs: list[Organ] = field(default_factory=list)
    diversity: list[Diversity] = field(default_factory=list)
    clusters: list[Clusters] = field(default_factory=list)
    fid: list[Fold] = field(default_factory=list)
    fid_baselines: list[Baseline] = field(default_factory=list)
    legibility: list[Legibility] = field(default_factory=list)
    samples: dict[str, Pixels] = field(default_factory=dict)  # by caption

    def records(self) -> Iterator[dict[str, object]]:
        for measure, results in vars(self).items():
            if isinstance(results, list):
                yield from ({"measure": measure, **asdict(result)} for result in results)


def evaluate(
    folder: Path,
    model: Model,
    *,
    seeds: int = 8,
    fid_slices: int = 20,
    inception_file: Path | None = None,
    say: Callable[[str], None] = lambda message: None,
) -> Evaluation:
    """Measure on the subjects that the model never trained on. ``fid_slices=0`` leaves FID out."""
    results = Evaluation()
    if model.header.architecture.source == "map":
        domains = _domains(folder, model)
        features = _inception(inception_file, model, say) if fid_slices else None
        _scans(model, domains, seeds, results, say)
        if features:
            say("Measuring FID")
            results.fid, results.fid_baselines = measure_fid(model, domains, features, fid_slices)
    else:
        recipe = Recipe.model_validate(model.header.provenance["recipe"])
        results.legibility = [
            measure_legibility(model, *Digits.read(folder).split(recipe.held_out, recipe.seed))
        ]
        digits = pictures.shades(generate_digits(model, 20).images)
        results.samples["Generated digits"] = pictures.sheet([digits[one::CLASSES] for one in range(CLASSES)])
    if len(model.header.domains) > 1:
        results.clusters = [Clusters(manifold.separation(manifold.sample_codes(model, SEPARATED_CODES)))]
    return results


def _domains(folder: Path, model: Model) -> dict[str, list[Subject]]:
    found, names = find_subjects(folder), [domain.name for domain in model.header.domains]
    domains = {name: subjects for name, subjects in found.items() if name in names}
    if not domains:
        raise DataError(
            f"{folder} has the domains {', '.join(found)}; expected the model's: {', '.join(names)}"
        )
    if all(one.digest in model.header.trained_on for subjects in domains.values() for one in subjects):
        raise DataError(
            f"the model trained on every subject in {folder}; expected some that it has never seen"
        )
    return domains


def _inception(file: Path | None, model: Model, say: Callable[[str], None]) -> inception.Inception | None:
    try:
        return inception.Inception(file or inception.download(), model.network.device)
    except MissingExtra as error:
        say(f"Going on without FID: {error}")
        return None


def _scans(
    model: Model,
    domains: dict[str, list[Subject]],
    seeds: int,
    results: Evaluation,
    say: Callable[[str], None],
) -> None:
    """Every domain is drawn from every held-out label map, whichever domain that came from."""
    trained_on = model.header.trained_on
    held_out = [one for subjects in domains.values() for one in subjects if one.digest not in trained_on]
    for name, subjects in domains.items():
        say(f"Drawing {name} for {', '.join(one.patient for one in held_out)}")
        reference = [one for one in subjects if one.digest in trained_on] or subjects
        shapes, organs = measure_shapes(model, name, reference, subjects, held_out, seeds)
        results.shapes += shapes
        results.organs += organs
        results.diversity.append(measure_diversity(model, name, held_out, seeds))
        caption = f"{name}: a held-out label map to a row, a seed to a column; the last column is deformed"
        results.samples[caption] = pictures.sheet(
            [_row(model, name, one) for one in held_out[:SHOWN_SUBJECTS]]
        )


def _row(model: Model, name: str, subject: Subject) -> list[Pixels]:
    labels = subject.read()[1]
    plain, bent = (telling_slices(working_maps(one, model)[1], 1) for one in (labels, deform(labels, 0)))
    tiles = []
    for maps, seed in [*((plain, seed) for seed in range(SHOWN_SEEDS)), (bent, 0)]:
        style = model.network.styles([model.domain_number(name)], torch.Generator().manual_seed(seed))[0]
        tiles += pictures.shades(in_style(model, maps, style, seed))
    return tiles
