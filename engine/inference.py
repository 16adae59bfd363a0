"""Running a model on arrays of HU, on the CPU or a GPU."""

import gc
import logging
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from engine.devices import choose_device, describe_device
from engine.kernels.conversion import Conversion
from engine.models.files import load_generator
from engine.models.info import ModelInfo
from engine.runners.cuda import BATCH, LANES, PAPER_BATCH, CudaRunner, is_out_of_memory
from engine.runners.runner import CpuRunner, Images, Masks, Runner, Sources

log = logging.getLogger(__name__)


class _Size(NamedTuple):
    device: torch.device
    batch: int | None  # slices in a GPU's lane


class Engine:
    """One model, ready to convert, from any thread. Keep it: the first conversion is slower than the rest."""

    def __init__(self, model: ModelInfo, device: str = "auto") -> None:
        self.model = model
        self._generator = load_generator(model)
        where, spectral = choose_device(device), self._generator.architecture.spectral
        self._size = _Size(where, (BATCH if spectral else PAPER_BATCH) if where.type == "cuda" else None)
        self._changing = threading.Lock()
        # A GPU is set up by the first conversion, which copes if its memory is short.
        self._running: Runner | None = None if self._size.batch else CpuRunner(self._generator)

    @property
    def device(self) -> str:
        return describe_device(self._size.device)

    @property
    def batch_size(self) -> int:
        """How many 512x512 slices to hand over at once, to keep the device busy."""
        batch = self._size.batch
        return LANES * batch if batch else min(4 * self._runner().threads, 64)

    def convert(
        self, hu: Sources, padding: Masks | None, spacing_mm: Sequence[float], conversion: Conversion
    ) -> Images:
        """Convert slices (N, H, W). Padding comes back unchanged, and no slice affects another.

        Raises ``ImplausibleResult`` rather than return what is not finite or is far from the filter.
        """
        return self._run(hu, padding, spacing_mm, conversion, filter_only=False)

    def filter(
        self, hu: Sources, padding: Masks | None, spacing_mm: Sequence[float], conversion: Conversion
    ) -> Images:
        """The linear filter alone: the spectral stage, or for a model without one, the kernels' curves."""
        return self._run(hu, padding, spacing_mm, conversion, filter_only=True)

    def _run(
        self,
        hu: Sources,
        padding: Masks | None,
        spacing_mm: Sequence[float],
        conversion: Conversion,
        *,
        filter_only: bool,
    ) -> Images:
        hu = np.require(hu, np.int16 if hu.dtype == np.int16 else np.float32, ["C", "W"])
        padding = None if padding is None else np.asarray(padding, np.bool_)
        spacing = tuple(map(float, spacing_mm))
        while True:
            size = self._size
            try:
                return self._runner().convert(hu, padding, spacing, conversion, filter_only)
            except RuntimeError as error:
                if size.batch is None or not is_out_of_memory(error):
                    raise
            self._shrink(size)

    def _runner(self) -> Runner:
        with self._changing:
            if self._running is None:
                device, batch = self._size
                generator = self._generator
                self._running = (
                    CpuRunner(generator) if batch is None else CudaRunner(generator, device, batch)
                )
            return self._running

    def _shrink(self, too_large: _Size) -> None:
        with self._changing:
            if self._size is too_large:  # else another thread already has
                if batch := (too_large.batch or 0) // 2:
                    log.warning("out of GPU memory; going on with batches of %d", batch)
                    self._size = _Size(too_large.device, batch)
                else:
                    log.warning("out of GPU memory for a single slice; going on with the CPU")
                    self._size = _Size(torch.device("cpu"), None)
                self._running = None
        gc.collect()
        torch.cuda.empty_cache()
