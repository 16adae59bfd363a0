"""Training one method of a study, and scoring it on the test pairs."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import permutations

import torch

from engine.devices import choose_device
from engine.models.info import SHARP, SOFT, KernelPath
from engine.networks.architecture import preset
from engine.networks.generator import Generator
from trainer.comparison.classical import BandEnergyNormalisation, LaplacianWiener
from trainer.comparison.plan import Contender, Plan, Study
from trainer.data.pairs import load_pairs
from trainer.data.splits import hold_out
from trainer.data.store import SHARP_PLANE, SOFT_PLANE, Item, SliceStore, evenly
from trainer.errors import DataError, Diverged
from trainer.evaluation.interpolation import BETAS, Sweep, sweep
from trainer.evaluation.metrics import Image
from trainer.evaluation.scores import Scores, planes, rmse, score
from trainer.training import loop
from trainer.training.inputs import TrainingData, load_training_data
from trainer.training.method import Network, TwoGenerators, convert_slice
from trainer.training.recipe import Recipe
from trainer.training.start import architecture_for, method_for, start_generator

Convert = Callable[[Image, Item, float, float], Image]  # a slice, its item, from alpha, to beta
Leg = tuple[float, float]
SWEEP_SLICES = 4


@dataclass
class Outcome:
    contender: Contender
    scores: dict[Leg, Scores] = field(default_factory=dict)
    pictures: dict[Leg, tuple[Image, Image]] = field(default_factory=dict)  # converted, real
    parameters: int = 0
    steps: int = 0
    seconds: float = 0
    failure: str = ""
    sweeps: dict[str, Sweep] = field(default_factory=dict)
    strips: dict[str, list[Image]] = field(default_factory=dict)  # one slice at every other beta
    middle_rmse: dict[str, list[float]] = field(
        default_factory=dict
    )  # soft to each beta, against real middle


@dataclass(frozen=True)
class Material:
    """A study's images."""

    unpaired: TrainingData
    paired: TrainingData | None
    tests: dict[Leg, list[Item]]  # by the position of the softer kernel, then the sharper
    estimated: set[Leg]  # those whose sharp image is the fitted filter's, for want of a real one


def load_material(study: Study, store: SliceStore) -> Material:
    def quiet(_: str) -> None: ...

    recipe = Recipe(**study.model_dump(include={"soft", "sharp", "middle", "middle_position"}))
    unpaired = load_training_data(recipe, store, quiet)
    path = unpaired.paths[0]
    found = load_pairs(study.test, store, quiet)
    at = path.positions
    tests = {
        (at[pair.soft], at[pair.sharp]): items for pair, items in found.items() if set(pair) <= at.keys()
    }
    if (SOFT, SHARP) not in tests:
        raise DataError(f"the test folders of {study.name} hold no pairs of {path.soft} and {path.sharp}")
    paired = None
    if study.pairs:
        paired = load_training_data(Recipe(pairs=study.pairs), store, quiet)
        if [(p.soft, p.sharp) for p in paired.paths] != [(path.soft, path.sharp)]:
            raise DataError(
                f"expected only pairs of {path.soft} and {path.sharp} in the pairs of {study.name}"
            )
    middle, estimated = path.middle_position, set()
    if paired and (SOFT, middle) in tests and (middle, SHARP) not in tests:
        linear = start_generator(Recipe(pairs=study.pairs), paired, hold_out(paired.groups, 0, 0), None)
        tests[middle, SHARP], estimated = [], {(middle, SHARP)}
        for item in tests[SOFT, middle]:
            images, padding = item.load()
            sharp = convert_slice(linear, images[SOFT_PLANE], item, 0, SOFT, SHARP)
            tests[middle, SHARP].append(store.add([images[SHARP_PLANE], sharp], padding, item.spacing_mm, ""))
    return Material(unpaired, paired, tests, estimated)


def run_trial(plan: Plan, study: Study, contender: Contender, device: str) -> Outcome:
    outcome = Outcome(contender)
    with SliceStore() as store:
        material = load_material(study, store)
        try:
            convert = _prepare(plan, study, material, outcome, choose_device(device))
        except Diverged as error:
            return replace(outcome, failure=str(error))
        for (softer, sharper), items in material.tests.items():
            if (softer, sharper) != (SOFT, SHARP) and not (
                contender.middle or contender.kind == "unconverted"
            ):
                continue
            (shown,) = evenly(items, 1)
            for alpha, beta in permutations((softer, sharper)):
                one_way = partial(_apply, convert, alpha, beta)
                outcome.scores[alpha, beta] = score(one_way, items, to_soft=beta > alpha)
                source, real = shown.load()[0][list(planes(beta > alpha))]
                outcome.pictures[alpha, beta] = (one_way(source, shown), real)
        if contender.kind == "switchable" and contender.data_share == 1 and contender.polyphase:
            _interpolate(convert, material, outcome)
    return outcome


def _apply(convert: Convert, alpha: float, beta: float, hu: Image, item: Item) -> Image:
    return convert(hu, item, alpha, beta)


def _prepare(plan: Plan, study: Study, material: Material, outcome: Outcome, device: torch.device) -> Convert:
    contender = outcome.contender
    if contender.kind == "unconverted":
        return lambda hu, item, alpha, beta: hu
    domains = material.unpaired.groups
    if contender.kind == "classical":
        soften, sharpen = (
            BandEnergyNormalisation(domains[SOFT]),
            LaplacianWiener(domains[SOFT], domains[SHARP]),
        )
        return lambda hu, item, alpha, beta: (soften if beta > alpha else sharpen)(hu, item)

    data = material.paired if contender.paired and material.paired else _domains(material.unpaired, contender)
    recipe = Recipe(
        **plan.model_dump(include={"minutes", "steps", "batch", "patch", "seed"}),
        **study.model_dump(include={"soft", "sharp"}),
        preset=contender.preset,
        width=plan.width if contender.preset == "paper" else None,
    )
    if not contender.self_consistency:
        recipe = recipe.model_copy(update={"self_consistency_weight": 0.0})
    if contender.paired and plan.batch:  # as many patches a step as two domains get
        recipe = recipe.model_copy(update={"batch": 2 * plan.batch})
    split = hold_out(data.groups, recipe.validation, recipe.seed)
    for group, items in split.train.items():
        split.train[group] = evenly(items, math.ceil(len(items) * contender.data_share))
    network: Network = start_generator(recipe, data, split, None)
    if contender.kind not in ("linear", "start"):
        network = _variant(network, contender, recipe, data)
        method = method_for(network, recipe, data, split, device)
        began = time.monotonic()
        history = loop.run(method, loop.Budget(recipe.seconds, recipe.steps), recipe.seed, loop.Observer())
        outcome.steps, outcome.seconds = history.records[-1].step, time.monotonic() - began
        outcome.parameters = sum(p.numel() for name, p in network.named_parameters() if "unet" in name)
        network = method.averaged
    return lambda hu, item, alpha, beta: convert_slice(network, hu, item, 0, alpha, beta)


def _domains(data: TrainingData, contender: Contender) -> TrainingData:
    if contender.middle:
        return data
    path: KernelPath = data.paths[0].model_copy(update={"middle": None})
    return TrainingData((path,), {position: data.groups[position] for position in (SHARP, SOFT)})


def _variant(generator: Network, contender: Contender, recipe: Recipe, data: TrainingData) -> Network:
    architecture = architecture_for(recipe, data)
    if contender.half_size:  # parameters grow with the square of the width
        architecture = preset("paper", round(architecture.encoder[0][0] / math.sqrt(2)))
    if not contender.polyphase:
        blocks = tuple((block[-1], block[-1]) for block in architecture.encoder)
        return Generator(
            architecture.model_copy(update={"pooling_window": None, "encoder": blocks}), data.paths
        )
    if contender.kind in ("vanilla", "supervised"):
        return TwoGenerators(*(Generator(architecture, data.paths) for _ in range(2)))
    return generator


def _interpolate(convert: Convert, material: Material, outcome: Outcome) -> None:
    """Moving the AdaIN codes, against mixing the image with its full conversion (the paper's fig. 12)."""

    def mix(hu: Image, item: Item, alpha: float, beta: float) -> Image:
        return hu + abs(beta - alpha) * (convert(hu, item, alpha, 1 - alpha) - hu)

    items = evenly(material.tests[SOFT, SHARP], SWEEP_SLICES)
    middles = material.tests.get((SOFT, material.unpaired.paths[0].middle_position))
    for name, way in (("feature", convert), ("image", mix)):
        for source, plane, alpha in (("sharp", SHARP_PLANE, SHARP), ("soft", SOFT_PLANE, SOFT)):
            slices = [(item.load()[0][plane], item.load()[1]) for item in items]

            def at(index: int, beta: float) -> Image:
                return way(slices[index][0], items[index], alpha, beta)  # noqa: B023 - used at once

            outcome.sweeps[f"{name} domain, from {source}"] = sweep(slices, at)
            if alpha == SHARP:
                outcome.strips[f"{name} domain"] = [at(len(items) // 2, beta) for beta in BETAS[::2]]
        if middles:
            outcome.middle_rmse[f"{name} domain"] = [
                rmse(partial(_apply, way, SOFT, beta), middles, to_soft=False) for beta in BETAS
            ]
