"""The data folder. Every name in it is the node's own: no path is built from a peer's text."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from engine.errors import DicomnodeError

_LOCK_PATIENCE = 2.0  # seconds; a killed node's children, and `status`, hold the lock for a moment


class AlreadyRunning(DicomnodeError):
    """Another node has this data folder."""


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

    def outputs(self, job_id: int) -> Path:
        return self.converted / str(job_id)

    def model(self, model_hash: str) -> Path:
        return self.models / f"{model_hash}.safetensors"

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free

    def create(self) -> None:
        """Make the folder, or take over an existing one, for this user alone."""
        self.root.mkdir(parents=True, exist_ok=True)
        self.root.chmod(0o700)
        for folder in (self.inbox, self.images, self.converted, self.models):
            folder.mkdir(mode=0o700, exist_ok=True)
        sync(self.root)
        sync(self.root.parent)

    @contextmanager
    def claim(self) -> Iterator[int]:
        """Be the only node here. The lock lasts until every process that has its descriptor is gone."""
        descriptor = os.open(self.root / "node.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            give_up = time.monotonic() + _LOCK_PATIENCE
            while not _try_lock(descriptor, fcntl.LOCK_EX):
                if time.monotonic() > give_up:
                    raise AlreadyRunning(
                        f"another node (process {os.pread(descriptor, 20, 0).decode()}) is already running "
                        f"on {self.root}; stop it, or give this one its own node.data_dir"
                    )
                time.sleep(0.05)
            os.ftruncate(descriptor, os.pwrite(descriptor, f"{os.getpid()}".encode(), 0))
            yield descriptor
        finally:
            os.close(descriptor)

    def claimant(self) -> str | None:
        """The process number of the node that runs here, or None."""
        try:
            with (self.root / "node.lock").open() as lock:
                return None if _try_lock(lock.fileno(), fcntl.LOCK_SH) else lock.read()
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
