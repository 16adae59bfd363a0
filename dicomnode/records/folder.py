"""The data folder. Every name in it is the node's own: no path is built from a peer's text."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from engine.errors import DicomnodeError

_LOCK_PATIENCE = 2.0  # seconds; a killed node's children hold the lock for a moment


class AlreadyRunning(DicomnodeError):
    """Another node has this data folder."""


class ForeignFolder(DicomnodeError):
    """The data folder has files that the node did not put there, and might remove."""


@dataclass(frozen=True)
class DataFolder:
    root: Path

    @property
    def database(self) -> Path:
        return self.root / "node.db"

    @property
    def inbox(self) -> Path:
        """Acknowledged objects that the database does not know yet."""
        return self.root / "inbox"

    @property
    def images(self) -> Path:
        """Received objects, as they came."""
        return self.root / "images"

    @property
    def models(self) -> Path:
        return self.root / "models"

    @property
    def converted(self) -> Path:
        return self.root / "converted"

    @property
    def pairs(self) -> Path:
        """Slices that came in two kernels, kept for ``calibrate``."""
        return self.root / "pairs"

    @property
    def chosen_model(self) -> Path:
        """Holds the hash of the model that rules use unless they name another."""
        return self.models / "current"

    def outputs(self, job_id: int) -> Path:
        return self.converted / str(job_id)

    def model(self, model_hash: str) -> Path:
        return self.models / f"{model_hash}.safetensors"

    def chosen_hash(self) -> str | None:
        try:
            return self.chosen_model.read_text(errors="replace").strip()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free

    def create(self) -> None:
        """Make the folder, for this user alone. One that holds other things too keeps its own mode."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        mine = (self.inbox, self.images, self.converted, self.models)
        if not self.database.exists():
            if taken := next((folder for folder in mine if folder.exists() and any(folder.iterdir())), None):
                raise ForeignFolder(
                    f"{taken} holds files, but there is no {self.database.name} beside it; expected a new or "
                    "empty node.data_dir, or a node's own with its database"
                )
            with suppress(PermissionError):  # a volume may belong to another user; what is in it is private
                if all(entry.name == "lost+found" for entry in self.root.iterdir()):
                    self.root.chmod(0o700)
                sync(self.root.parent)
        for folder in mine:
            folder.mkdir(mode=0o700, exist_ok=True)
            folder.chmod(0o700)
        with suppress(FileNotFoundError):
            self.database.chmod(0o600)  # a restored copy may have any mode
        sync(self.root)

    @contextmanager
    def claim(self) -> Iterator[int]:
        """Be the only node here. The claim lasts until every process that has its descriptor is gone."""
        with (self.root / "node.lock").open("ab") as lock:
            give_up = time.monotonic() + _LOCK_PATIENCE
            while not _try_lock(lock.fileno(), fcntl.LOCK_EX):
                if time.monotonic() > give_up:
                    raise AlreadyRunning(
                        f"another node (process {self.claimant() or 'unknown'}) is already running on "
                        f"{self.root}; stop it, or give this one its own node.data_dir"
                    )
                time.sleep(0.05)
            with (self.root / "node.pid").open("w") as pid:  # this lock is the main process's alone
                print(os.getpid(), file=pid, flush=True)
                fcntl.flock(pid, fcntl.LOCK_EX)
                yield lock.fileno()

    def claimant(self) -> str | None:
        """The process number of the node that runs here, or None."""
        try:
            with (self.root / "node.pid").open() as pid:
                return None if _try_lock(pid.fileno(), fcntl.LOCK_SH) else pid.read().strip()
        except FileNotFoundError:
            return None


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def sync(path: Path) -> None:
    """Return once a file's content, or a folder's list of names, would outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
