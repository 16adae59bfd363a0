"""Finding the slices that were reconstructed twice from one acquisition."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from engine.networks.generator import FLOOR_HU
from engine.reading import Slice
from trainer.data.folders import Entry, Say, named, scan
from trainer.data.store import Item, SliceStore
from trainer.errors import DataError

# Of fine detail. Two reconstructions reach 0.95 or more; another breath or contrast phase falls far short.
SAME_ACQUISITION_CORRELATION = 0.9


class KernelPair(NamedTuple):
    soft: str
    sharp: str


def load_pairs(folders: Sequence[Path], store: SliceStore, say: Say) -> dict[KernelPair, list[Item]]:
    """Pair slices of two kernels that lie at the same place, in one study or in neighbouring folders."""
    entries = scan(folders, say)
    places: defaultdict[tuple[float, ...], list[Entry]] = defaultdict(list)
    for entry in entries:
        places[entry.geometry].append(entry)
    pairs: dict[KernelPair, list[Item]] = {}
    used: set[Entry] = set()
    for one, other in (two for place in places.values() for two in combinations(place, 2) if _related(*two)):
        slices = {entry: found for entry in (one, other) if (found := entry.read(say))}
        if len(slices) < 2:
            continue
        correlation, first_is_softer = _compare(*slices.values())
        if not correlation >= SAME_ACQUISITION_CORRELATION:
            continue
        # The first slice of two kernels settles which of them is the soft one.
        known = [
            order for order in ((one, other), (other, one)) if (order[0].kernel, order[1].kernel) in pairs
        ]
        soft, sharp = known[0] if known else (one, other) if first_is_softer else (other, one)
        images, padding = [slices[soft].hu, slices[sharp].hu], slices[soft].padding | slices[sharp].padding
        item = store.add(images, padding, slices[soft].spacing, soft.patient)
        pairs.setdefault(KernelPair(soft.kernel, sharp.kernel), []).append(item)
        used |= {one, other}
    if not pairs:
        kernels = ", ".join(sorted({entry.kernel for entry in entries}))
        raise DataError(
            f"found no pairs among the {len(entries)} slices in {named(folders)} (kernels: {kernels}); "
            "expected one acquisition reconstructed with two kernels, with the same positions and pixel size"
        )
    if len(used) < len(entries):
        say(f"{len(entries) - len(used)} of {len(entries)} slices have no partner, and are left out.")
    return dict(sorted(pairs.items()))


def _related(one: Entry, other: Entry) -> bool:
    """De-identification can give the two halves of an exam different UIDs, so the folders count too."""
    together = one.study == other.study or one.file.parent.parent == other.file.parent.parent
    return together and one.kernel != other.kernel


def _compare(one: Slice, other: Slice) -> tuple[float, bool]:
    """The correlation of the slices' detail, and whether the first has less of it."""
    inside = ~ndimage.maximum_filter(one.padding | other.padding, 13)
    a, b = (ndimage.gaussian_laplace(np.maximum(part.hu, FLOOR_HU), 1.5)[inside] for part in (one, other))
    power_a, power_b = float(a @ a), float(b @ b)
    return float(a @ b) / max(np.sqrt(power_a * power_b), 1e-9), power_a < power_b
