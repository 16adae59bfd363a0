"""The node's own model: the one that rules use unless they name another. An upgrade never changes it."""

from dicomnode.records.folder import DataFolder
from engine.errors import ModelFileError
from engine.models.info import ModelInfo, read_model_info

# Release 0.1.0 noted no choice. If its shipped model is among the copies, that was the node's model.
_FIRST_SHIPPED = "5c036b101ea9a19d01258d36c69aa49769a6fd1c18ff6f847d9d092d4bf38a88"


def chosen_model(folder: DataFolder) -> ModelInfo:
    """The copy in the data folder. It is the shipped model where no node has run, or for another user."""
    try:
        chosen = folder.chosen_hash() or (_FIRST_SHIPPED if folder.model(_FIRST_SHIPPED).exists() else None)
    except PermissionError:
        chosen = None
    if chosen is None:
        return read_model_info()
    cure = "restore it from a backup, or choose another with `dicomnode model use`"
    try:
        model = read_model_info(folder.model(chosen))
    except ModelFileError as error:
        raise ModelFileError(f"the node's model is lost ({error}); {cure}") from None
    if model.hash != chosen:
        raise ModelFileError(f"the node's model {model.file} is damaged, as its hash has changed; {cure}")
    return model
