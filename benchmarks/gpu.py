"""Check and time all of the CUDA path, on each GPU. It exits with 1 if a check fails or a goal is missed.

python -m benchmarks.gpu [--rehearse]

--rehearse runs the same steps on the CPU with small sizes, to try the script; it says nothing of a GPU.
"""

import argparse
import logging
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from logging.handlers import BufferingHandler
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.engine import SPACING_MM, engine_seconds, paper_seconds, slices
from engine.inference import Engine
from engine.kernels.conversion import Conversion
from engine.models.files import save_model
from engine.models.info import SHARP, SOFT, ModelInfo, read_model_info
from engine.networks.architecture import preset
from engine.networks.generator import Generator

Finding = tuple[str, str, bool]  # what, its figure, whether that is good enough


def body(count: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Lung, soft tissue and bone in noisy tiles."""
    hu, padding = slices(count, side)
    tiles = np.random.default_rng(1).choice([-900, 0, 0, 600], (count, side // 32, side // 32))
    return np.where(padding, hu, hu + tiles.repeat(32, 1).repeat(32, 2)).astype(np.int16), padding


def accuracy(model: ModelInfo, device: str, side: int) -> Iterator[Finding]:
    hu, padding = body(3, side)
    conversions = [Conversion(path, alpha, 1 - alpha) for path in model.paths for alpha in (SHARP, SOFT)]
    with patch("engine.runners.program.half_precision", return_value=None):
        cpu = Engine(model, "cpu")
        exact = [cpu.convert(hu, padding, SPACING_MM, conversion) for conversion in conversions]
    engine = Engine(model, device)
    for kind in (np.float32, np.int16):
        results = [engine.convert(hu.astype(kind), padding, SPACING_MM, one) for one in conversions]
        worst = max(float(np.sqrt(np.mean((a - b) ** 2))) for a, b in zip(results, exact, strict=True))
        yield f"against the CPU's float32, {kind.__name__} on the bus", f"{worst:.2f} HU RMS", worst <= 0.5
    alone = engine.convert(hu[2:], padding[2:], SPACING_MM, conversions[-1])
    same = np.array_equal(alone[0], results[-1][2])
    yield "a slice alone and in a batch", "equal" if same else "unequal", same


def churn(model: ModelInfo, device: str, sizes: int) -> Iterator[Finding]:
    """Lanes, streams and graphs come and go while two threads convert; no slice may get another's pixels."""
    engine, cpu = Engine(model, device), Engine(model, "cpu")
    conversion = Conversion(model.paths[0], SOFT, SHARP)

    def error(number: int) -> float:
        hu = np.random.default_rng(number).integers(-200, 200, (40, 32 + number, 48), np.int16)
        found, expected = (one.convert(hu, None, SPACING_MM, conversion) for one in (engine, cpu))
        return float((found - expected).std(axis=(1, 2)).max())

    with ThreadPoolExecutor(2) as pool:
        worst = max(pool.map(error, range(sizes)))
    yield f"{sizes} image sizes from two threads", f"{worst:.2f} HU RMS in the worst slice", worst < 2


def short_of_memory(model: ModelInfo, device: str) -> Iterator[Finding]:
    hu, padding = body(96, 512)
    conversion = Conversion(model.paths[0], SOFT, SHARP)
    expected = Engine(model, "cpu").convert(hu[-1:], padding[-1:], SPACING_MM, conversion)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved(device) + 2**29
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info(device)[1], device)
    engine = Engine(model, device)
    full = engine.batch_size
    error = float(np.std(engine.convert(hu, padding, SPACING_MM, conversion)[-1:] - expected))
    torch.cuda.set_per_process_memory_fraction(1.0, device)
    figure = f"{engine.batch_size} at a time on {engine.device}, {error:.2f} HU RMS"
    yield "with 512 MiB of memory", figure, engine.batch_size < full and error <= 0.5


def check(device: str, folder: Path, *, rehearse: bool) -> Iterator[Finding]:
    shipped, side = read_model_info(), 64 if rehearse else 512
    generator = Generator(preset("paper", 2 if rehearse else None), shipped.paths[:1])
    torch.nn.init.normal_(generator.unet.head.weight, std=0.01)  # untrained, it would add exactly nothing
    paper = save_model(generator, folder / "paper.safetensors", {})
    warnings = BufferingHandler(1000)
    logging.getLogger("engine.runners").addHandler(warnings)
    for name, model in (("shipped", shipped), ("paper", paper)):
        yield from ((f"{name}: {what}", *rest) for what, *rest in accuracy(model, device, side))
    yield from churn(shipped, device, 2 if rehearse else 40)
    rate = 1 / engine_seconds(Engine(shipped, device), 8 if rehearse else 1920, side)
    yield "shipped: speed, with copies", f"{rate:,.0f} slices/s", rate >= 5000 or rehearse
    yield "CUDA graphs that could not be recorded", str(len(warnings.buffer)), not warnings.buffer
    if not rehearse:
        ratio = paper_seconds(shipped.paths, torch.device(device)) / engine_seconds(
            Engine(paper, device), 64, side
        )
        yield "paper: against plain float32", f"{ratio:.1f} times as fast", ratio >= 3
        yield from short_of_memory(shipped, device)


def together(devices: list[str]) -> float:
    engines, count = [Engine(read_model_info(), device) for device in devices], 1920
    hu, padding = slices(count, 512)
    conversion = Conversion(engines[0].model.paths[0], SOFT, SHARP)
    with ThreadPoolExecutor(len(devices)) as pool:
        for _ in range(2):  # the first round records the graphs
            start = time.perf_counter()
            list(pool.map(lambda engine: engine.convert(hu, padding, SPACING_MM, conversion), engines))
    return count * len(devices) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    rehearse = parser.parse_args().rehearse
    devices = ["cpu"] if rehearse else [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if not devices:
        sys.exit(f"PyTorch {torch.__version__} finds no CUDA device")
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        for device in devices:
            print(f"{Engine(read_model_info(), device).device}, torch {torch.__version__}")
            for what, figure, good in check(device, Path(folder), rehearse=rehearse):
                print(f"  {'ok  ' if good else 'FAIL'} {what}: {figure}", flush=True)
                passed &= good
    if len(devices) > 1:
        print(f"all GPUs at once: {together(devices):,.0f} slices/s")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
