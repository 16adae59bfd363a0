"""The node's copies of models, named by hash, so that a job can finish with the one that it began with."""

import hashlib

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
    partial = kept.with_suffix(".part")
    partial.write_bytes(content)
    sync(partial)
    partial.rename(kept)
    sync(folder.models)
