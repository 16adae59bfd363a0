"""The usual soft and sharp kernel, by maker, kernel family and body part."""

import re
from dataclasses import dataclass

from engine.kernels.body_parts import BodyPart
from engine.kernels.names import Kernel, Kind


@dataclass(frozen=True)
class Family:
    maker: str
    family: str  # for people
    pattern: str  # for the program
    soft: str
    sharp_in_chest: str
    sharp_elsewhere: str


# The first family that holds a kernel is its own.
FAMILIES = (
    Family("ge", "all", r".+", "STANDARD", "LUNG", "BONE"),
    Family("philips", "UA-UC, S, H, YA", r"[USH][A-C]|YA", "UB", "YA", "YA"),
    Family("philips", "A-E, L, YB-YF", r"[A-EL]|Y[B-F]", "B", "L", "YB"),
    Family("siemens", "B..s", r"B\d\ds", "B40s", "B70s", "B70s"),
    Family("siemens", "other B", r"B\d\d.?", "B40f", "B70f", "B70f"),
    Family("siemens", "I", r"I\d\d.?", "I30f", "I70f", "I70f"),
    Family("siemens", "H, U", r"[HU]\d\d.?", "H30s", "H70h", "H70h"),
    Family("siemens", "J", r"J\d\d.?", "J30s", "J70h", "J70h"),
    Family("siemens", "Br, Bl, Bv, Bf", r"B[rlvf]\d\d.?", "Br40f", "Bl57f", "Br64f"),
    Family("siemens", "Hr, Hf, Ur", r"(?:Hr|Hf|Ur)\d\d.?", "Hr40s", "Hr68h", "Hr68h"),
    Family("canon", "FC17, FC56", r"FC(?:17|56)", "FC17", "FC56", "FC30"),
    Family("canon", "head: FC20-26, 41-49, 62-68", r"FC(?:2[0-6]|4[1-9]|6[2-8])", "FC21", "FC30", "FC30"),
    Family("canon", "other FC", r"FC\d\d", "FC13", "FC51", "FC30"),
    Family("uih", "B_", r"B_.+", "B_SOFT_B", "B_SHARP_C", "B_SHARP_C"),
    Family("uih", "H_", r"H_.+", "H_SOFT_B", "H_SHARP_C", "H_SHARP_C"),
)


def usual_kernel(source: Kernel, kind: Kind, body_part: BodyPart) -> Kernel | None:
    """What ``soft`` or ``sharp`` means for a source; None if the table has no family for it."""
    for family in FAMILIES:
        if family.maker == source.maker and re.fullmatch(family.pattern, source.name):
            sharp = family.sharp_in_chest if body_part == BodyPart.CHEST else family.sharp_elsewhere
            return Kernel(source.maker, family.soft if kind == "soft" else sharp)
    return None
