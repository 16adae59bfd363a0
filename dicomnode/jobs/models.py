"""The node's copies of models, named by hash, so that a job can finish with the one that it began with."""

import hashlib
import os
from pathlib import Path

from dicomnode.records.folder import DataFolder, sync
from engine.errors import ModelFileError
from engine.models.info import ModelInfo


def keep_model(folder: DataFolder, model: ModelInfo) -> None:
    kept = folder.model(model.hash)
    if kept.exists():
        return
    content = model.file.read_bytes()
    if hashlib.sha256(content).hexdigest() != model.hash:
        raise ModelFileError(f"{model.file} changed while it was being read; is it still being written?")
    _put(kept, content)


def pin_model(folder: DataFolder, model: ModelInfo) -> None:
    """Make a copy of it the node's own model."""
    kept = folder.model(model.hash)
    if kept.exists() and hashlib.sha256(kept.read_bytes()).hexdigest() != model.hash:
        kept.unlink()  # choosing a model again mends a damaged copy
    keep_model(folder, model)
    _put(folder.chosen_model, f"{model.hash}\n".encode())


def _put(file: Path, content: bytes) -> None:
    partial = file.with_suffix(f".{os.getpid()}.part")
    partial.touch(0o600)
    partial.write_bytes(content)
    sync(partial)
    partial.rename(file)
    sync(file.parent)
