"""The images of an evaluation, in clinical windows."""

from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from scipy import ndimage

from engine.networks.generator import FLOOR_HU
from trainer.evaluation.anatomy import SOFT_TISSUE
from trainer.evaluation.cases import CONVERTED, FILTER, TRUE, UNCONVERTED
from trainer.evaluation.details import Details, Resolution
from trainer.evaluation.metrics import Image
from trainer.report.page import Page, Pixels, grey

DETAIL_MM = 90.0
DIFFERENCE_HU = 100
FRAME_COLOUR = (255, 176, 0)
Box = tuple[slice, ...]


class Window(NamedTuple):
    name: str
    level: int
    width: int

    def show(self, hu: Image) -> Pixels:
        return grey(hu, self.level - self.width / 2, self.level + self.width / 2)

    def __str__(self) -> str:
        return f"{self.name} window (L {self.level}, W {self.width})"


LUNG, TISSUE = Window("lung", -600, 1500), Window("soft-tissue", 40, 400)
BONE, BRAIN = Window("bone", 400, 2000), Window("brain", 40, 80)


def add_slice(page: Page, details: Details) -> None:
    """The whole slice in its main window, a detail in each window, and that detail's errors."""
    windows, box, images = _windows(details), _detail(details), details.slice
    shown = {name: np.where(details.padding, np.float32(FLOOR_HU), hu) for name, hu in images.items()}
    every = max(max(details.padding.shape) // 512, 1)
    cells = [(name, _framed(windows[0].show(hu), box)[::every, ::every]) for name, hu in shown.items()]
    cells += [(f"{name}, {w.name} window", w.show(hu[box])) for w in windows for name, hu in shown.items()]
    cells += [
        (f"{name} \u2212 true", _difference(shown[name][box], shown[TRUE][box]))
        for name in (UNCONVERTED, FILTER, CONVERTED)
        if name in shown
    ]
    cells.append(("where the measures are taken", _masks(details)[::every, ::every]))
    page.pictures(
        cells,
        f"The middle slice, and the framed detail, in the "
        f"{' and the '.join(map(str, windows))}. Differences run from \u2212{DIFFERENCE_HU} HU (blue) to "
        f"+{DIFFERENCE_HU} HU (red). Masks: lung blue, soft tissue green, bone yellow, noise regions red.",
        columns=len(images),
    )


def add_betas(page: Page, details: Details) -> None:
    window, box = _windows(details)[0], _detail(details)
    page.pictures(
        [(f"beta {beta:g}", window.show(hu[box])) for beta, hu in details.betas.items()],
        f"The source converted to points on the path from sharp (0) to soft (1), in the {window}.",
    )


def add_test_object(page: Page, resolution: Resolution) -> None:
    low, high = resolution.pictures[TRUE].min(), resolution.pictures[TRUE].max()
    page.pictures(
        [(name, grey(hu, low, high)) for name, hu in resolution.pictures.items()],
        f"The {resolution.target.kind} that was found, from {low:.0f} to {high:.0f} HU.",
        columns=6,
    )


def _windows(details: Details) -> list[Window]:
    masks, hu = details.anatomy.masks, details.slice[TRUE]
    if masks["lung"].any():
        return [LUNG, TISSUE]
    brain = (np.abs(hu[masks[SOFT_TISSUE]] - BRAIN.level) < BRAIN.width / 4).sum()
    return [BONE, BRAIN if brain > 0.8 * masks[SOFT_TISSUE].sum() else TISSUE]


def _detail(details: Details) -> Box:
    """Where the two real kernels differ most, among the places that hold both edges and tissue."""
    shape, masks = details.padding.shape, details.anatomy.masks
    size = [min(round(DETAIL_MM / mm), side) for mm, side in zip(details.spacing_mm, shape, strict=True)]
    interest = np.ones(shape, np.float32)
    change = np.abs(details.slice[UNCONVERTED] - details.slice[TRUE]) * ~details.padding
    for part in (change, masks[SOFT_TISSUE], masks["lung"], masks["bone"]):
        interest *= ndimage.uniform_filter(part.astype(np.float32), size, mode="constant") + 1e-3
    centre = np.unravel_index(interest.argmax(), shape)
    starts = (
        min(max(int(at) - n // 2, 0), side - n) for at, n, side in zip(centre, size, shape, strict=True)
    )
    return tuple(slice(start, start + n) for start, n in zip(starts, size, strict=True))


def _framed(pixels: Pixels, box: Box) -> Pixels:
    frame = np.zeros(pixels.shape, bool)
    frame[box] = True
    frame[box][2:-2, 2:-2] = False
    return np.where(frame[..., None], np.array(FRAME_COLOUR, np.uint8), pixels[..., None])


def _difference(hu: Image, truth: Image) -> Pixels:
    error = np.maximum(hu, FLOOR_HU) - np.maximum(truth, FLOOR_HU)
    colours: Pixels = colormaps["RdBu_r"](grey(error, -DIFFERENCE_HU, DIFFERENCE_HU), bytes=True)[..., :3]
    return colours


def _masks(details: Details) -> Pixels:
    anatomy = details.anatomy
    picture = np.where((details.slice[TRUE] > -400)[..., None], np.full(3, 70, np.uint8), np.uint8(0))
    for name, colour in (("lung", (70, 130, 220)), (SOFT_TISSUE, (80, 170, 110)), ("bone", (240, 210, 90))):
        picture[anatomy.masks[name]] = colour
    for row, column in zip(*anatomy.corners, strict=True):
        picture[row : row + anatomy.region[0], column : column + anatomy.region[1]] = (225, 70, 60)
    return picture
