"""A generator on one device, and the threads that feed it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import lru_cache, partial

import numpy as np
import torch
from numpy.typing import NDArray

from engine import plausibility
from engine.devices import single_core_workers
from engine.kernels.conversion import Conversion
from engine.networks.generator import Generator
from engine.padding import PaddingFiller
from engine.runners.program import Filling, Program

Images = NDArray[np.float32]
Sources = NDArray[np.float32] | NDArray[np.int16]
Masks = NDArray[np.bool_]


class Runner(ABC):
    """Each of its threads converts ``batch`` slices at a time."""

    def __init__(self, generator: Generator, device: torch.device, threads: int, batch: int) -> None:
        self.device, self.threads, self.batch = device, threads, batch
        self._generator = copy.deepcopy(generator).requires_grad_(False).to(device)
        for parameter in self._generator.parameters():
            if parameter.ndim == 4 and parameter is not getattr(self._generator.spectral, "log_gain", None):
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        self._workers: ThreadPoolExecutor = single_core_workers(threads)
        self._program = lru_cache(maxsize=16)(self._prepare)
        self._filler = PaddingFiller()
        self._filling: tuple[NDArray[np.intp], Filling] | None = None

    def convert(
        self,
        hu: Sources,
        padding: Masks | None,
        spacing_mm: tuple[float, ...],
        conversion: Conversion,
        filter_only: bool,
    ) -> Images:
        program = self._program(conversion, spacing_mm, hu.shape[1:], filter_only)
        out = np.empty(hu.shape, np.float32)

        @torch.inference_mode()
        def work(part: slice) -> None:
            filling = None if padding is None else self._fill(padding[part.start])
            self.run(program, hu[part], filling, out[part])

        pending = [self._workers.submit(work, part) for part in self._parts(len(hu), padding)]
        wait(pending)
        for future in pending:
            future.result()
        return out

    @abstractmethod
    def run(self, program: Program, hu: Sources, filling: Filling | None, out: Images) -> None:
        """Convert and check up to ``batch`` slices (N, H, W) with the same padding, on a worker thread."""

    def settle(self) -> None:  # noqa: B027 - only a GPU has anything to wait for
        """Wait until what this thread put on the device can be used by the others."""

    def _prepare(
        self, conversion: Conversion, spacing_mm: tuple[float, ...], shape: tuple[int, ...], filter_only: bool
    ) -> Program:
        """On a worker, so that the result does not depend on the number of cores."""
        build = partial(Program, self._generator, conversion, spacing_mm, shape, filter_only=filter_only)
        program: Program = self._workers.submit(torch.no_grad()(build)).result()
        self.settle()
        return program

    def _parts(self, count: int, padding: Masks | None) -> Iterator[slice]:
        start = 0
        for end in range(1, count + 1):
            full = end in (count, start + self.batch)
            if full or (padding is not None and not np.array_equal(padding[end], padding[start])):
                yield slice(start, end)
                start = end

    def _fill(self, mask: Masks) -> Filling | None:
        if not mask.any():
            return None
        nearest, known = self._filler.nearest(mask), self._filling
        if known is None or known[0] is not nearest:
            tensors = torch.from_numpy(nearest).view(-1), torch.from_numpy(~mask).float()
            known = (nearest, Filling(*(tensor.to(self.device) for tensor in tensors)))
            self.settle()
            self._filling = known
        return known[1]


class CpuRunner(Runner):
    """A slice to a core."""

    def __init__(self, generator: Generator) -> None:
        super().__init__(generator, torch.device("cpu"), torch.get_num_threads(), batch=1)

    def run(self, program: Program, hu: Sources, filling: Filling | None, out: Images) -> None:
        result, strays = program(torch.from_numpy(hu)[:, None].float(), filling)
        plausibility.check(strays)
        out[:] = result[:, 0].numpy()
