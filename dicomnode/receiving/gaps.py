"""Finding the places where a series lacks slices."""

from collections.abc import Iterable
from itertools import pairwise
from statistics import median_low

from dicomnode.records.words import counted

_WIDE = 1.5  # a step this many times the usual one has room for another slice
_NEIGHBOURS = 3  # on each side, which set the usual step; a head is often thin below and thick above


def find_gaps(slices: Iterable[tuple[int | None, float | None]]) -> str | None:
    """Describe the gaps among (InstanceNumber, position in mm) pairs, or return None if there are none.

    Positions decide, so a series that was thinned evenly or numbered oddly has no gaps. Phases that repeat
    the same positions cover each other's gaps, so there the numbers decide.
    """
    slices = list(slices)
    placed = [round(position, 2) for _, position in slices if position is not None]
    positions = sorted(set(placed))
    if wide := _wide_steps(positions):
        start, end = wide[0]
        return f"{counted(len(wide), 'gap')} in the slice positions, the first from {start:g} to {end:g} mm"
    if len(positions) < len(placed) or not placed:
        numbers = sorted({number for number, _ in slices if number is not None})
        phases = len(placed) / len(positions) if positions else 1
        if (not placed or phases != int(phases)) and (wide := _wide_steps(numbers)):
            start, end = wide[0]
            return f"{counted(len(wide), 'gap')} in the instance numbers, the first from {start} to {end}"
    return None


def _wide_steps(values: "list[float] | list[int]") -> list[tuple[float, float]]:
    pairs = list(pairwise(values))
    steps = [end - start for start, end in pairs]
    wide = []
    for index, step in enumerate(steps):
        sides = (steps[max(0, index - _NEIGHBOURS) : index], steps[index + 1 : index + 1 + _NEIGHBOURS])
        usual = [median_low(side) for side in sides if side]
        if usual and step > _WIDE * max(usual):
            wide.append(pairs[index])
    return wide
