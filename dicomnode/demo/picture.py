"""The before-and-after picture. It shows no patient identifiers."""

from itertools import count
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import NDArray
from pydicom.dataset import Dataset
from scipy import ndimage

from engine.reading import Slice, frame_headers, iter_slices, read_slices
from engine.reading.attributes import integer, items, numbers, text

_ACCENT = "#ffb347"
_ZOOM = 4


def draw(source: Dataset, derived: Dataset) -> Figure:
    """Both images in the derived one's window, each above a close-up of where they differ most."""
    (after,) = read_slices(derived)
    number = integer(items(derived, "SourceImageSequence")[0], "ReferencedFrameNumber", 1)
    before = next(iter_slices(source, {number: frame_headers(source)[number - 1]}))
    level, width = numbers(derived, "WindowCenter")[0], numbers(derived, "WindowWidth")[0]
    greys = [np.clip((frame.hu - level) / width + 0.5, 0, 1) for frame in (before, after)]
    top, left, side = _busiest_square(greys[1] - greys[0])

    figure = Figure(figsize=(10, 10.9), dpi=110, facecolor="black", layout="constrained")
    titles = f"Sent: {_kernel(before)}", f"Came back: {_kernel(after)}"
    shown = {"cmap": "gray", "vmin": 0, "vmax": 1, "aspect": before.spacing[0] / before.spacing[1]}
    for (whole, close), grey, title in zip(figure.subplots(2, 2).T, greys, titles, strict=True):
        whole.imshow(grey, **shown)
        whole.add_patch(Rectangle((left - 0.5, top - 0.5), side, side, fill=False, edgecolor=_ACCENT))
        whole.set_title(title, color="white", fontsize=15, parse_math=False)
        close.imshow(grey[top : top + side, left : left + side], interpolation="lanczos", **shown)
        close.spines[:].set_color(_ACCENT)
        for axes in (whole, close):
            axes.set(xticks=[], yticks=[])
    figure.supxlabel(
        f"Both at level {level:g} and width {width:g} HU. The right side is synthetic: not for diagnosis.",
        color="silver",
        fontsize=11,
    )
    return figure


def save(figure: Figure, folder: Path) -> Path:
    """Write dicomnode-demo.png, or dicomnode-demo-2.png and so on rather than replace an earlier one."""
    names = (folder / f"dicomnode-demo{f'-{number}' if number > 1 else ''}.png" for number in count(1))
    file = next(name for name in names if not name.exists())
    figure.savefig(file, pil_kwargs={"compress_level": 3})
    return file


def _kernel(frame: Slice) -> str:
    return text(frame.header, "ConvolutionKernel")


def _busiest_square(change: NDArray[np.floating]) -> tuple[int, int, int]:
    """Top, left and side. The square root favours fine detail all over a square above one hard edge."""
    side = max(min(change.shape) // _ZOOM, 1)
    busy = ndimage.uniform_filter(np.sqrt(np.abs(change)), side, mode="constant")
    centre = np.unravel_index(busy.argmax(), busy.shape)
    top, left = np.clip(np.subtract(centre, side // 2), 0, np.subtract(busy.shape, side))
    return int(top), int(left), side
