"""Pictures of kernel curves. Drawing them needs no torch."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from engine.kernels.catalogue import Entry
from engine.kernels.curves import FREQUENCIES, Curve, frequency_at, response, sharpness

STYLES = {"measured": "-", "published": "--", "estimated": ":"}
MOST_TOGETHER = 12
FREQUENCY_LABEL = "spatial frequency, lp/cm"


def catalogue_figure(entries: Sequence[Entry], gains: Mapping[str, Curve]) -> Figure:
    """A few kernels share a panel; many get one for each maker and use. ``gains`` get a panel too."""
    panels: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        title = f"{entry.kernel.maker} {entry.use}" if len(entries) > MOST_TOGETHER else "kernels"
        panels[title].append(entry)
    count = len(panels) + bool(gains)
    columns = min(count, 4 if count > 9 else 3)
    figure = Figure(figsize=(6 * columns, 4.2 * math.ceil(count / columns)), layout="constrained")
    places = [figure.add_subplot(math.ceil(count / columns), columns, index + 1) for index in range(count)]
    for axes, (title, members) in zip(places, sorted(panels.items()), strict=False):
        draw_responses(axes, members)
        axes.set_title(title)
    if gains:
        draw_gains(places[-1], gains, places[0].get_xlim()[1])
    figure.suptitle("solid: measured, dashed: published, dotted: estimated", fontsize=10)
    return figure


def draw_responses(axes: Axes, entries: Sequence[Entry]) -> None:
    one_maker = len({entry.kernel.maker for entry in entries}) == 1
    for index, entry in enumerate(sorted(entries, key=lambda entry: sharpness(entry.points))):
        colour = colormaps["turbo"](index / len(entries)) if len(entries) > 10 else f"C{index}"
        name = entry.kernel.name if one_maker else str(entry.kernel)
        axes.plot(FREQUENCIES, response(entry.points), STYLES[entry.grade], color=colour, label=_plain(name))
    reach = max(frequency_at(entry.points, 0.02) for entry in entries)
    room = 1.15 + 0.2 * (len(entries) // 15)  # for the legend
    axes.set(xlabel=FREQUENCY_LABEL, ylabel="response (MTF)", xlim=(0, reach * room), ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend(fontsize=7 if len(entries) > 10 else 9, ncols=1 + len(entries) // 15, loc="upper right")


def draw_gains(axes: Axes, gains: Mapping[str, Curve], reach_lp_cm: float) -> None:
    shown = reach_lp_cm >= FREQUENCIES
    for name, gain in gains.items():
        axes.semilogy(FREQUENCIES[shown], gain[shown], label=_plain(name))
    axes.set(xlabel=FREQUENCY_LABEL, ylabel="gain", title="gain between them", xlim=(0, reach_lp_cm))
    axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator())
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend(fontsize=9)


def _plain(name: str) -> str:
    """A scanner chose the name, and matplotlib reads text between dollar signs as mathematics."""
    return name.replace("$", r"\$")
