"""A GPU, fed through several lanes, so that one lane's copies overlap another's arithmetic."""

import logging
import re
import threading
from functools import cache, lru_cache, partial

import numpy as np
import torch

from engine import plausibility
from engine.networks.generator import Generator
from engine.runners.program import Filling, Program
from engine.runners.runner import Images, Runner, Sources

log = logging.getLogger(__name__)

LANES, GRAPHS = 6, 8  # each lane keeps that many graphs
BATCH, PAPER_BATCH = 16, 4  # slices in a lane
_RECORDING = threading.Lock()  # CUDA records one graph at a time


class Lane:
    """A stream with its own pinned and device buffers, for one image size and type.

    The buffers always hold a full batch: a graph needs fixed addresses, and a GPU would round differently
    in batches of different sizes. On a CPU, which has no streams or graphs, a lane does the same in turn.
    """

    def __init__(self, device: torch.device, batch: int, shape: tuple[int, ...], bus: torch.dtype) -> None:
        cuda = device.type == "cuda"
        self._stream = torch.cuda.Stream(device) if cuda else None  # type: ignore[no-untyped-call]
        self._pool = torch.cuda.graph_pool_handle() if cuda else None
        sizes = ((batch, 1, *shape), bus), ((batch, len(plausibility.LIMITS) + 1), torch.float32)
        self._host, self._host_findings = (
            torch.zeros(size, dtype=kind, pin_memory=cuda) for size, kind in sizes
        )
        with torch.cuda.stream(self._stream):
            self._result, self._findings = (
                torch.zeros(size, dtype=kind, device=device) for size, kind in sizes
            )
            self._source = torch.zeros_like(self._result)
            self._filling = Filling(
                torch.zeros(shape[0] * shape[1], dtype=torch.int64, device=device),
                torch.zeros(shape, device=device),
            )
        self._held: Filling | None = None
        self._graphs: dict[tuple[Program, bool], torch.cuda.CUDAGraph | None] = {}

    def run(self, program: Program, hu: Sources, filling: Filling | None, out: Images) -> bool:
        """Convert into ``out``; False if the result does not fit the type on the bus."""
        count = len(hu)
        host = self._host.numpy()[:count, 0]
        host[:] = hu
        with torch.cuda.stream(self._stream):
            self._source[:count].copy_(self._host[:count], non_blocking=True)
            if filling is not None and filling is not self._held:
                for buffer, tensor in zip(self._filling, filling, strict=True):
                    buffer.copy_(tensor)
                self._held = filling
            self._launch(program, filling is not None)
            self._host[:count].copy_(self._result[:count], non_blocking=True)
            self._host_findings.copy_(self._findings, non_blocking=True)
        if self._stream is not None:
            self._stream.synchronize()
        findings = self._host_findings[:count]
        plausibility.check(findings[:, 1:])
        if self._host.dtype == torch.int16 and findings[:, 0].max() > np.iinfo(np.int16).max:
            return False
        out[:] = host
        return True

    def _compute(self, program: Program, padded: bool) -> None:
        result, strays = program(self._source.float(), self._filling if padded else None)
        self._findings.copy_(torch.cat([result.flatten(1).amax(1, keepdim=True), strays], dim=1))
        self._result.copy_(result if self._result.is_floating_point() else result.round_())

    def _launch(self, program: Program, padded: bool) -> None:
        key = (program, padded)
        if key not in self._graphs:
            self._graphs[key] = self._record(program, padded)
            if len(self._graphs) > GRAPHS:
                del self._graphs[next(iter(self._graphs))]
        if (graph := self._graphs[key]) is None:
            self._compute(program, padded)
        else:
            graph.replay()

    def _record(self, program: Program, padded: bool) -> torch.cuda.CUDAGraph | None:
        """A CUDA graph launches the whole conversion with one call, and frees Python for the other lanes."""
        if self._stream is None:
            return None
        self._stream.synchronize()
        graph = torch.cuda.CUDAGraph()
        with _RECORDING, torch.cuda.stream(recording := _recording_stream(self._source.device)):
            self._compute(program, padded)  # cuDNN and cuFFT cannot choose their kernels while recording
            recording.synchronize()
            try:
                graph.capture_begin(self._pool, capture_error_mode="thread_local")
                try:
                    self._compute(program, padded)
                finally:
                    graph.capture_end()
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise
                log.warning("the GPU could not record a graph, and converts more slowly without: %s", error)
                return None
        return graph


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """Torch deals a few streams out in turn, so lanes may share one; another lane's copy must never be
    recorded in place of being done. Streams of another priority come from another pool.
    """
    return torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only torch's own allocator has a class for it; the driver, cuBLAS, cuDNN and cuFFT have words."""
    return isinstance(error, torch.OutOfMemoryError) or bool(
        re.search("out of memory|ALLOC_FAILED", str(error))
    )


class CudaRunner(Runner):
    """16-bit HU cross the bus as they are, and come back rounded; other images cross it as float32."""

    def __init__(self, generator: Generator, device: torch.device, batch: int) -> None:
        spectral = generator.architecture.spectral
        torch.backends.cudnn.allow_tf32 = False  # or the float32 that half precision is judged by is none
        super().__init__(generator, device, LANES if spectral else 2, batch)
        self._local = threading.local()

    def run(self, program: Program, hu: Sources, filling: Filling | None, out: Images) -> None:
        if not hasattr(self._local, "lane"):
            if self.device.index is not None:  # or this thread would also take memory on the first GPU
                torch.cuda.set_device(self.device)
            self._local.lane = lru_cache(maxsize=2)(partial(Lane, self.device, self.batch))
        for bus in (torch.int16, torch.float32) if hu.dtype == np.int16 else (torch.float32,):
            if self._local.lane(hu.shape[1:], bus).run(program, hu, filling, out):
                return

    def settle(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.default_stream(self.device).synchronize()
