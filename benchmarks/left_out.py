"""Train without each kernel pair in turn, and compare the model on that pair with its own spectral stage.

python -m benchmarks.left_out DATA [--steps N]     DATA holds ct/train and ct/test
"""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch

from engine.inference import Engine
from engine.kernels.names import parse_kernel
from engine.kernels.repertoire import Repertoire
from engine.models.files import save_model
from engine.models.info import ModelInfo
from trainer.data.pairs import load_pairs
from trainer.data.splits import hold_out
from trainer.data.store import Item, SliceStore, evenly
from trainer.evaluation.scores import rmse
from trainer.training import loop
from trainer.training.inputs import TrainingData, load_training_data
from trainer.training.recipe import Recipe
from trainer.training.start import method_for, start_generator


def train_without(data: TrainingData, left_out: int, recipe: Recipe, file: Path) -> ModelInfo:
    kept = [index for index in range(len(data.paths)) if index != left_out]
    others = TrainingData(
        tuple(data.paths[index] for index in kept), dict(enumerate(data.groups[index] for index in kept))
    )
    split = hold_out(others.groups, recipe.validation, recipe.seed)
    generator = start_generator(recipe, others, split, None)
    method = method_for(generator, recipe, others, split, torch.device("cpu"))
    loop.run(method, loop.Budget(None, recipe.steps), recipe.seed, loop.Observer())
    return save_model(method.averaged, file, {}, catalogue=True)


def over_filter(model: ModelInfo, source: str, target: str, items: list[Item], *, to_soft: bool) -> float:
    engine = Engine(model, "cpu")
    conversion = Repertoire(model).between(parse_kernel(source), parse_kernel(target))

    def apply(run, hu, item):
        return run(hu[None], item.planes[-1:], item.spacing_mm, conversion)[0]

    model_error, filter_error = (
        rmse(partial(apply, run), items, to_soft=to_soft) for run in (engine.convert, engine.filter)
    )
    return model_error / filter_error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args()
    recipe = Recipe(pairs=options.data / "ct/train", steps=options.steps, validation=0.05)
    print("RMSE over the spectral stage's, to soft and to sharp: as the model runs, then always borrowing")
    with SliceStore() as store, TemporaryDirectory() as folder, patch.object(loop, "VALIDATIONS", 1):
        data = load_training_data(recipe, store, print)
        tests = load_pairs([options.data / "ct/test"], store, print)
        for index, path in enumerate(data.paths):
            model = train_without(data, index, recipe, Path(folder) / "model")
            items, ratios = evenly(tests[path.soft, path.sharp], 8), []
            ways = ((path.sharp, path.soft, True), (path.soft, path.sharp, False))
            ratios += [over_filter(model, a, b, items, to_soft=to_soft) for a, b, to_soft in ways]
            ungated = {"TRUSTED_DISTANCE": 10.0, "UNTRUSTED_DISTANCE": 11.0, "_may_lend": lambda *_: True}
            with patch.multiple("engine.networks.tuning", **ungated):
                ratios += [over_filter(model, a, b, items, to_soft=to_soft) for a, b, to_soft in ways]
            print(f"{path.soft + ' / ' + path.sharp:28}", *(f"{ratio:.3f}" for ratio in ratios), flush=True)


if __name__ == "__main__":
    main()
