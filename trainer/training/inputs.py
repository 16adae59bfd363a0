"""Loading what a recipe names, and refusing wrong input before training starts."""

from dataclasses import dataclass
from itertools import pairwise

from engine.models.info import SHARP, SOFT, KernelPath
from trainer.data import folders
from trainer.data.folders import Say
from trainer.data.pairs import load_pairs
from trainer.data.store import Item, SliceStore, spacing_range
from trainer.errors import DataError
from trainer.spectra import PowerSpectrum
from trainer.training.recipe import Recipe
from trainer.training.unpaired import spectrum_of


@dataclass(frozen=True)
class TrainingData:
    paths: tuple[KernelPath, ...]
    groups: dict[float, list[Item]]  # pairs by the index of their path, or single slices by their position

    @property
    def paired(self) -> bool:
        return self.paths[0].grade == "paired"

    def name(self, group: float) -> str:
        if self.paired:
            return f"{self.paths[int(group)].soft} / {self.paths[int(group)].sharp}"
        return next(kernel for kernel, position in self.paths[0].positions.items() if position == group)


def load_training_data(recipe: Recipe, store: SliceStore, say: Say) -> TrainingData:
    if recipe.pairs:
        pairs = load_pairs(recipe.pairs, store, say)
        paths = (
            KernelPath(**pair._asdict(), spacing_mm=spacing_range(items)) for pair, items in pairs.items()
        )
        return TrainingData(tuple(paths), dict(enumerate(pairs.values())))

    given = {"sharp": recipe.sharp, "middle": recipe.middle, "soft": recipe.soft}
    entries = {role: folders.scan(places, say) for role, places in given.items() if places}
    kernels = {role: folders.only_kernel(found, given[role]) for role, found in entries.items()}
    if len(set(kernels.values())) < len(kernels):
        found = ", ".join(f"{kernel} as {role}" for role, kernel in kernels.items())
        raise DataError(
            f"found the same kernel in two domains ({found}); expected a different kernel in each"
        )
    parts = {role: {entry.body_part for entry in found} - {None} for role, found in entries.items()}
    makers = {kernel.partition(":")[0] for kernel in kernels.values()}
    if len(makers) > 1 or (all(parts.values()) and not set.intersection(*parts.values())):
        found = "; ".join(
            f"{kernels[role]}, {' '.join(sorted(map(str, parts[role]))) or '?'}" for role in parts
        )
        say(f"The domains differ in maker or body part ({found}). The model will learn that difference too.")
    items = {role: folders.load(found, store, say) for role, found in entries.items()}
    spectra = {role: spectrum_of(found) for role, found in items.items()}
    for sharper, softer in (("sharp", "soft"), *pairwise(spectra)):
        if spectra[sharper].sharpness_over(spectra[softer]) <= 0:
            raise DataError(
                f"{softer} and {sharper} look swapped: the {softer} images ({kernels[softer]}) hold more "
                f"detail than the {sharper} ones ({kernels[sharper]}). Exchange --{softer} and --{sharper}"
            )
    position = recipe.middle_position or 0.5
    if recipe.middle and recipe.middle_position is None:
        position = _measured_position(spectra)
        say(f"By its sharpness, {kernels['middle']} lies at beta {position:g}.")
    path = KernelPath(
        soft=kernels["soft"],
        sharp=kernels["sharp"],
        middle=kernels.get("middle"),
        middle_position=position,
        grade="unpaired",
        spacing_mm=spacing_range([item for found in items.values() for item in found]),
    )
    positions = {"sharp": SHARP, "middle": position, "soft": SOFT}
    return TrainingData((path,), {positions[role]: found for role, found in items.items()})


def _measured_position(spectra: dict[str, PowerSpectrum]) -> float:
    """Where the middle kernel must lie for equal steps of beta to look equal, to the nearest twentieth."""
    first, second = (
        spectra[sharper].sharpness_over(spectra[softer]) for sharper, softer in pairwise(spectra)
    )
    return min(max(round(20 * first / (first + second)), 2), 18) / 20
