"""Adding kernel pairs to a model, which converts all others exactly as before."""

from collections.abc import Mapping, Sequence

import torch

from engine.devices import choose_device
from engine.models.files import load_generator
from engine.models.info import KernelPath, ModelInfo
from engine.networks.generator import Generator
from engine.networks.spectral import SOFTEN, SpectralStage
from engine.networks.tuning import curve_distance
from trainer.data.splits import hold_out
from trainer.data.store import Item
from trainer.errors import DataError
from trainer.training import loop
from trainer.training.correcting import Correcting
from trainer.training.loop import Budget, Observer
from trainer.training.paired import MARGIN, fit_spectral_stage
from trainer.training.recipe import Recipe
from trainer.training.start import rearrange

STEPS_PER_SLICE = 400  # more, and a few slices are learned by heart
LEARNING_RATE = 3e-3


def adapt(
    parent: ModelInfo,
    pairs: Mapping[KernelPath, Sequence[Item]],
    seconds: float,
    device: str = "auto",
    observer: Observer | None = None,
) -> Generator:
    """Fit each pair's curves, and then train weights of its own for at most ``seconds``.

    With no time, the pairs convert by their curves alone. A pair takes the place of the parent's path of
    the same kernels. Unless that was calibrated too it moves to the end, as catalogue conversions draw on it.
    """
    original = load_generator(parent)
    if original.spectral is None:
        raise DataError(
            f"{parent.file} is of the paper preset, which has no kernel curves to fit; "
            "calibrate the shipped model, or one of the default preset"
        )
    fitted = SpectralStage(list(pairs))
    fit_spectral_stage(fitted, dict(enumerate(pairs.values())))
    paths, sources, places = list(parent.paths), list(range(len(parent.paths))), []
    for path, curves in zip(pairs, fitted.log_gain.data[:, 0], strict=True):
        same = (at for at, known in enumerate(parent.paths) if known.positions == path.positions)
        place = next(same, len(paths))
        if place == len(paths):
            paths.append(path)
            distances = curve_distance(
                original.spectral.log_gain.data[:, 0, SOFTEN].exp(), curves[SOFTEN].exp()
            )
            sources.append(int(distances.argmin()))
        elif paths[place].calibrated:
            paths[place] = path
        else:
            paths.append(paths[place])
            sources.append(place)
            paths[place] = path
        places.append(place)

    architecture = original.architecture.model_copy(update={"own_weights": True})
    generator = rearrange(original, paths, sources, architecture).requires_grad_(False)
    assert generator.spectral is not None
    generator.spectral.log_gain[places] = fitted.log_gain.data
    for place in places:
        for way in range(2):
            own = generator.own_weights(place, way)
            if place >= len(parent.paths) or not seconds:  # the head cancels out: start from the filter
                for shared in generator.unet.head.parameters():
                    own[shared].copy_(-shared)
            for weight in own.values():
                weight.requires_grad_(True)
    if seconds:
        groups = {float(place): list(items) for place, items in zip(places, pairs.values(), strict=True)}
        _fine_tune(generator, groups, seconds, choose_device(device), observer or Observer())
    return generator.cpu()


def _fine_tune(
    generator: Generator,
    groups: dict[float, list[Item]],
    seconds: float,
    device: torch.device,
    observer: Observer,
) -> None:
    items = [item for group in groups.values() for item in group]
    patch = min(128, *(min(item.shape[1:]) - 2 * MARGIN for item in items))
    recipe = Recipe.model_construct(patch=patch, learning_rate=LEARNING_RATE)
    method = Correcting(generator, hold_out(groups, 0.15, seed=0), recipe, device)
    loop.run(method, Budget(seconds, STEPS_PER_SLICE * len(items)), 0, observer)
    for weight, best in zip(generator.parameters(), method.averaged.parameters(), strict=True):
        if weight.requires_grad:
            weight.data.copy_(best)
