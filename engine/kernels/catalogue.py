"""The kernels that have curves: those in ``catalogue.toml``, and those that a site adds."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from engine.errors import DicomnodeError
from engine.kernels.curves import GAIN_CAPS, Curve, Curves, Grade, Points, sharpness, weakest
from engine.kernels.names import Kernel, Kind, parse_kernel
from engine.kernels.site import KernelName, SiteKernel, as_points, repeated_name
from engine.models.info import KernelPath

CATALOGUE_FILE = Path(__file__).with_name("catalogue.toml")
SOFTEST_SHARP = as_points((), 5.0, 8.0)  # from here, a site's kernel with no telling name counts as sharp


@dataclass(frozen=True)
class Entry:
    kernel: Kernel
    points: Points
    grade: Grade
    source: str
    use: str = ""  # head, body, lung or bone
    kind: Kind | None = None
    group: str | None = None  # shared by the kernels that measured pairs connect


@dataclass(frozen=True)
class Catalogue:
    entries: Mapping[Kernel, Entry]
    aliases: Mapping[Kernel, Kernel] = field(default_factory=dict)

    def resolve(self, kernel: Kernel) -> Kernel:
        """The kernel that a site's name stands for; any other is itself."""
        return self.aliases.get(kernel, kernel)

    def entry(self, kernel: Kernel) -> Entry | None:
        """A kernel's curve. Another form of a listed kernel shares its curve, at a lower grade."""
        kernel = self.resolve(kernel)
        if kernel in self.entries:
            return self.entries[kernel]
        wanted = stem(kernel)
        listed = next((entry for entry in self.entries.values() if stem(entry.kernel) == wanted), None)
        if listed is None:
            return None
        # Siemens' last letter is the scan mode of one kernel. What GE's forms change is not published.
        grade = weakest(listed.grade, "published" if kernel.maker == "siemens" else "estimated")
        source = f"another form of {listed.kernel.name}: {listed.source}"
        return replace(listed, kernel=kernel, grade=grade, source=source, group=None)

    def sharpness(self, kernel: Kernel) -> float:
        """Of a kernel that has a curve."""
        entry = self.entry(kernel)
        assert entry is not None
        return sharpness(entry.points)

    def grade(self, *kernels: Kernel) -> Grade:
        """Of a conversion: measured if measured pairs connect the kernels, and else at best published."""
        entries = [entry for kernel in kernels if (entry := self.entry(kernel))]
        if len(entries) < len(kernels):
            return "estimated"
        if entries[0].group and len({entry.group for entry in entries}) == 1:
            return "measured"
        return weakest("published", *(entry.grade for entry in entries))

    def curves(self, path: KernelPath, grade: Grade) -> Curves | None:
        """None unless both ends have curves."""
        entries = {at: self.entry(parse_kernel(name)) for name, at in path.positions.items()}
        stops = tuple((at, entry.points) for at, entry in entries.items() if entry)
        return Curves(stops, GAIN_CAPS[grade]) if entries[0] and entries[1] else None

    def extended(self, site: Mapping[str, SiteKernel]) -> "Catalogue":
        """With a site's kernels, which replace any of the same name."""
        named = {parse_kernel(name): given for name, given in site.items()}
        added = {kernel: _site_entry(kernel, given) for kernel, given in named.items() if not given.same_as}
        aliases = {kernel: parse_kernel(given.same_as) for kernel, given in named.items() if given.same_as}
        entries = {kernel: entry for kernel, entry in self.entries.items() if kernel not in aliases}
        return Catalogue(entries | added, aliases)


@lru_cache(maxsize=1024)
def stem(kernel: Kernel) -> Kernel:
    """The kernel without Siemens' mode letter, or GE's # or 2."""
    ending = {"siemens": r"(?<=\d\d)[a-z]$", "ge": r"(?<=[A-Z+])[#2]$"}.get(kernel.maker)
    return Kernel(kernel.maker, re.sub(ending, "", kernel.name)) if ending else kernel


def _site_entry(kernel: Kernel, given: SiteKernel) -> Entry:
    kind = given.kind or kernel.kind
    if kind is None:
        kind = "sharp" if sharpness(given.points) >= sharpness(SOFTEST_SHARP) else "soft"
    return Entry(kernel, given.points, given.grade, given.source, kind=kind)


@cache
def shipped_catalogue() -> Catalogue:
    document = tomllib.loads(CATALOGUE_FILE.read_text(encoding="utf-8"))
    entries: dict[Kernel, Entry] = {}
    for name, row in document["kernels"].items():
        kernel, source = Kernel(*name.split(":")), document["sources"][row["source"]]
        if "like" in row:
            model, stretch = entries[Kernel(*row["like"].split(":"))], row.get("stretch", 1)
            points = tuple((round(at * stretch, 3), value) for at, value in model.points)
            wider = f", {stretch:g} times as wide" if stretch != 1 else ""
            source += f" The curve is that of {model.kernel}{wider}."
        else:
            mtf = document["fitted"].get(name) or row.get("mtf", ())
            points = as_points(mtf, row.get("mtf50"), row.get("mtf10"))
        entries[kernel] = Entry(
            kernel, points, row["grade"], source, row["use"], kernel.kind, row.get("group")
        )
    return Catalogue(entries)


def site_catalogue(kernels: Mapping[str, object] | None) -> Catalogue:
    """The catalogue with what a program gives in the form of the configuration's ``kernels``."""
    try:
        site = TypeAdapter(dict[KernelName, SiteKernel]).validate_python(kernels or {})
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, ("kernels", *first["loc"])))
        raise DicomnodeError(f"{place}: {first['msg'].removeprefix('Value error, ')}") from None
    if name := repeated_name(kernels or {}):
        raise DicomnodeError(f"kernels.{name}: expected each kernel once, and this one is there twice")
    return shipped_catalogue().extended(site)


def catalogue_gain(path: KernelPath, alpha: float, beta: float) -> Curve | None:
    """The shipped curves' gain, for a conversion that was built or stored without any."""
    catalogue = shipped_catalogue()
    curves = catalogue.curves(path, catalogue.grade(parse_kernel(path.sharp), parse_kernel(path.soft)))
    return curves.gain(alpha, beta) if curves else None
