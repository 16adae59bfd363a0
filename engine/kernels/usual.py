"""The usual soft and sharp kernel, by maker, kernel family and body part."""

import re
from dataclasses import dataclass

from engine.kernels.body_parts import BodyPart
from engine.kernels.catalogue import Catalogue, stem
from engine.kernels.names import Kernel, Kind, parse_kernel
from engine.models.info import KernelPath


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
    Family("siemens", "other B, D", r"[BD]\d\d.?", "B40f", "B70f", "B70f"),
    Family("siemens", "I, Q", r"[IQ]\d\d.?", "I30f", "I70f", "I70f"),
    Family("siemens", "C, H, U", r"[CHU]\d\d.?", "H30s", "H70h", "H70h"),
    Family("siemens", "J", r"J\d\d.?", "J30s", "J70h", "J70h"),
    Family("siemens", "Br, Bl, Bv, Bf, Qr", r"(?:B[rlvf]|Qr)\d\d.?", "Br40f", "Bl57f", "Br64f"),
    Family("siemens", "Hr, Hf, Hc, Ur", r"(?:H[rfc]|Ur)\d\d.?", "Hr40s", "Hr68h", "Hr68h"),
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


def usual_path(catalogue: Catalogue, source: Kernel, body_part: BodyPart) -> KernelPath | None:
    """From what ``sharp`` means for a source that has a curve, through the source, to what ``soft`` means.

    The source is itself an end if it already is soft or sharp enough. Otherwise it is the path's middle,
    as far along as its sharpness says.
    """
    soft, sharp = _end(catalogue, source, "soft", body_part), _end(catalogue, source, "sharp", body_part)
    if soft == sharp:
        return None
    if source in (soft, sharp):
        return KernelPath(soft=str(soft), sharp=str(sharp))
    most, own, least = map(catalogue.sharpness, (sharp, source, soft))
    position = min(max(round((most - own) / (most - least), 3), 0.001), 0.999)
    return KernelPath(soft=str(soft), sharp=str(sharp), middle=str(source), middle_position=position)


def _end(catalogue: Catalogue, source: Kernel, kind: Kind, body_part: BodyPart) -> Kernel:
    """The usual kernel, or the source: `sharp` never softens, and leaves a usual sharp kernel alone."""
    sign = 1 if kind == "sharp" else -1
    usual = usual_kernel(source, kind, body_part)
    if usual is None:  # a site's name: take the family of its maker's closest kernel, or else the extreme
        others = [kernel for kernel in catalogue.entries if kernel.maker == source.maker]
        others.sort(key=lambda kernel: abs(catalogue.sharpness(kernel) - catalogue.sharpness(source)))
        usual = next(filter(None, (usual_kernel(kernel, kind, body_part) for kernel in others)), None)
        usual = usual or max([source, *others], key=lambda kernel: sign * catalogue.sharpness(kernel))
    anywhere = (usual_kernel(source, kind, part) for part in (BodyPart.CHEST, BodyPart.HEAD))
    if stem(source) in (stem(kernel) for kernel in anywhere if kernel) or catalogue.entry(usual) is None:
        return source
    further = sign * (catalogue.sharpness(usual) - catalogue.sharpness(source)) > 0
    return catalogue.resolve(usual) if further else source


def made_up_path(catalogue: Catalogue, one: Kernel, other: Kernel) -> KernelPath:
    """The path between any two kernels that have curves."""
    soft, sharp = sorted((one, other), key=lambda kernel: (catalogue.sharpness(kernel), str(kernel)))
    return KernelPath(soft=str(soft), sharp=str(sharp))


def from_soft_to_sharp(path: KernelPath) -> bool:
    """False for two kernels of one kind: calibrating B30f and B40f must not make B40f the sharp one."""
    return parse_kernel(path.soft).kind != "sharp" and parse_kernel(path.sharp).kind != "soft"


def serves(path: KernelPath, source: Kernel, body_part: BodyPart | None) -> bool:
    """Whether a calibrated pair takes the place of the usual one.

    It does, unless the table tells lung from bone and the pair belongs to the other of the two: calibrating
    STANDARD to BONE on heads must not change what `sharp` means in the chest.
    """
    sharp = stem(parse_kernel(path.sharp))
    if sharp == stem(source) or (body_part is None and not path.body_parts):
        return True
    body_part = body_part or BodyPart.CHEST
    in_chest = body_part == BodyPart.CHEST
    here = usual_kernel(source, "sharp", body_part)
    there = usual_kernel(source, "sharp", BodyPart.HEAD if in_chest else BodyPart.CHEST)
    if here is None or there is None or here == there or stem(here) == sharp:
        return True
    if path.body_parts:
        return any((part == BodyPart.CHEST) == in_chest for part in path.body_parts)
    return stem(there) != sharp
