"""From label maps to images."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from engine.errors import DicomnodeError, ModelFileError
from engine.mdgan.grid import Grid, Volume
from engine.mdgan.header import Floats
from engine.mdgan.model import Model

MARGIN = 8  # working pixels around a slice, which keep the convolutions' zero padding out of it
PIXELS_AT_ONCE = 2**16


def synthesize_volume(labels: Volume, model: Model, domain: str, seed: int = 0) -> Floats:
    """An image on the labels' own grid, in one style. CT is in HU."""
    number, (grid, maps) = model.domain_number(domain), working_maps(labels, model)
    random = torch.Generator().manual_seed(seed)
    slices = draw(model, maps, model.network.styles([number], random), random)
    values = [model.header.domains[number].to_values(grid.enlarged(some)) for some in slices]
    return grid.stored(np.concatenate(values))


def working_maps(labels: Volume, model: Model) -> tuple[Grid, Tensor]:
    header = model.header
    require_maps(model)
    known = ", ".join(f"{value} {name}" for value, name in header.labels.items())
    present = np.unique(labels.voxels).tolist()
    if unknown := [value for value in present if value not in header.labels]:
        shown = ", ".join(map(str, unknown[:8])) + ", ..." * (len(unknown) > 8)
        raise DicomnodeError(
            f"the label map holds the values {shown}; expected only the model's labels: {known}"
        )
    if present == [0]:
        raise DicomnodeError(f"the label map is all background; expected the model's labels: {known}")
    if not all(value in present for value, name in header.labels.items() if name.lower() == "body"):
        raise DicomnodeError(
            f"the label map has no body, so its organs would be drawn in air; expected the labels {known}"
        )
    grid = Grid(labels, header.plane, header.spacing_mm)
    return grid, grid.maps(labels.voxels, list(header.labels))


def require_maps(model: Model) -> None:
    if model.header.architecture.source != "map":
        raise ModelFileError(
            f"{model.file} draws digits; expected a model trained on label maps. "
            "`dicomnode mdgan explore` shows its digits"
        )


@torch.no_grad()
def draw(model: Model, maps: Tensor, style: Tensor, random: torch.Generator) -> Iterator[Tensor]:
    """The slices of one volume in one style (1, width), a few at a time, from -1 to 1.

    They share their noise maps, so that what the noise turns into runs on from slice to slice. Only the
    finest map, the grain, is new for each.
    """
    network, (rows, columns) = model.network, maps.shape[2:]
    multiple = 2 ** len(network.architecture.generator)
    below, right = (MARGIN + -(side + 2 * MARGIN) % multiple for side in (rows, columns))
    noise = None
    for some in torch.split(maps, max(PIXELS_AT_ONCE // (rows * columns), 1)):
        padded = functional.pad(some.to(network.device) / 255, (MARGIN, right, MARGIN, below), "replicate")
        features = network.encoder(padded)
        noise = noise or network.generator.noise([features[-1][:1]], random)[:-1]
        grain = torch.randn(len(some), 1, *padded.shape[2:], generator=random).to(network.device)
        images = network.generator(features, style, [*noise, grain])
        yield images[..., MARGIN : MARGIN + rows, MARGIN : MARGIN + columns].clamp(-1, 1).cpu()
