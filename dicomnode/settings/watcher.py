"""Follows edits to the configuration file, and keeps the last good settings while it is broken."""

import time
from dataclasses import dataclass
from pathlib import Path

from dicomnode.records.folder import DataFolder
from dicomnode.settings.document import SettingsError
from dicomnode.settings.model import Settings, load_settings
from dicomnode.settings.node import RESTART_KEYS

_SETTLE_SECONDS = 0.05  # half of a file that an editor is still writing can be valid, and lack rules


@dataclass(frozen=True)
class Reload:
    """What came of an edit."""

    error: str | None = None  # why it was not taken
    needs_restart: tuple[str, ...] = ()  # changed keys, such as node.port, that keep their running values


class SettingsWatcher:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._content = _read(self.path)
        self.current = load_settings(self.path)
        self._models = _model_stamps(self.current)
        self._error: str | None = None

    def refresh(self) -> Reload | None:
        """Take up an edit of the file, or a change of its models. None means that nothing is new."""
        content, models = _read(self.path), _model_stamps(self.current)
        edited = (content, models) != (self._content, self._models)
        if edited:
            time.sleep(_SETTLE_SECONDS)
        elif self._error is None:  # after an error, try anyway: a file that it names may have been mended
            return None
        try:
            loaded, error = load_settings(self.path), None
        except SettingsError as mistake:
            loaded, error = None, str(mistake)
        if _read(self.path) != content:
            return None
        self._content, self._models = content, models
        repeated, self._error = error == self._error and not edited, error
        if loaded is None:
            return None if repeated else Reload(error=error)
        return Reload(needs_restart=self._adopt(loaded))

    def _adopt(self, loaded: Settings) -> tuple[str, ...]:
        running = {key: getattr(self.current.node, key) for key in RESTART_KEYS}
        self.current = loaded.model_copy(update={"node": loaded.node.model_copy(update=running)})
        self._models = _model_stamps(self.current)
        return tuple(f"node.{key}" for key, value in running.items() if getattr(loaded.node, key) != value)


def _read(path: Path) -> bytes | None:
    """The bytes are compared, since a copy can keep its date and a clock can go back."""
    try:
        return path.read_bytes()
    except OSError:
        return None


def _model_stamps(settings: Settings) -> dict[Path, tuple[int, int, int] | None]:
    files = {DataFolder(settings.node.data_dir).chosen_model, *(rule.model.file for rule in settings.rules)}
    return {file: _stamp(file) for file in files}


def _stamp(file: Path) -> tuple[int, int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
