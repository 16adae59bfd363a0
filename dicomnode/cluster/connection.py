"""Converting on a Ray cluster. Ray places the tasks and repeats those that a machine took with it.

Ray ends a process whose cluster has gone, so this lives in a process of its own, and ends it too when the
cluster cannot work. Whoever started it keeps the work, and starts another.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

import numpy as np
import ray
from numpy.typing import NDArray
from ray import exceptions

from dicomnode.cluster import task
from dicomnode.cluster.address import Crashed
from dicomnode.converting.parcels import Capacity, OnFile, OnImages, Parcel, Receipt
from dicomnode.text import printable
from engine.errors import DicomnodeError

MOST_SLOTS = 256
_RETRIES = 4  # of a task whose process or machine died
_TASKS_A_GPU = 2  # one reads and encodes while the other computes
_CPU_BATCH, _GPU_BATCH = 4, 32
_WATCH_SECONDS, _ANSWER_SECONDS = 1, 10
_EVERY_GPU_VISIBLE = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}


class Cluster:
    def __init__(self, address: str, device: str, tell: Callable[[Capacity | str], None]) -> None:
        """Waits until it is connected. ``tell`` hears each change: what it can do, or why work must wait."""
        self._address, self._device, self._tell = address, device.partition(":")[0], tell
        self._on_gpus = self._device == "cuda"
        self._told: Capacity | str | None = None
        self._release = version("dicomnode")
        while silence := self._silence():
            self._report(silence)
            time.sleep(_WATCH_SECONDS)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except Exception as error:  # noqa: BLE001 - the process boundary: Ray has no one error for this
            self._leave(f"cannot be joined: {_last_line(error)}")
        self._task = ray.remote(max_retries=_RETRIES, max_calls=0)(task.convert)
        self._model = lru_cache(8)(_shared)
        threading.Thread(target=self._watch, daemon=True).start()

    def convert(self, parcel: Parcel, on_file: OnFile, on_images: OnImages) -> Receipt:
        """Call it from as many threads as ``Capacity.slots`` says."""
        contents = []
        for index, file in enumerate(parcel.files):
            on_file(index)
            contents.append(file.read_bytes())
        remote = self._task
        if self._on_gpus:
            remote = remote.options(num_gpus=1 / _TASKS_A_GPU, runtime_env={"env_vars": _EVERY_GPU_VISIBLE})
        try:
            model = self._model(parcel.model)
            answer = ray.get(remote.remote(self._release, self._device, model, parcel, contents))
        except exceptions.WorkerCrashedError as error:
            on_file(0)
            raise Crashed(f"the cluster's process crashed {_RETRIES + 1} times") from error
        except exceptions.RayTaskError as error:
            self._leave(f"has a machine that cannot convert: {_last_line(error)}")
        except (exceptions.RayError, ConnectionError) as error:
            self._leave(f"lost a task ({type(error).__name__})")
        if isinstance(answer.result, DicomnodeError):
            on_file(answer.last_read)
            raise answer.result
        for index, images in answer.images:
            on_images(index, images)
        assert isinstance(answer.result, Receipt)
        return answer.result

    def _watch(self) -> None:
        while not (silence := self._silence()):
            try:
                self._report(self._capacity(ray.cluster_resources()))
            except Exception as error:  # noqa: BLE001 - the process boundary, as above
                self._leave(f"was lost ({type(error).__name__})")
            time.sleep(_WATCH_SECONDS)
        self._leave(silence)

    def _capacity(self, resources: dict[str, float]) -> Capacity | str:
        cores, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        self._on_gpus |= gpus > 0 and self._device == "auto"
        tasks = min(cores, gpus * _TASKS_A_GPU) if self._on_gpus else cores
        if not tasks:
            return f"has no worker{' with a GPU' if self._on_gpus else ''}"
        device, batch = (f"{gpus} GPU", _GPU_BATCH) if self._on_gpus else (f"{cores} CPU", _CPU_BATCH)
        return Capacity(f"Ray cluster ({device})", batch, slots=min(2 * tasks, MOST_SLOTS))

    def _silence(self) -> str | None:
        """Ray itself takes minutes to say that nothing listens at the address."""
        if self._address != "auto":
            where = urlsplit(f"//{self._address.removeprefix('ray://')}")
            try:
                socket.create_connection((where.hostname, where.port or 0), _ANSWER_SECONDS).close()
            except OSError as error:
                return f"does not answer ({error.strerror or error})"
        return None

    def _report(self, state: Capacity | str) -> None:
        if state != self._told:
            self._told = state
            self._tell(f"the Ray cluster at {self._address} {state}" if isinstance(state, str) else state)

    def _leave(self, reason: str) -> NoReturn:
        self._report(reason)
        os._exit(1)


def _shared(model: Path) -> "ray.ObjectRef[NDArray[np.uint8]]":
    return ray.put(np.frombuffer(model.read_bytes(), np.uint8))


def _last_line(error: Exception) -> str:
    return printable((str(error).strip().splitlines() or [type(error).__name__])[-1])[:300]
