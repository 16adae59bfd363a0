"""Changing the node's model, which only a person does."""

import re
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from dicomnode.jobs.models import pin_model
from dicomnode.records.database import Database, NotPossible, writing
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.settings import Settings, load_settings
from dicomnode.settings.chosen_model import chosen_model
from engine.errors import ModelFileError
from engine.models.info import SHIPPED_MODEL, ModelInfo, read_model_info


def known_models(folder: DataFolder) -> list[dict[str, Any]]:
    """The model in use, then the shipped one, then the other copies."""
    chosen, shipped = chosen_model(folder), read_model_info()
    models = {chosen.hash: chosen} | ({} if chosen.hash == shipped.hash else {shipped.hash: shipped})
    for file in sorted(folder.models.glob("*.safetensors")):
        with suppress(ModelFileError):  # a damaged copy cannot be chosen
            models.setdefault(file.stem, read_model_info(file))
    return [
        {
            "hash": model.hash,
            "file": str(model.file),
            "in_use": model is chosen,
            "shipped": model.hash == shipped.hash,
            "calibrated": [f"{path.soft} / {path.sharp}" for path in model.paths if path.calibrated],
        }
        for model in models.values()
    ]


def switch_model(config: Path, folder: DataFolder, which: str) -> tuple[ModelInfo, Settings]:
    """Switch once the rules are known to work with the new model. A running node follows within a second."""
    model = read_model_info(_find(folder, which))
    settings = load_settings(config, model)
    _load_weights(model)
    if not folder.database.exists():
        folder.create()
        with closing(Database(folder, upgrade=True)):
            folder.create()  # makes the new database private
    with writing(folder) as tx:
        tx.audit(Event.MODEL, model=model.hash, user=tx.user, before=folder.chosen_hash())
        tx.set_fact("shipped_at_switch", read_model_info().hash)  # which is then no news
        pin_model(folder, model)
    return model, settings


def _find(folder: DataFolder, which: str) -> Path:
    if which == "shipped":
        return SHIPPED_MODEL
    if Path(which).exists() or not re.fullmatch(r"[0-9a-fA-F]{4,64}", which):
        return Path(which)
    files = {read_model_info().hash: SHIPPED_MODEL} | {
        file.stem: file for file in folder.models.glob("*.safetensors")
    }
    found = [file for name, file in files.items() if name.startswith(which.lower())]
    if len(found) != 1:
        raise NotPossible(
            f"found {len(found)} models whose hash starts with {which}; expected a model file, `shipped`, "
            "or one of the hashes that `dicomnode model` lists"
        )
    return found[0]


def _load_weights(model: ModelInfo) -> None:
    """A file with sound metadata and unusable weights would stop every conversion."""
    from engine.models.files import load_generator  # imports torch

    load_generator(model)
