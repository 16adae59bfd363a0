"""Converting in this process, on its main thread. The process may crash, and is ended if it hangs."""

import signal
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch

from dicomnode.converting.parcels import Capacity, OnFile, OnImages, Parcel, Receipt
from engine.devices import choose_device, describe_device
from engine.inference import Engine
from engine.models.info import read_model_info
from engine.pipeline import MOST_THREADS, convert_slices, planned_frames
from engine.reading import Slice, iter_slices, pixel_digest, read_dataset

STUCK_SECONDS = 600  # with no image read or finished; SIGALRM then ends the process, even inside a codec
_ENGINES_KEPT = 8
_USUAL_BATCH = 8
_MOST_CPU_WORKERS = 32
_CORES_A_GPU_WORKER = _MOST_WORKERS_A_GPU = 4


@dataclass(frozen=True)
class Place:
    """Where one of a machine's workers converts."""

    device: str
    workers: int  # on the whole machine
    cores: int  # this one's share


def place(devices: Sequence[str], cores: int, index: int, workers: int | None, cores_each: int) -> Place:
    """One process cannot read and write as fast as a GPU converts, so spare cores give each GPU several."""
    if workers is None and devices[0] == "cpu":
        workers = min(max(cores // cores_each, 1), _MOST_CPU_WORKERS)
    elif workers is None:
        each = cores // (_CORES_A_GPU_WORKER * len(devices))
        workers = len(devices) * min(max(each, 1), _MOST_WORKERS_A_GPU)
    return Place(devices[index % len(devices)], workers, min(-(-cores // workers), MOST_THREADS))


def find_place(device: str, index: int, workers: int | None, cores_each: int) -> Place:
    """``auto`` and ``cuda`` mean every GPU."""
    with watchdog():  # a GPU's driver can hang when it is first used
        chosen = choose_device(device)
        every = chosen.type == "cuda" and chosen.index is None
        devices = (
            [f"cuda:{number}" for number in range(torch.cuda.device_count())] if every else [str(chosen)]
        )
    return place(devices, torch.get_num_threads(), index, workers, cores_each)


@contextmanager
def watchdog() -> Iterator[None]:
    signal.alarm(STUCK_SECONDS)
    try:
        yield
    finally:
        signal.alarm(0)


class Local:
    def __init__(self, where: Place) -> None:
        self._place = where
        torch.set_num_threads(min(torch.get_num_threads(), MOST_THREADS))
        self._engine = lru_cache(_ENGINES_KEPT)(lambda file: Engine(read_model_info(file), where.device))

    def prepare(self, models: Sequence[Path]) -> Capacity:
        """Load models before their first series."""
        with watchdog():
            sizes = [self._engine(model).batch_size for model in models[:_ENGINES_KEPT]]
            device = describe_device(torch.device(self._place.device))
        return Capacity(device, min(sizes, default=_USUAL_BATCH), self._place.workers)

    def convert(self, parcel: Parcel, on_file: OnFile, on_images: OnImages) -> Receipt:
        with watchdog():
            engine = self._engine(parcel.model)
        cores = min(max(parcel.cores, self._place.cores), torch.get_num_threads())
        return convert_parcel(engine, parcel, parcel.files, cores, on_file, on_images)


def convert_parcel(
    engine: Engine,
    parcel: Parcel,
    contents: Sequence[Path | bytes],
    cores: int,
    on_file: OnFile,
    on_images: OnImages,
) -> Receipt:
    """Convert a parcel whose files are, or have, ``contents``. Each is read, decoded and hashed once."""
    digests: list[str] = []
    origins: deque[int] = deque()  # of the slices that are on their way

    def slices() -> Iterator[Slice]:
        for index, content in enumerate(contents):
            on_file(index)
            dataset, known = read_dataset(content), {}
            frames = planned_frames(dataset, parcel.plans)
            left = {number: frames[number] for number in frames if (index, number) not in parcel.done}
            for source in iter_slices(dataset, left):
                signal.alarm(STUCK_SECONDS)
                known[source.frame] = source.stored_digest
                origins.append(index)
                yield source
            if not parcel.done:
                digests.append(pixel_digest(dataset, known))

    with watchdog():
        for images in convert_slices(engine, slices(), parcel.plans, cores):
            on_images(origins.popleft(), images)
    return Receipt(digests, engine.device)
