"""The engine against the paper's network in plain float32, on the same device in the same run.

python -m benchmarks.engine [--device cpu] [--model FILE]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from engine.devices import choose_device
from engine.inference import Engine
from engine.kernels.conversion import Conversion
from engine.models.info import SHARP, SOFT, read_model_info
from engine.networks.architecture import preset
from engine.networks.generator import Generator
from engine.networks.route import Route

SPACING_MM = (0.7, 0.7)


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def slices(count: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy tissue in a round field of view, with padding around it as GE and Canon write."""
    hu = np.random.default_rng(0).integers(10, 70, (count, side, side), np.int16)
    axis = np.linspace(-1, 1, side)
    padding = np.broadcast_to(np.hypot(axis[:, None], axis) > 1, hu.shape).copy()
    hu[padding] = -3024
    return hu, padding


def engine_seconds(engine: Engine, count: int, side: int, repeats: int = 3) -> float:
    """A slice, from an array of HU to an array of HU, with the check of the result."""
    conversion = Conversion(engine.model.paths[0], SOFT, SHARP)
    return (
        median_seconds(partial(engine.convert, *slices(count, side), SPACING_MM, conversion), repeats) / count
    )


@torch.inference_mode()
def paper_seconds(model_paths: tuple, device: torch.device) -> float:
    """One 512x512 slice through the bare U-Net, in whichever memory layout is the faster."""
    generator = Generator(preset("paper"), model_paths[:1]).to(device)
    route = Route.of(0, SOFT, SHARP, torch.tensor(SPACING_MM, device=device))
    codes = generator.tune(route, (512, 512)).codes
    count = 8 if device.type == "cuda" else 1
    images = torch.randn(count, 1, 512, 512)
    times = []
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for layout in (torch.contiguous_format, torch.channels_last):
            unet = generator.unet.to(memory_format=layout)
            times.append(
                median_seconds(lambda unet=unet: unet(images.to(device), codes, {}).cpu(), 2) / count
            )
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--model")
    options = parser.parse_args()
    model = read_model_info(options.model)
    engine = Engine(model, options.device)
    print(f"{engine.device}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    each = {}
    for count, side in ((128, 512), (1, 512), (32, 768), (16, 1024)):
        each[count, side] = engine_seconds(engine, count, side)
        print(f"engine, {count:3} slices of {side:4}: {each[count, side] * 1000:8.2f} ms a slice")
    paper = paper_seconds(model.paths, choose_device(options.device))
    print(f"paper preset, float32, 512:  {paper * 1000:8.2f} ms a slice")
    print(f"the engine is {paper / each[128, 512]:.0f} times as fast")


if __name__ == "__main__":
    main()
