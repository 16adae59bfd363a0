"""What the node and the console say to each other. This module imports no web framework."""

from dataclasses import dataclass
from pathlib import Path

from dicomnode.settings.model import Settings


@dataclass(frozen=True)
class Orders:
    config: Path
    settings: Settings  # those in use, which a broken edit of the file does not change


@dataclass(frozen=True)
class Serving:
    url: str


@dataclass(frozen=True)
class CannotServe:
    reason: str
