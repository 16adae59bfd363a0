"""Sheets, strips and animations of generated images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from trainer.report.page import Pixels, grey


def shades(images: Tensor) -> list[Pixels]:
    """From the networks' (count, 1, rows, columns)."""
    return list(grey(images[:, 0].cpu().numpy(), -1, 1))


def sheet(rows: Sequence[Sequence[Pixels]]) -> Pixels:
    """Tiles side by side, each in the middle of a black cell that fits the largest."""
    height, width = (max(tile.shape[axis] for row in rows for tile in row) for axis in (0, 1))
    pixels = np.zeros((len(rows), height, max(map(len, rows)), width), np.uint8)
    for number, row in enumerate(rows):
        for place, tile in enumerate(row):
            top, left = (height - tile.shape[0]) // 2, (width - tile.shape[1]) // 2
            pixels[number, top : top + tile.shape[0], place, left : left + tile.shape[1]] = tile
    return pixels.reshape(len(rows) * height, -1)


def save(pixels: Pixels, file: Path) -> None:
    Image.fromarray(pixels).save(file, optimize=True)


def animate(frames: Sequence[Pixels], file: Path) -> None:
    """There and back again, so that the loop has no jump."""
    first, *others = (Image.fromarray(frame) for frame in (*frames, *frames[-2:0:-1]))
    first.save(file, save_all=True, append_images=others, duration=100, loop=0)
