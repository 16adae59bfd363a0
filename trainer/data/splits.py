"""Splitting by patient, so that a held-out score is not earned on anatomy that training saw."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from trainer.data.store import Item, evenly
from trainer.errors import DataError

FEWEST_PATIENTS = 3  # with fewer, holding one out would cost half of the data or all of it


class OfPatient(Protocol):
    @property
    def patient(self) -> str: ...


Key = TypeVar("Key")
Member = TypeVar("Member", bound=OfPatient)


@dataclass(frozen=True)
class Parts(Generic[Key, Member]):
    """Groups of images, each in two parts."""

    train: dict[Key, list[Member]]
    held_out: dict[Key, list[Member]]
    by_patient: bool


Split = Parts[float, Item]  # domains by their position, or pairs by the index of their path


def hold_out(groups: Mapping[Key, list[Member]], share: float, seed: int) -> Parts[Key, Member]:
    """Hold out about ``share`` of each group's patients, or of its slices where patients are too few.

    A patient in several groups is on the same side in all of them.
    """
    patients = {key: {item.patient for item in items} for key, items in groups.items()}
    chosen: set[str] = set()
    for patient in _shuffled(groups, seed) if share else ():
        homes = [own for own in patients.values() if patient in own]
        if all(
            len(own) >= FEWEST_PATIENTS and len(own & chosen) < max(1, int(share * len(own))) for own in homes
        ):
            chosen.add(patient)
    held = {
        key: [item for item in items if item.patient in chosen]
        or evenly(items, int(share * len(items) + 0.5))
        for key, items in groups.items()
    }
    return _split(groups, held, by_patient=all(own & chosen for own in patients.values()))


def folds(groups: Mapping[Key, list[Member]], count: int, seed: int) -> list[Parts[Key, Member]]:
    """Deal the patients into ``count`` folds; each split holds one fold out."""
    patients = [{item.patient for item in items} for items in groups.values()]
    dealt: list[set[str]] = [set() for _ in range(count)]
    for patient in sorted(_shuffled(groups, seed), key=lambda name: -sum(name in own for own in patients)):
        homes = [own for own in patients if patient in own]
        min(dealt, key=lambda fold: sum(len(fold & own) for own in homes)).add(patient)
    if not all(fold & own for fold in dealt for own in patients):
        raise DataError(
            f"{count}-fold cross-validation splits by patient and needs {count} patients of each kernel; "
            f"found {min(map(len, patients))} of one. Use fewer folds or add patients"
        )
    return [
        _split(groups, {key: [i for i in items if i.patient in fold] for key, items in groups.items()}, True)
        for fold in dealt
    ]


def _shuffled(groups: Mapping[Key, list[Member]], seed: int) -> list[str]:
    patients = sorted({item.patient for items in groups.values() for item in items})
    return [patients[index] for index in np.random.default_rng(seed).permutation(len(patients))]


def _split(
    groups: Mapping[Key, list[Member]], held: dict[Key, list[Member]], by_patient: bool
) -> Parts[Key, Member]:
    out = {key: set(items) for key, items in held.items()}
    train = {key: [item for item in items if item not in out[key]] for key, items in groups.items()}
    return Parts(train, held, by_patient)
