"""The outcome of one check."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from engine.errors import DicomnodeError


@dataclass(frozen=True)
class Finding:
    check: str
    state: Literal["ok", "warning", "failed"]
    detail: str


def attempt(check: str, action: Callable[[], str]) -> Finding:
    """``action`` says what is well, or raises what is wrong."""
    try:
        return Finding(check, "ok", action())
    except (DicomnodeError, OSError) as error:
        return Finding(check, "failed", str(error))
