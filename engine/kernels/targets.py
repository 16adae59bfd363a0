"""What to convert to, as people write it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from engine.errors import DicomnodeError
from engine.kernels.names import Kind, parse_kernel
from engine.models.info import SHARP, SOFT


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
