"""What to convert to, and which of a model's conversions that means for a given source."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from engine.errors import DicomnodeError, NotConvertible
from engine.kernels.body_parts import BodyPart
from engine.kernels.conversion import Conversion
from engine.kernels.names import Kernel, Kind, parse_kernel
from engine.kernels.usual import usual_kernel
from engine.models.info import SHARP, SHIPPED_MODEL, SOFT, KernelPath, ModelInfo, read_model_info


@dataclass(frozen=True)
class Target:
    """Exactly one of: a kind, a kernel as it was written, or a beta. ``parse_target`` reads back ``str``."""

    kind: Kind | None = None
    kernel: str | None = None
    beta: float | None = None

    def __str__(self) -> str:
        return self.kind or self.kernel or f"beta={self.beta:g}"


def parse_target(value: object) -> Target:
    """Understand ``soft``, ``sharp``, ``B70f``, ``siemens:B30f``, ``{"beta": 0.3}`` or ``beta=0.3``."""
    if isinstance(value, Target):
        return value
    if isinstance(value, Mapping) and [str(key).lower() for key in value] == ["beta"]:
        return _beta(*value.values())
    if not isinstance(value, str) or re.fullmatch(r"\s*|\d*[.,]\d+|[01]", value):
        raise DicomnodeError(
            f"{value!r} is not a target; expected soft, sharp, a kernel such as LUNG, or a beta "
            "such as {beta: 0.3} (--beta 0.3 on the command line)"
        )
    written = value.strip()
    if written.lower() in ("soft", "sharp"):
        return Target(kind="soft" if written.lower() == "soft" else "sharp")
    if beta := re.fullmatch(r"\{?\s*beta\s*[:= ]\s*(.*?)\s*\}?", written, re.IGNORECASE):
        return _beta(beta[1])
    kernel = parse_kernel(written)
    return Target(kernel=str(kernel) if ":" in written else kernel.name)


def _beta(value: object) -> Target:
    try:
        beta = float(str(value))
    except ValueError:
        beta = -1
    if not SHARP <= beta <= SOFT:
        raise DicomnodeError(f"beta is {value!r}; expected a number from 0 (sharp) to 1 (soft), such as 0.3")
    return Target(beta=abs(round(beta, 6)))


def positions(path: KernelPath) -> dict[Kernel, float]:
    return {parse_kernel(name): position for name, position in path.positions.items()}


def model_kernels(model: ModelInfo) -> list[Kernel]:
    return list(dict.fromkeys(kernel for path in model.paths for kernel in reversed(positions(path))))


def kernel_kind(model: ModelInfo, kernel: Kernel) -> Kind | None:
    """Soft or sharp by the maker's naming scheme, or else by the end of the model's path that it lies on."""
    ends: dict[float, Kind] = {SOFT: "soft", SHARP: "sharp"}
    found = (positions(path).get(kernel) for path in model.paths)
    return kernel.kind or next((ends[at] for at in found if at in ends), None)


def named_kernel(model: ModelInfo, written: str, manufacturer: str = "") -> Kernel:
    """The kernel that a person means: the image's own maker's, or else the model's only one of that name."""
    kernel, known = parse_kernel(written, manufacturer), model_kernels(model)
    if kernel in known or ":" in written:
        return kernel
    same_name = [other for other in known if other == parse_kernel(written, other.maker)]
    return same_name[0] if len(same_name) == 1 else kernel


def check_stand_in(model: ModelInfo, own: Kernel | None, stand_in: Kernel, remedy: str) -> None:
    """Refuse to take a sharp image for a soft one, which would sharpen it twice, or the reverse."""
    kind = kernel_kind(model, stand_in)
    if own is not None and own.kind and kind and own.kind != kind:
        raise NotConvertible(
            f"its kernel {own} is {own.kind}, so the {kind} kernel {stand_in} cannot stand in for it; "
            + remedy.format(kind=kind)
        )


def choose_conversion(
    model: ModelInfo, source: Kernel, target: Target, body_part: BodyPart | None = None
) -> Conversion:
    """Find the conversion within one of the model's paths, or raise ``NotConvertible`` with the way out."""
    wanted = None if target.kernel is None else named_kernel(model, target.kernel, source.maker)
    paths = [path for path in model.paths if source in positions(path)]
    if wanted is None and paths and body_part is not None:
        usual = usual_kernel(source, target.kind or "sharp", body_part)
        paths.sort(key=lambda path: usual not in positions(path))
        if target.kind and is_shipped(model):
            wanted = usual
    if wanted == source:
        raise _already(source, target)
    if not paths:
        raise NotConvertible(
            f"the model has no conversion from {source}; it converts from "
            f"{', '.join(map(str, model_kernels(model)))}. If one of those is the same kernel, name it with "
            "`from:` in the rule, or --from for convert; otherwise use a model trained for it"
        )

    ends = {"soft": SOFT, "sharp": SHARP, None: target.beta}
    for path in paths:
        at = positions(path)
        beta = ends[target.kind] if wanted is None else at.get(wanted)
        if beta is not None and beta != at[source]:
            return Conversion(path, at[source], beta)
    if wanted is None or (target.kind and source.kind == target.kind):
        raise _already(source, target)
    reachable = dict.fromkeys(kernel.name for path in paths for kernel in positions(path) if kernel != source)
    meaning = f"`{target}` for {source} in the {body_part} means {wanted.name}, and " if target.kind else ""
    raise NotConvertible(
        f"{meaning}the model has no conversion from {source} to {wanted}; "
        f"ask for {' or '.join(reachable)} by name or for a beta, or use a model trained for that pair"
    )


def _already(source: Kernel, target: Target) -> NotConvertible:
    return NotConvertible(f"its kernel {source} already is the target ({target})")


def is_shipped(model: ModelInfo) -> bool:
    return model.file == SHIPPED_MODEL or model.hash == _shipped_hash()


@cache
def _shipped_hash() -> str:
    return read_model_info().hash
