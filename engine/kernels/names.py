"""Kernel names as scanners and people write them, reduced to one spelling."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pydicom.dataset import Dataset

from engine.errors import NotConvertible
from engine.reading.attributes import text, texts
from engine.reading.frames import frame_headers

Kind = Literal["soft", "sharp"]

UNKNOWN = "unknown"
_MAKERS = {
    "ge": r"ge|gems|gehc|general electric|ge ?(?:medical|healthcare)\w*",
    "philips": r"philips\w*",
    "siemens": r"siemens\w*",
    "canon": r"canon\w*|toshiba\w*",
    "uih": r"uih|united imaging",
    UNKNOWN: r"unknown|anonym\w*|removed|none",
}

_GE_SPELLINGS = {
    "STD": "STANDARD",
    "STND": "STANDARD",
    "STANDARD+": "STD+",
    "STANDARDPLUS": "STD+",
    "CHEST": "CHST",
    "BONE+": "BONEPLUS",
}
_GE_SOFT = r"SOFT|STANDARD|STD\+|STND|DETAIL|CHST"
_GE_SHARP = r"LUNG|BONE|BONEPLUS|EDGE|ULTRA|SHARP"
_SIEMENS = r"(?P<family>[BCDHIJQSTU][A-Z]?)(?P<number>\d\d)(?P<mode>[A-Z]?)"
# The form of each maker's names, in capitals. No name has two makers' forms.
_FORMS = {
    "ge": rf"(?:HD)?(?:{_GE_SOFT}|{_GE_SHARP})[#2]?",
    "philips": r"[A-EL]|Y[A-F]|[USH][A-C]",
    "siemens": _SIEMENS,
    "canon": r"F[CL]\d\d",
    "uih": r"[BH]_V?(?:SOFT|SHARP)_[A-Z]",
}
_KINDS: dict[str, dict[Kind, str]] = {
    "ge": {"soft": rf"(?:HD)?(?:{_GE_SOFT})[#2]?", "sharp": rf"(?:HD)?(?:{_GE_SHARP})[#2]?"},
    "philips": {"soft": r"[A-C]|[USH][A-C]", "sharp": r"[DEL]|Y[A-F]"},
    "siemens": {"soft": r"[^T][a-z]?[0-4]\d[a-z]?", "sharp": r"[^T][a-z]?[5-9]\d[a-z]?"},
    "canon": {"soft": r"FC(?:0[1-9]|1[1-9]|2[0-6]|4[1-9]|6[2-8])", "sharp": r"FC(?:3[015]|5\d|8[0-6])"},
    "uih": {"soft": r"\w_V?SOFT_\w", "sharp": r"\w_V?SHARP_\w"},
}


@dataclass(frozen=True)
class Kernel:
    maker: str
    name: str

    def __str__(self) -> str:
        return f"{self.maker}:{self.name}"

    @property
    def kind(self) -> Kind | None:
        """Soft or sharp by the maker's naming scheme; None for a localizer's kernel or an unknown name."""
        kinds = _KINDS.get(self.maker, {})
        return next((kind for kind, pattern in kinds.items() if re.fullmatch(pattern, self.name)), None)


def parse_maker(manufacturer: str) -> str:
    """``ge``, ``philips``, ``siemens``, ``canon`` (Toshiba too), ``uih``, a slug, or ``unknown``."""
    words = " ".join(re.findall(r"[^\W_]+", manufacturer.lower()))
    known = (maker for maker, pattern in _MAKERS.items() if re.search(rf"\b(?:{pattern})\b", words))
    return next(known, words.replace(" ", "-") or UNKNOWN)


def parse_kernel(value: str | Iterable[str], manufacturer: str = "") -> Kernel:
    """Understand ``B40f``, ``siemens:b40f``, ``Br38f\\3``, ``fc13-h`` or ``BODY FILTER/STANDARD``.

    A maker before a colon wins over ``manufacturer``. With neither, the form of the name tells the maker.
    """
    written = value if isinstance(value, str) else "\\".join(value)
    prefix, colon, name = written.partition(":")
    return _kernel(name, prefix) if colon else _kernel(written, manufacturer)


def kernel_of(dataset: Dataset) -> Kernel:
    """The kernel that an image was reconstructed with. Raises ``NotConvertible`` rather than guess."""
    written = {
        "\\".join(texts(header, "ConvolutionKernel"))
        for header in frame_headers(dataset)
        if "LOCALIZER" not in texts(header, "ImageType")
    } or {text(dataset, "ConvolutionKernel")}
    if written == {""}:
        raise NotConvertible(
            "no kernel is named (ConvolutionKernel is empty or absent); have the sender keep that attribute, "
            "or name the kernel with `from:` in the rule, or --from for convert"
        )
    kernels = {_kernel(name or "?", text(dataset, "Manufacturer")) for name in written}
    if len(kernels) > 1:
        raise NotConvertible(
            f"its frames have different kernels ({', '.join(sorted(map(str, kernels)))}); "
            "export each reconstruction on its own"
        )
    return kernels.pop()


def _kernel(written: str, manufacturer: str) -> Kernel:
    # Only the first value names the kernel; the second is the iterative strength. Exports from Python
    # leave the list's brackets and quotes in the text.
    name = re.split(r"\\|['\"]\s*,", written.strip(), maxsplit=1)[0].strip("[]'\" \t\0").upper()
    if not name:
        raise NotConvertible(f"{written!r} is not a kernel name; expected one such as LUNG or siemens:B40f")
    maker = parse_maker(manufacturer)
    for candidate in _FORMS if maker == UNKNOWN else _FORMS.keys() & {maker}:
        if spelled := _spell(candidate, name):
            return Kernel(candidate, spelled)
    return Kernel(maker, " ".join(name.split()))


def _spell(maker: str, name: str) -> str | None:
    """The maker's own spelling, if the name has that maker's form."""
    name = "".join(name.split())
    if maker == "ge":
        name = name.rpartition("FILTER/")[2]  # the bow-tie filter, then the kernel
        name = _GE_SPELLINGS.get(name, name)
    elif maker == "siemens":
        name = name.rpartition(".")[2]  # older consoles put version numbers first
    elif maker == "canon":
        name = name.removesuffix("-H")
    found = re.fullmatch(_FORMS[maker], name, re.ASCII)
    return found and (name.capitalize() if maker == "siemens" else name)
