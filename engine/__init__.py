"""Images in, images out: reading CT, kernels, networks, model files and writing derived CT."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from engine.api import conversion_grade, convert_array, convert_datasets

__all__ = ["conversion_grade", "convert_array", "convert_datasets"]


def __getattr__(name: str) -> object:
    """Load the API, and with it torch, only for those who use it."""
    if name in __all__:
        return getattr(import_module("engine.api"), name)
    raise AttributeError(f"module 'engine' has no attribute {name!r}")
