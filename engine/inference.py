"""Running a model on arrays of HU, on the CPU or a GPU."""

import copy
import logging
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from engine.devices import choose_device, describe_device, has_bfloat16, single_core_workers
from engine.errors import DicomnodeError
from engine.kernels.conversion import Conversion
from engine.models.files import load_generator
from engine.models.info import ModelInfo
from engine.networks.generator import FLOOR_HU, Generator, Tuning
from engine.networks.route import Route
from engine.padding import PaddingFiller

log = logging.getLogger(__name__)

Images = NDArray[np.float32]
Masks = NDArray[np.bool_]

GPU_BATCH = 16
BFLOAT16_LIMIT_HU = 0.4  # RMS on the probe, which is harder than real slices; the promise for those is 0.5


class Runner:
    """A generator on one device, with what it has worked out for recent conversions."""

    def __init__(self, generator: Generator, device: torch.device) -> None:
        self.device = device
        self.generator = copy.deepcopy(generator).requires_grad_(False).to(device)
        for parameter in self.generator.unet.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        self.tune = lru_cache(maxsize=8)(self._tune)
        self.bfloat16 = lru_cache(maxsize=64)(self._bfloat16)
        self._filler = PaddingFiller()
        self._nearest: tuple[NDArray[np.intp], Tensor] | None = None  # the last filling, also on the device

    def _tune(self, conversion: Conversion, spacing_mm: tuple[float, ...], shape: tuple[int, ...]) -> Tuning:
        path = self.generator.paths.index(conversion.path)
        spacing = torch.tensor(spacing_mm, device=self.device)
        return self.generator.tune(Route.of(path, conversion.alpha, conversion.beta, spacing), shape)

    def _bfloat16(self, conversion: Conversion, spacing_mm: tuple[float, ...]) -> bool:
        """Whether this conversion keeps its accuracy in bfloat16, judged on a fixed probe image."""
        if not has_bfloat16(self.device):
            return False
        probe = _probe().to(self.device)
        tuning = self.tune(conversion, spacing_mm, probe.shape[-2:])
        error = self.generator(probe, tuning, bfloat16=True) - self.generator(probe, tuning)
        return bool(error.square().mean().sqrt() <= BFLOAT16_LIMIT_HU)

    @torch.inference_mode()
    def run(
        self, hu: Images, padding: Masks | None, tuning: Tuning, bfloat16: bool, batch: int, out: Images
    ) -> None:
        """Convert up to ``batch`` slices into ``out``."""
        source = self._upload(hu)[:, None]
        padding = padding if padding is not None and padding.any() else None
        filled = source if padding is None else self._filled(source, padding)
        # A GPU rounds differently in batches of different sizes, so a short one is made up to the full size.
        if missing := batch - len(hu):
            filled = torch.cat([filled, filled.new_zeros(missing, *filled.shape[1:])])
        result = self.generator(filled, tuning, bfloat16=bfloat16)[: len(hu)]
        # Scanners clip undershoot at the floor, and far below it a value would be read as padding.
        result.clamp_(min=source.clamp(max=FLOOR_HU))
        if padding is not None:
            result.lerp_(source, self._upload(padding.view(np.uint8))[:, None].float())
        if not result.sum().isfinite():
            raise DicomnodeError(
                "the conversion gave values that are not finite; check the input and the model"
            )
        if result.is_cuda:
            result = torch.empty(result.shape, pin_memory=True).copy_(result)
        torch.from_numpy(out).copy_(result[:, 0])

    def _upload(self, array: NDArray[np.generic]) -> Tensor:
        tensor = torch.from_numpy(array)
        return (
            tensor.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else tensor
        )

    def _filled(self, source: Tensor, padding: Masks) -> Tensor:
        filled = torch.empty_like(source)
        for image, mask, into in zip(source, padding, filled, strict=True):
            nearest, known = self._filler.nearest(mask), self._nearest
            if known is None or known[0] is not nearest:
                known = self._nearest = (nearest, self._upload(nearest).view(-1))
            torch.index_select(image.view(-1), 0, known[1], out=into.view(-1))
        return filled


class Engine:
    """One model, ready to convert. Keep it: the first conversion is slower than the rest."""

    def __init__(self, model: ModelInfo, device: str = "auto") -> None:
        self.model = model
        self._generator = load_generator(model)
        self._use(choose_device(device))

    def _use(self, device: torch.device) -> None:
        self._runner = Runner(self._generator, device)
        self.device = describe_device(device)
        if device.type == "cuda":
            self.batch_size = GPU_BATCH
        else:
            cores = torch.get_num_threads()
            self._workers = single_core_workers(cores)
            self.batch_size = min(4 * cores, 64)

    def convert(
        self, hu: Images, padding: Masks | None, spacing_mm: Sequence[float], conversion: Conversion
    ) -> Images:
        """Convert slices (N, H, W). Padding comes back unchanged, and no slice affects another."""
        hu = np.require(hu, np.float32, ["C", "W"])
        padding = None if padding is None else np.require(padding, np.bool_, ["C", "W"])
        out = np.empty_like(hu)
        while True:
            try:
                self._convert(hu, padding, tuple(map(float, spacing_mm)), conversion, out)
            except torch.OutOfMemoryError:
                if self._runner.device.type != "cuda":
                    raise
                self._use_less_gpu()
            else:
                return out

    def _convert(
        self,
        hu: Images,
        padding: Masks | None,
        spacing: tuple[float, ...],
        conversion: Conversion,
        out: Images,
    ) -> None:
        runner = self._runner
        on_gpu = runner.device.type == "cuda"
        step = self.batch_size if on_gpu else 1

        def prepare() -> tuple[Tuning, bool]:
            return runner.tune(conversion, spacing, hu.shape[1:]), runner.bfloat16(conversion, spacing)

        tuning, bfloat16 = prepare() if on_gpu else self._workers.submit(prepare).result()

        def run(start: int) -> None:
            part = slice(start, start + step)
            runner.run(
                hu[part], None if padding is None else padding[part], tuning, bfloat16, step, out[part]
            )

        starts = range(0, len(hu), step)
        list(map(run, starts) if on_gpu else self._workers.map(run, starts))

    def _use_less_gpu(self) -> None:
        if self.batch_size > 1:
            self.batch_size //= 2
            log.warning("out of GPU memory; going on with %d slices at a time", self.batch_size)
        else:
            self._use(torch.device("cpu"))
            log.warning("out of GPU memory for a single slice; going on with the CPU")
        torch.cuda.empty_cache()


def _probe() -> Tensor:
    """Air, lung, soft tissue and bone in small blurred tiles, with noise: (1, 1, 128, 128) HU."""
    random = torch.Generator().manual_seed(0)
    tissues = torch.tensor([-1000.0, -850.0, -100.0, 40.0, 40.0, 700.0])
    tiles = tissues[torch.randint(len(tissues), (1, 1, 8, 8), generator=random)]
    image = torch.nn.functional.interpolate(tiles, size=(130, 130))
    image += 60 * torch.randn(image.shape, generator=random)
    return torch.nn.functional.avg_pool2d(image, 3, stride=1).clamp(min=FLOOR_HU)
