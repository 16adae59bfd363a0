"""A worker's process. It alone imports torch or Ray, and it may crash: the node then starts another."""

import errno
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from dicomnode.cluster.address import Crashed, require_ray
from dicomnode.converting.parcels import Capacity, Converter, Parcel, discreet
from dicomnode.converting.storing import write_ahead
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
    Waiting,
)
from dicomnode.records.folder import DataFolder, sync
from dicomnode.service.child import Link
from dicomnode.text import printable
from engine.errors import DicomnodeError, NotConvertible, UnreadableImage
from engine.pipeline import DerivedImage, Plan

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_CORES_A_WORKER = 4  # each worker loads torch for itself, so a few cores share one
_SYNCERS = 4


class Worker:
    def __init__(self, link: Link, folder: DataFolder, converter: Converter, syncers: int = 1) -> None:
        self._link = link
        self._folder = folder
        self._converter = converter
        self._syncer = ThreadPoolExecutor(syncers)  # waits for the disk while the next chunk is converted

    def convert(self, chunks: tuple[Chunk, ...]) -> bool:
        """Return whether this process is fit for more. After some errors a GPU works only for a new one."""
        read: list[int] = []
        try:
            results = self._convert(chunks, read)
        except Exception as error:  # noqa: BLE001 - the process boundary: the node decides what follows
            failure = _failure(error, list(chunks[0].sources)[read[-1]] if read else None)
            if len(chunks) > 1 and failure.trouble == Trouble.CERTAIN and failure.image_id is None:
                return all(self.convert((chunk,)) for chunk in chunks)  # it may concern one target alone
            for chunk in chunks:
                self._syncer.submit(self._link.send, replace(failure, chunk=chunk.number)).result()
            return failure.trouble != Trouble.PERHAPS_PASSING
        for result in results:
            self._syncer.submit(self._confirm, result)
        return True

    def _convert(self, chunks: tuple[Chunk, ...], read: list[int]) -> list[Converted]:
        start, sources = time.monotonic(), chunks[0].sources
        image_ids, folders = list(sources), [self._folder.outputs(chunk.job_id) for chunk in chunks]
        for folder in folders:
            folder.mkdir(exist_ok=True)
        written: list[list[tuple[int, Output]]] = [[] for _ in chunks]

        def write(index: int, images: tuple[DerivedImage, ...]) -> None:
            for image, folder, outputs in zip(images, folders, written, strict=True):
                path = folder / f"{image_ids[index]}-{image.frame}.dcm"
                write_ahead(path, image.data)
                file = str(path.relative_to(self._folder.root))
                outputs.append(
                    (index, Output(image_ids[index], "", file, image.sop_instance_uid, image.series_uid))
                )

        parcel = Parcel(
            model=self._folder.model(chunks[0].model),
            plans=tuple(Plan.from_json(chunk.plan) for chunk in chunks),
            files=tuple(self._folder.images / name for name in sources.values()),
        )
        receipt = self._converter.convert(parcel, read.append, write)
        seconds = (time.monotonic() - start) / len(chunks)
        digested = [
            [replace(output, source_digest=receipt.digests[index]) for index, output in outputs]
            for outputs in written
        ]
        return [
            Converted(chunk.number, outputs, receipt.device, seconds)
            for chunk, outputs in zip(chunks, digested, strict=True)
        ]

    def _confirm(self, result: Converted) -> None:
        """A derived image is made once: another device could give its UID slightly different pixels."""
        paths = [self._folder.root / output.file for output in result.outputs]
        try:
            for path in (*paths, *{path.parent for path in paths}, self._folder.converted):
                sync(path)
        except OSError as error:
            self._link.send(replace(_failure(error, None), chunk=result.chunk))
        else:
            self._link.send(result)


def _failure(error: Exception, last_read: int | None) -> ChunkFailed:
    if isinstance(error, UnreadableImage | NotConvertible):
        return ChunkFailed(0, Trouble.CERTAIN, f"an image cannot be converted: {printable(error)}", last_read)
    if isinstance(error, DicomnodeError):
        trouble = Trouble.PERHAPS_PASSING if isinstance(error, Crashed) else Trouble.CERTAIN
        return ChunkFailed(0, trouble, printable(error))
    if isinstance(error, OSError):
        trouble = Trouble.NO_SPACE if error.errno in _NO_SPACE else Trouble.PERHAPS_PASSING
        return ChunkFailed(0, trouble, str(error))
    return ChunkFailed(0, Trouble.PERHAPS_PASSING, discreet(error))


def _work_here(link: Link, setup: Setup, messages: Iterator[tuple[Chunk, ...]]) -> None:
    from dicomnode.converting.local import Local, find_place

    os.nice(5)  # a scanner waits for the receiver, and nothing waits on a connection to the worker
    local = Local(find_place(setup.device, setup.index, setup.workers, _CORES_A_WORKER))
    capacity = local.prepare([setup.folder.model(model) for model in setup.models])
    link.send(Ready(capacity.device, capacity.batch_size, capacity.workers))
    worker = Worker(link, setup.folder, local)
    for chunks in messages:
        link.send(Started(chunks[0].number))
        if not worker.convert(chunks):
            return


def _work_on_cluster(link: Link, setup: Setup, address: str, messages: Iterator[tuple[Chunk, ...]]) -> None:
    """No chunk is reported as started, so the end of this process counts against no series."""
    require_ray(address)
    from dicomnode.cluster.connection import MOST_SLOTS, Cluster

    def tell(state: Capacity | str) -> None:
        if isinstance(state, str):
            link.send(Waiting(state))
        else:
            link.send(Ready(state.device, state.batch_size, ahead=state.slots))

    worker = Worker(link, setup.folder, Cluster(address, setup.device, tell), _SYNCERS)
    threads = ThreadPoolExecutor(MOST_SLOTS)
    for chunks in messages:
        threads.submit(worker.convert, chunks)


def run(link: Link) -> None:
    messages = iter(link)
    if (setup := next(messages, None)) is None:
        return
    try:
        if setup.cluster is None:
            _work_here(link, setup, messages)
        else:
            _work_on_cluster(link, setup, setup.cluster, messages)
    except DicomnodeError as error:
        link.send(CannotStart(str(error)))
