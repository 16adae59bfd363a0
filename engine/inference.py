"""Running a model on arrays of HU, on the CPU or a GPU."""

import gc
import logging
import threading
from collections.abc import Sequence

import numpy as np
import torch

from engine.devices import choose_device, describe_device
from engine.kernels.conversion import Conversion
from engine.models.files import load_generator
from engine.models.info import ModelInfo
from engine.runners.cuda import CudaRunner
from engine.runners.runner import CpuRunner, Images, Masks, Runner, Sources

log = logging.getLogger(__name__)


class Engine:
    """One model, ready to convert, from any thread. Keep it: the first conversion is slower than the rest."""

    def __init__(self, model: ModelInfo, device: str = "auto") -> None:
        self.model = model
        self._generator = load_generator(model)
        self._shrinking = threading.Lock()
        where = choose_device(device)
        self._runner: Runner = (
            CudaRunner(self._generator, where) if where.type == "cuda" else CpuRunner(self._generator)
        )

    @property
    def device(self) -> str:
        return describe_device(self._runner.device)

    @property
    def batch_size(self) -> int:
        """How many 512x512 slices to hand over at once, to keep the device busy."""
        runner = self._runner
        return runner.threads * runner.batch if runner.batch > 1 else min(4 * runner.threads, 64)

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
        while True:
            runner = self._runner
            try:
                return runner.convert(hu, padding, tuple(map(float, spacing_mm)), conversion, filter_only)
            except torch.OutOfMemoryError:
                if not isinstance(runner, CudaRunner):
                    raise
            with self._shrinking:
                if self._runner is runner:
                    self._runner = self._smaller(runner)
            del runner
            gc.collect()
            torch.cuda.empty_cache()

    def _smaller(self, runner: CudaRunner) -> Runner:
        if runner.batch > 1:
            log.warning("out of GPU memory; going on with batches of %d", runner.batch // 2)
            return CudaRunner(self._generator, runner.device, runner.batch // 2)
        log.warning("out of GPU memory for a single slice; going on with the CPU")
        return CpuRunner(self._generator)
