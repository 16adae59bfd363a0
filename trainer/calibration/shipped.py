"""Fit the catalogue's measured curves again: ``python -m trainer.calibration.shipped PAIRS RATIOS.csv``."""

import argparse
import csv
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from engine.kernels.catalogue import CATALOGUE_FILE
from engine.kernels.curves import FREQUENCIES, Points
from engine.kernels.site import as_points
from trainer.calibration.fitting import Gain, connected, fit_curves, measured_gains
from trainer.data.pairs import load_pairs
from trainer.data.store import SliceStore

# What gives each group its level; the catalogue's sources say where each figure comes from.
ANCHORS = {
    "siemens:B30f": as_points((), 3.5, 5.9),  # published
    "siemens:B40f": as_points((), 4.4, 7.2),
    "siemens:B70f": as_points(((4, 1.42),), 7.5, 9.4),
    "siemens:D45f": as_points((), 5.6, 9.4),
    "ge:STANDARD": as_points((), 4.4, 7.2),  # borrowed from B40
    "philips:B": as_points((), 3.3, 6.0),  # assumed
    "philips:UB": as_points((), 3.3, 6.0),
    "canon:FC13": as_points((), 3.8, 7.0),
    "canon:FC17": as_points((), 3.6, 6.4),
}
RATIOS_FROM_LP_CM = 0.75  # below this, one slice determines them poorly
SECTION = "[fitted]\n"


def ratio_gains(file: Path) -> Iterator[Gain]:
    """Read a table of ``lp_per_cm`` and columns such as ``B30f/B70f``: the gain from B70f to B30f."""
    with file.open(encoding="utf-8", newline="") as stream:
        header, *rows = csv.reader(stream)
    frequency, *columns = np.array(rows, float).T
    seen = (FREQUENCIES >= RATIOS_FROM_LP_CM) & (frequency[-1] >= FREQUENCIES)
    for name, ratio in zip(header[1:], columns, strict=True):
        target, source = (f"siemens:{kernel}" for kernel in name.split("/"))
        value = np.interp(FREQUENCIES, frequency, ratio)
        yield Gain(source, target, value, seen / (value + 0.05) ** 2)


def fit_shipped(pairs: Path, ratios: Path) -> dict[str, Points]:
    with SliceStore() as store:
        found = load_pairs([pairs], store, print)
        gains = [gain for kernels, items in found.items() for gain in measured_gains(*kernels, items)]
    curves: dict[str, Points] = {}
    for group in connected([*gains, *ratio_gains(ratios)]):
        kernels = {kernel for gain in group for kernel in (gain.source, gain.target)}
        curves |= fit_curves(group, {kernel: at for kernel, at in ANCHORS.items() if kernel in kernels})
    return dict(sorted(curves.items()))


def write(curves: Mapping[str, Points]) -> None:
    head, _, _ = CATALOGUE_FILE.read_text(encoding="utf-8").rpartition(SECTION)
    lines = "".join(f'"{kernel}" = {json.dumps(points)}\n' for kernel, points in curves.items())
    CATALOGUE_FILE.write_text(head + SECTION + lines, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, help="the training exams, each in two kernels")
    parser.add_argument("ratios", type=Path, help="the measured gains between Siemens kernels")
    write(fit_shipped(**vars(parser.parse_args())))
