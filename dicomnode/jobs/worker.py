"""The worker's process. It alone imports torch, and it may crash: the node then starts another."""

import errno
import os
import signal
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

from pydicom import Dataset

from dicomnode.jobs.chunks import (
    CannotStart,
    Chunk,
    ChunkFailed,
    Converted,
    Output,
    Ready,
    Setup,
    Started,
    Trouble,
)
from dicomnode.records.folder import sync
from dicomnode.service.child import Link
from dicomnode.text import printable
from engine.devices import choose_device, describe_device
from engine.errors import DicomnodeError, NotConvertible, UnreadableImage
from engine.inference import Engine
from engine.models.info import read_model_info
from engine.pipeline import Plan, convert_images
from engine.reading import read_dataset
from engine.reading.attributes import text

_STUCK_SECONDS = 600  # with no image finished; SIGALRM then ends the process, even inside a codec
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ENGINES_KEPT = 8
_USUAL_BATCH = 8


class Worker:
    def __init__(self, link: Link, setup: Setup) -> None:
        self._link = link
        self._folder = setup.folder
        self._syncer = ThreadPoolExecutor(1)  # waits for the disk while the next chunk is converted
        self._reading: int | None = None
        self.engine = lru_cache(_ENGINES_KEPT)(
            lambda model: Engine(read_model_info(setup.folder.model(model)), setup.device)
        )

    def convert(self, chunk: Chunk) -> bool:
        """Return whether this process is fit for more. After some errors a GPU works only for a new one."""
        self._link.send(Started(chunk.number))
        signal.alarm(_STUCK_SECONDS)
        try:
            self._syncer.submit(self._confirm, self._convert(chunk))
        except Exception as error:  # noqa: BLE001 - the process boundary: the node decides what follows
            failure = self._failure(chunk.number, error)
            self._syncer.submit(self._link.send, failure).result()
            return failure.trouble != Trouble.PERHAPS_PASSING
        finally:
            signal.alarm(0)
        return True

    def _convert(self, chunk: Chunk) -> Converted:
        start, engine = time.monotonic(), self.engine(chunk.model)
        folder = self._folder.outputs(chunk.job_id)
        folder.mkdir(exist_ok=True)
        numbers: dict[str, int] = {}
        outputs = []
        for image in convert_images(engine, self._sources(chunk, numbers), Plan.from_json(chunk.plan)):
            signal.alarm(_STUCK_SECONDS)
            image_id = numbers[image.source_uid]
            path = folder / f"{image_id}-{image.frame}.dcm"
            path.write_bytes(image.data)
            file = str(path.relative_to(self._folder.root))
            outputs.append(
                Output(image_id, image.source_digest, file, image.sop_instance_uid, image.series_uid)
            )
        return Converted(chunk.number, outputs, engine.device, time.monotonic() - start)

    def _sources(self, chunk: Chunk, numbers: dict[str, int]) -> Iterator[Dataset]:
        for self._reading, name in chunk.sources.items():
            dataset = read_dataset(self._folder.images / name)
            numbers[text(dataset, "SOPInstanceUID")] = self._reading
            yield dataset

    def _confirm(self, result: Converted) -> None:
        """A derived image is made once: another device could give its UID slightly different pixels."""
        paths = [self._folder.root / output.file for output in result.outputs]
        try:
            for path in (*paths, *{path.parent for path in paths}, self._folder.converted):
                sync(path)
        except OSError as error:
            self._link.send(self._failure(result.chunk, error))
        else:
            self._link.send(result)

    def _failure(self, chunk: int, error: Exception) -> ChunkFailed:
        if isinstance(error, UnreadableImage | NotConvertible):
            return ChunkFailed(
                chunk, Trouble.CERTAIN, f"an image cannot be converted: {printable(error)}", self._reading
            )
        if isinstance(error, DicomnodeError):
            return ChunkFailed(chunk, Trouble.CERTAIN, printable(error))
        if isinstance(error, OSError):
            return ChunkFailed(
                chunk, Trouble.NO_SPACE if error.errno in _NO_SPACE else Trouble.PERHAPS_PASSING, str(error)
            )
        # Only its kind and place: a library's message may quote a patient's name.
        place = traceback.extract_tb(error.__traceback__)[-1]
        reason = f"the conversion raised {type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
        return ChunkFailed(chunk, Trouble.PERHAPS_PASSING, reason)


def run(link: Link) -> None:
    messages = iter(link)
    if (setup := next(messages, None)) is None:
        return
    os.nice(5)  # a scanner waits for the receiver, and nothing waits on a connection to the worker
    worker = Worker(link, setup)
    signal.alarm(_STUCK_SECONDS)  # a GPU's driver can hang when it is first used
    try:
        device = describe_device(choose_device(setup.device))
        sizes = [worker.engine(model).batch_size for model in setup.models[:_ENGINES_KEPT]]
    except DicomnodeError as error:
        link.send(CannotStart(str(error)))
        return
    signal.alarm(0)
    link.send(Ready(device, min(sizes, default=_USUAL_BATCH)))
    for chunk in messages:
        if not worker.convert(chunk):
            return
