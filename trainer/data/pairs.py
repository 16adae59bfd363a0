"""Finding the slices that were reconstructed twice from one acquisition."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, zip_longest
from pathlib import Path
from typing import NamedTuple

from engine.reading import Slice
from trainer.data.folders import Entry, Say, named, scan
from trainer.data.likeness import ONLY_AIR, OTHER_STRUCTURE, pixel_objection, soft_first
from trainer.data.matching import differs
from trainer.data.store import Item, SliceStore
from trainer.errors import DataError

CLEAR_MAJORITY = 0.8  # of an exam's slices. The rest, such as the top of a skull, then count too
MINORITY = 0.5  # with fewer, none does
Candidate = tuple[Entry, Entry]  # in the order of their kernels' names


class KernelPair(NamedTuple):
    soft: str
    sharp: str


class Paired(NamedTuple):
    item: Item
    soft: Entry
    sharp: Entry


@dataclass
class Pairing:
    """The pairs in some folders, and why other slices at the same place were not taken."""

    pairs: dict[KernelPair, list[Paired]] = field(default_factory=dict)
    refused: Counter[tuple[str, str]] = field(default_factory=Counter)  # slices, by kernels and reason

    def refuse(self, candidate: Candidate, why: str) -> None:
        self.refused[" and ".join(entry.kernel for entry in candidate), why] += 1

    def refusals(self) -> list[str]:
        return [f"{count} x {kernels}: {why}" for (kernels, why), count in self.refused.most_common()]


def load_pairs(folders: Sequence[Path], store: SliceStore, say: Say) -> dict[KernelPair, list[Item]]:
    """All the pairs, as items whose planes are the soft slice and then the sharp one."""
    pairs = find_pairs(folders, store, say).pairs
    return {kernels: [paired.item for paired in found] for kernels, found in pairs.items()}


def find_pairs(
    folders: Sequence[Path], store: SliceStore, say: Say, most: int | None = None, seconds: float = math.inf
) -> Pairing:
    """Pair slices by geometry and acquisition, and confirm them on their pixels.

    ``most`` slices of each two kernels, or those that ``seconds`` allow, are spread over the exams.
    """
    deadline = time.monotonic() + seconds
    entries = scan(folders, say, seconds * 0.6)
    finder = _Finder(store, say)
    exams = finder.candidates(entries)
    for candidate in _in_turn(exams):
        if time.monotonic() > deadline and finder.confirmed:
            break
        if most is None or finder.confirmed[_kernels(candidate)] < most:
            finder.examine(candidate)
    pairing = finder.finish()
    if not pairing.pairs:
        kernels = ", ".join(sorted({entry.kernel for entry in entries}))
        refused = "".join(f". Refused {line}" for line in pairing.refusals()[:3])
        raise DataError(
            f"found no pairs among the {len(entries)} slices in {named(folders)} (kernels: {kernels}); "
            "expected one acquisition reconstructed with two kernels, with the same positions, thickness, "
            f"matrix and field of view{refused}"
        )
    if alone := len(set(entries) - {entry for exam in exams for two in exam for entry in two}):
        say(f"{alone} of {len(entries)} slices have no partner, and are left out.")
    for line in pairing.refusals():
        say(f"Refused {line}.")
    return pairing


class _Finder:
    def __init__(self, store: SliceStore, say: Say) -> None:
        self._store, self._say, self._pairing = store, say, Pairing()
        self._verdicts: defaultdict[object, list[tuple[Candidate, str | None]]] = defaultdict(list)
        self._taken: set[tuple[Entry, str]] = set()
        self.confirmed: Counter[tuple[str, str]] = Counter()

    def candidates(self, entries: Sequence[Entry]) -> list[list[Candidate]]:
        """For each two series, the slices that their headers allow to be pairs."""
        places: defaultdict[tuple[float, ...], list[Entry]] = defaultdict(list)
        for entry in sorted(entries, key=lambda entry: entry.kernel):
            places[entry.geometry].append(entry)
        exams: defaultdict[object, list[Candidate]] = defaultdict(list)
        for one, other in (two for place in places.values() for two in combinations(place, 2)):
            if one.kernel == other.kernel or not _related(one, other):
                continue
            if not (keyword := one.acquisition.difference(other.acquisition)):
                exams[_exam((one, other))].append((one, other))
            elif one.study == other.study:
                self._pairing.refuse((one, other), differs(keyword))
        return list(exams.values())

    def examine(self, candidate: Candidate) -> None:
        if not self._is_taken(candidate) and (slices := self._read(candidate)):
            why = pixel_objection(*slices)
            self._verdicts[_exam(candidate)].append((candidate, why))
            if why is None:
                self._take(candidate, slices)

    def finish(self) -> Pairing:
        """A few slices can mislead either way, so the exam as a whole has the last word."""
        doubted: set[object] = set()
        for exam, verdicts in self._verdicts.items():
            alike = [why for _, why in verdicts if why not in (OTHER_STRUCTURE, ONLY_AIR)]
            share = alike.count(None) / max(len(alike), 1)
            doubted |= {exam} if share < MINORITY else set()
            for candidate, why in verdicts:
                if why is None and exam in doubted:
                    self._pairing.refuse(candidate, "most other slices of the two series are no pairs")
                elif why == OTHER_STRUCTURE or (why and share < CLEAR_MAJORITY):
                    self._pairing.refuse(candidate, str(why))
                elif why and not self._is_taken(candidate) and (slices := self._read(candidate)):
                    self._take(candidate, slices)
        kept = {
            kernels: sorted((p for p in found if _exam((p.soft, p.sharp)) not in doubted), key=_order)
            for kernels, found in sorted(self._pairing.pairs.items())
        }
        return Pairing({kernels: found for kernels, found in kept.items() if found}, self._pairing.refused)

    def _is_taken(self, candidate: Candidate) -> bool:
        """A slice has one partner in each kernel, even if that was reconstructed twice."""
        return any((one, other.kernel) in self._taken for one, other in (candidate, candidate[::-1]))

    def _read(self, candidate: Candidate) -> tuple[Slice, Slice] | None:
        one, other = (entry.read(self._say) for entry in candidate)
        return (one, other) if one and other else None

    def _take(self, candidate: Candidate, slices: tuple[Slice, Slice]) -> None:
        pairs, names = self._pairing.pairs, _kernels(candidate)
        # The first slice of two kernels settles which of them is the soft one.
        in_order = names in pairs or (names[::-1] not in pairs and soft_first(*slices)[0] is slices[0])
        (soft, sharp), (a, b) = (candidate, slices) if in_order else (candidate[::-1], slices[::-1])
        item = self._store.add([a.hu, b.hu], a.padding | b.padding, a.spacing, soft.patient)
        pairs.setdefault(KernelPair(soft.kernel, sharp.kernel), []).append(Paired(item, soft, sharp))
        self._taken |= {(soft, sharp.kernel), (sharp, soft.kernel)}
        self.confirmed[names] += 1


def _related(one: Entry, other: Entry) -> bool:
    """De-identification can give the halves of an exam different UIDs, so times and folders count too."""
    timed = one.acquisition.second and one.acquisition == other.acquisition
    return one.study == other.study or bool(timed) or one.file.parent.parent == other.file.parent.parent


def _kernels(candidate: Candidate) -> tuple[str, str]:
    return candidate[0].kernel, candidate[1].kernel


def _exam(candidate: Candidate) -> object:
    return frozenset((entry.series, entry.kernel) for entry in candidate)


def _order(paired: Paired) -> tuple[str, str, tuple[float, ...]]:
    return paired.soft.patient, paired.soft.series, paired.soft.geometry


def _in_turn(exams: Sequence[Sequence[Candidate]]) -> Iterator[Candidate]:
    """Each two kernels in turn, and each exam of theirs, so that wherever one stops the sample is even."""
    by_kernels: defaultdict[tuple[str, str], list[list[Candidate]]] = defaultdict(list)
    for exam in exams:
        # Steps of the golden ratio from the middle spread over a series, however few are taken.
        steps = sorted(range(len(exam)), key=lambda index: (index - len(exam) // 2) * 0.618034 % 1)
        by_kernels[_kernels(exam[0])].append([exam[index] for index in steps])
    return _interleaved([list(_interleaved(some)) for some in by_kernels.values()])


def _interleaved(lists: Sequence[Sequence[Candidate]]) -> Iterator[Candidate]:
    return (candidate for turn in zip_longest(*lists) for candidate in turn if candidate)
