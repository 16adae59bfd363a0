"""The checker's process. It yields to every other, uses one core, and imports torch only to measure."""

import os
import shutil
import signal
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dicomnode.receiving.arrival import explain
from dicomnode.selfcheck.messages import Direction, Error, Findings, Task, spread
from dicomnode.service.child import Link
from engine.errors import ImplausibleResult
from engine.models.info import read_model_info
from engine.reading import Slice, convertible_frames, iter_slices, read_dataset
from trainer.data.likeness import FLOOR_HU, ONLY_AIR
from trainer.data.matching import geometry, objection

if TYPE_CHECKING:
    from engine.inference import Engine

_STUCK_SECONDS = 900


@dataclass(frozen=True, eq=False)
class _Read:
    file: Path
    slice: Slice


def look(task: Task) -> Findings:
    matched: list[tuple[_Read, _Read]] = []
    counts, partners = [0, 0], 0
    for place in task.places:
        first, second = (_read(files, task.samples) for files in place)
        counts = [
            total + sum(map(len, side.values())) for total, side in zip(counts, (first, second), strict=True)
        ]
        for key in first:
            taken: set[_Read] = set()
            for one, other in product(first[key], second[key]):  # several phases may lie at one place
                if taken & {one, other}:
                    continue
                # Slices of air, as above a head, say nothing either way.
                if (why := objection(one.slice, other.slice)) in (None, ONLY_AIR):
                    taken |= {one, other}
                    partners += 1
                    matched += [] if why else [(one, other)]
    if not matched:
        return Findings()
    if task.keep_in is not None:
        _keep(matched, task.keep_in)
    sample = [(one.slice, other.slice) for one, other in spread(matched, task.slices)]
    errors = tuple(_measure(sample, direction) for direction in task.directions)
    return Findings(len(matched), (counts[0] == partners, counts[1] == partners), errors)


def _read(files: list[Path], samples: int) -> defaultdict[tuple[float, ...], list[_Read]]:
    """The slices of the files by their geometry: of a multi-frame file, only those at a few places."""
    found = defaultdict(list)
    for file in files:
        dataset = read_dataset(file)
        frames = convertible_frames(dataset)
        wanted = set(spread(sorted({geometry(header) for header in frames.values()}), samples))
        chosen = {number: header for number, header in frames.items() if geometry(header) in wanted}
        for one in iter_slices(dataset, chosen):
            found[geometry(one.header)].append(_Read(file, one))
    return found


def _keep(matched: list[tuple[_Read, _Read]], folder: Path) -> None:
    for name, side in zip(("first", "second"), zip(*matched, strict=True), strict=True):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for file in {read.file for read in side}:
            partial = shutil.copyfile(file, folder / "copying")
            Path(partial).rename(folder / name / file.name)


def _measure(sample: list[tuple[Slice, Slice]], direction: Direction) -> Error | str:
    squares, pixels = np.zeros(2), 0
    for pair in sample:
        source, real = pair[direction.source], pair[1 - direction.source]
        try:
            (converted,) = _engine(direction.model).convert(
                source.hu[None], source.padding[None], source.spacing, direction.conversion
            )
        except ImplausibleResult as error:
            return explain(error)
        inside = ~(source.padding | real.padding)
        images = np.maximum(
            [converted[inside], source.hu[inside], real.hu[inside]], FLOOR_HU, dtype=np.float64
        )
        squares += np.square(images[:2] - images[2]).sum(axis=1)
        pixels += int(inside.sum())
    return Error(*map(float, np.sqrt(squares / max(pixels, 1))))


@lru_cache(4)
def _engine(model: Path) -> "Engine":
    import torch

    from engine.inference import Engine

    torch.set_num_threads(1)
    return Engine(read_model_info(model), "cpu")


def run(link: Link) -> None:
    os.nice(10)
    for task in link:
        signal.alarm(_STUCK_SECONDS)  # ends a stuck codec
        try:
            link.send(look(task))
        except Exception as error:  # noqa: BLE001 - the process boundary: the node audits it and goes on
            link.send(Findings(trouble=explain(error)))
        signal.alarm(0)
