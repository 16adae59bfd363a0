"""What runs on a cluster's machines. All that it needs comes through Ray, and no image touches a disk."""

import logging
import os
import tempfile
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import ray
from numpy.typing import NDArray

from dicomnode.converting.parcels import Parcel, Receipt, discreet
from engine.errors import DicomnodeError
from engine.pipeline import DerivedImage

if TYPE_CHECKING:
    from engine.inference import Engine

log = logging.getLogger(__name__)

_ENGINES_KEPT = 4
_engines: dict[tuple[str, str], "Engine"] = {}  # Ray uses a process for many tasks; by model and device


@dataclass
class Answer:
    result: Receipt | DicomnodeError | None = None
    images: list[tuple[int, tuple[DerivedImage, ...]]] = field(default_factory=list)
    last_read: int = 0


def convert(
    release: str, device: str, model: NDArray[np.uint8], parcel: Parcel, contents: list[bytes]
) -> Answer:
    """What is wrong with the images is answered. What is wrong with this machine is raised."""
    from dicomnode.converting.local import convert_parcel, watchdog

    if (installed := version("dicomnode")) != release:
        raise DicomnodeError(f"it has dicomnode {installed}, expected {release}")
    with watchdog():
        engine = _engine(parcel.plans[0].model_hash, model, _device(device))
    answer, read = Answer(), [0]
    try:
        answer.result = convert_parcel(
            engine, parcel, contents, 1, read.append, lambda *made: answer.images.append(made)
        )
    except DicomnodeError as error:
        return Answer(error, last_read=read[-1])
    except Exception as error:  # noqa: BLE001 - the process boundary: a GPU may work only for a new one
        log.error("%s", discreet(error))
        os._exit(1)
    return answer


def _device(asked: str) -> str:
    """The GPU that Ray gave this task. A process sees them all, as its next task may be given another."""
    import torch

    given = [str(gpu) for gpu in ray.get_gpu_ids()]
    if not given or (asked == "auto" and not torch.cuda.is_available()):
        return "cpu"
    return gpu_name(given[0], os.environ.get("CUDA_VISIBLE_DEVICES"))


def gpu_name(given: str, visible: str | None) -> str:
    """Ray names a GPU as CUDA_VISIBLE_DEVICES does, and torch by its place in that list."""
    return f"cuda:{visible.split(',').index(given) if visible else given}"


def _engine(model_hash: str, content: NDArray[np.uint8], device: str) -> "Engine":
    from engine.inference import Engine
    from engine.models.info import read_model_info

    if (model_hash, device) not in _engines:
        if len(_engines) >= _ENGINES_KEPT:
            del _engines[next(iter(_engines))]
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "model.safetensors")
            file.write_bytes(content.data)
            _engines[model_hash, device] = Engine(read_model_info(file), device)
    return _engines[model_hash, device]
