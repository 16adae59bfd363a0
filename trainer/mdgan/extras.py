"""Libraries that only exploring and FID need."""

from importlib import import_module
from types import ModuleType

from engine.errors import DicomnodeError


class MissingExtra(DicomnodeError):
    """Something optional that is not installed or cannot be fetched."""


def extra(module: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtra(
            f"{purpose} needs {module}, which cannot be imported ({error}); "
            "install dicomnode with its extra, as in: pip install '.[mdgan]'"
        ) from error
