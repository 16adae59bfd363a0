"""The configuration file. Names load on first use, so that ``status`` and ``audit`` import no DICOM."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dicomnode.settings.document import SettingsError as SettingsError
    from dicomnode.settings.model import Settings as Settings
    from dicomnode.settings.model import load_settings as load_settings
    from dicomnode.settings.validation import data_dir_of as data_dir_of
    from dicomnode.settings.watcher import Reload as Reload
    from dicomnode.settings.watcher import SettingsWatcher as SettingsWatcher

_HOMES = {
    "SettingsError": "document",
    "Settings": "model",
    "load_settings": "model",
    "data_dir_of": "validation",
    "Reload": "watcher",
    "SettingsWatcher": "watcher",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
