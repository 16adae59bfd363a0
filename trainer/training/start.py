"""The generator that a run starts from: new, or taken from a model to fine-tune."""

from collections.abc import Sequence

import torch

from engine.models.files import load_generator
from engine.models.info import KernelPath, ModelInfo
from engine.networks.architecture import Architecture, preset
from engine.networks.generator import Generator
from trainer.data.splits import Split
from trainer.errors import DataError
from trainer.training.correcting import Correcting
from trainer.training.inputs import TrainingData
from trainer.training.method import Method, Network
from trainer.training.paired import Paired, fit_spectral_stage
from trainer.training.recipe import Recipe
from trainer.training.unpaired import Unpaired, start_spectral_stage


def architecture_for(recipe: Recipe, data: TrainingData) -> Architecture:
    """Two unpaired domains get one code generator (the paper's fig. 2), and all else split AdaIN (fig. 3)."""
    return preset(recipe.preset, recipe.width, paired=data.paired).model_copy(
        update={"split": data.paired or len(data.groups) > 2}
    )


def start_generator(recipe: Recipe, data: TrainingData, split: Split, parent: ModelInfo | None) -> Generator:
    torch.manual_seed(recipe.seed)
    if parent is None:
        generator = Generator(architecture_for(recipe, data), data.paths)
    else:
        generator = _inherit(load_generator(parent), data.paths)
    # Without pairs, a parent's curves for the very same kernels are better than a new estimate.
    known = parent is not None and any(path.positions == data.paths[0].positions for path in parent.paths)
    if generator.spectral is not None and data.paired:
        fit_spectral_stage(generator.spectral, split.train)
    elif generator.spectral is not None and not known:
        start_spectral_stage(generator.spectral, split.train)
    return generator


def method_for(
    network: Network, recipe: Recipe, data: TrainingData, split: Split, device: torch.device
) -> Method:
    paired = Correcting if network.architecture.spectral else Paired
    return (paired if data.paired else Unpaired)(network, split, recipe, device)


def _inherit(parent: Generator, paths: Sequence[KernelPath]) -> Generator:
    """Give each path the codes and curves of the parent's path that shares the most kernels with it."""
    if not parent.architecture.split and any(path.middle for path in paths):
        raise DataError(
            "the model to fine-tune has one code generator, and three domains need split AdaIN; "
            "leave out --middle, or start from a three-domain or paired model"
        )
    nearest = [
        max(range(len(parent.paths)), key=lambda at: len(parent.paths[at].positions.keys() & path.positions))
        for path in paths
    ]
    return rearrange(parent, paths, nearest, parent.architecture)


def rearrange(
    parent: Generator, paths: Sequence[KernelPath], sources: list[int], architecture: Architecture
) -> Generator:
    """A generator whose paths have all that the parent holds for its paths at the indices ``sources``."""
    generator = Generator(architecture, paths)
    shared = {
        name: tensor[sources] if name.endswith(("seeds", "log_gain")) else tensor
        for name, tensor in parent.state_dict().items()
        if not name.startswith("own.")
    }
    generator.load_state_dict(generator.state_dict() | shared)
    for way, own in enumerate(generator.own if parent.own else ()):
        own.load_state_dict(parent.own[2 * sources[way // 2] + way % 2].state_dict())
    return generator
