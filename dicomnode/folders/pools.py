"""The workers that the command converts with: this machine's, or a cluster's."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from queue import LifoQueue
from typing import Any

from dicomnode.converting.parcels import Capacity
from dicomnode.folders import tasks
from dicomnode.folders.worker import Ended, Worker, warm_up
from engine.errors import DicomnodeError

_REJOIN_SECONDS = 2
_MOST_THREADS = 256

OnImage = Callable[[], None]


class Pool(ABC):
    """Runs methods of ``Tasks`` in the order asked. Processes start when needed, and again after a crash."""

    def __init__(self) -> None:
        self._workers: dict[int, Worker] = {}
        self._starting = threading.Lock()
        self._closed = threading.Event()
        self._threads: ThreadPoolExecutor | None = None

    @property
    @abstractmethod
    def capacity(self) -> Capacity:
        """Waits until it can work."""

    @property
    def width(self) -> int:
        """How many tasks it runs at a time."""
        return self.capacity.workers * self.capacity.slots

    def submit(
        self, task: str, file: Path, *arguments: object, on_image: OnImage = lambda: None
    ) -> Future[Any]:
        width = self.width
        with self._starting:
            self._threads = self._threads or self._make_threads(width)
        return self._threads.submit(self._run, task, file, on_image, *arguments)

    def close(self) -> None:
        with self._starting:
            self._closed.set()
        for worker in self._workers.values():
            worker.close()
        if self._threads:
            self._threads.shutdown()

    def _run(self, task: str, file: Path, on_image: OnImage, *arguments: object) -> Any:
        try:
            return self._ask(task, file, on_image, *arguments)
        except Ended:
            if self._closed.is_set():  # no fault of the series, whose images so far must be kept
                raise CancelledError from None
            raise

    def _worker(self, index: int) -> Worker:
        with self._starting:
            if self._closed.is_set():
                raise CancelledError
            if index not in self._workers or self._workers[index].ended:
                self._workers[index] = self._start(index)
            return self._workers[index]

    @abstractmethod
    def _make_threads(self, width: int) -> ThreadPoolExecutor: ...

    @abstractmethod
    def _start(self, index: int) -> Worker: ...

    @abstractmethod
    def _ask(self, task: str, file: Path, on_image: OnImage, *arguments: object) -> Any: ...


class LocalPool(Pool):
    """A process for each core, or some for each GPU. With no model, it only reads."""

    def __init__(self, model: Path | None, device: str, workers: int | None = None) -> None:
        super().__init__()
        self._model, self._device, self._asked = model, device, workers
        self._idle: LifoQueue[int] = LifoQueue()

    @cached_property
    def capacity(self) -> Capacity:
        return self._worker(0).capacity()

    def _make_threads(self, width: int) -> ThreadPoolExecutor:
        for index in reversed(range(width)):
            self._idle.put(index)
        return ThreadPoolExecutor(width)

    def _start(self, index: int) -> Worker:
        warm_up()
        arguments = self._model, self._device, index, self._asked
        return Worker("forkserver", tasks.serve_here, *arguments, on_wait=print)

    def _ask(self, task: str, file: Path, on_image: OnImage, *arguments: object) -> Any:
        def attempt() -> Any:
            worker = self._worker(index)
            worker.capacity()
            return worker.ask(task, file, on_image, *arguments)

        index = self._idle.get()
        try:
            with suppress(Ended):  # one death may be no fault of the files
                return attempt()
            return attempt()
        finally:
            self._idle.put(index)


class ClusterPool(Pool):
    """One process that talks to Ray. While the cluster is away, the tasks wait."""

    def __init__(self, address: str, device: str, on_wait: Callable[[str], None]) -> None:
        super().__init__()
        self._address, self._device, self._on_wait = address, device, on_wait
        self._room = threading.Condition()
        self._running = 0

    @cached_property
    def capacity(self) -> Capacity:
        return self._joined().capacity()

    def _make_threads(self, width: int) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(_MOST_THREADS)  # the cluster may grow

    def _start(self, index: int) -> Worker:
        return Worker("spawn", tasks.serve_cluster, self._address, self._device, on_wait=self._on_wait)

    def _joined(self) -> Worker:
        while True:
            worker = self._worker(0)
            with suppress(DicomnodeError):
                worker.capacity()
                return worker
            self._closed.wait(_REJOIN_SECONDS)

    def _ask(self, task: str, file: Path, on_image: OnImage, *arguments: object) -> Any:
        while True:
            worker = self._joined()
            with self._room:
                while self._running >= worker.capacity().slots:
                    self._room.wait()
                self._running += 1
            try:
                return worker.ask(task, file, on_image, *arguments)
            except Ended:
                pass
            finally:
                with self._room:
                    self._running -= 1
                    self._room.notify(2)
            self._closed.wait(_REJOIN_SECONDS)
