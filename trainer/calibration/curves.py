"""The responses of a site's kernels, on the scale of the catalogue."""

from collections.abc import Mapping, Sequence

from engine.kernels.catalogue import Catalogue, Entry
from engine.kernels.curves import GRADES
from engine.kernels.names import parse_kernel
from engine.kernels.site import as_points
from engine.models.info import KernelPath
from trainer.calibration.fitting import connected, fit_curves, measured_gains
from trainer.data.store import Item, evenly

TYPICAL_SOFT = as_points((), 3.6, 6.4)
MOST_SLICES = 12


def site_curves(pairs: Mapping[KernelPath, Sequence[Item]], catalogue: Catalogue) -> list[Entry]:
    """Connected kernels take their level from the one whose curve is known best, the softest of equals."""
    gains = [
        gain
        for path, items in pairs.items()
        for gain in measured_gains(path.soft, path.sharp, evenly(items, MOST_SLICES))
    ]
    entries = []
    for group in connected(gains):
        names = sorted({gain.source for gain in group}, key=lambda name: sum(p.sharp == name for p in pairs))
        known = {name: entry for name in names if (entry := catalogue.entry(parse_kernel(name)))}
        anchor = min(known, key=lambda name: GRADES.index(known[name].grade), default=names[0])
        if known:
            points, level = known[anchor].points, f"the catalogue's {known[anchor].grade} curve of {anchor}"
        else:
            points, level = TYPICAL_SOFT, f"taking {anchor} for a typical soft kernel, 3.6 / 6.4 lp/cm"
        entries += [
            Entry(parse_kernel(name), fitted, "measured", level)
            for name, fitted in fit_curves(group, {anchor: points}).items()
        ]
    return entries
